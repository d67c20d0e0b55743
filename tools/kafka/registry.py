"""A mock Schema Registry on loopback, with the part of Confluent's REST API that serialisers and
the program use. It gives a Protobuf schema as a descriptor only if format=serialized asks."""

import base64
import json
import ssl
import threading
import uuid
from collections.abc import Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

Answer = tuple[int, dict[str, Any]]
NOT_FOUND: Answer = 404, {"error_code": 40403, "message": "Schema not found"}


def guid_of(number: int) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_OID, str(number))


class Registry:
    """`login` is USER:PASSWORD. `keys` is a PEM file with a certificate and its key, for https."""

    def __init__(self, login: str | None = None, keys: Path | None = None) -> None:
        self.login = login
        self.schemas: list[dict[str, Any]] = []
        self.subjects: dict[str, list[int]] = {}
        self.requests: list[str] = []
        self.outage: int | None = None  # the status of every answer, while it is set
        self.gives_descriptors = True
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), self.handler())
        if keys:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(keys)
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.url = f"http{'s' * bool(keys)}://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self) -> "Registry":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Connections are refused from then on."""
        self.server.shutdown()
        self.server.server_close()

    def register(
        self,
        schema: Mapping[str, Any] | bytes,
        subject: str = "events-value",
        kind: str = "AVRO",
        references: Sequence[str] = (),
    ) -> int:
        """Returns the id. Bytes are a FileDescriptorProto. A reference is a subject's version 1."""
        is_descriptor = isinstance(schema, bytes)
        text = (
            base64.b64encode(schema).decode() if isinstance(schema, bytes) else json.dumps(schema)
        )
        listed = [{"name": name, "subject": name, "version": 1} for name in references]
        kind = "PROTOBUF" if is_descriptor else kind
        return self.add(subject, {"schema": text, "schemaType": kind, "references": listed})

    def add(self, subject: str, posted: Mapping[str, Any]) -> int:
        schema = {key: posted[key] for key in ("schema", "references") if posted.get(key)}
        if posted.get("schemaType", "AVRO") != "AVRO":
            schema["schemaType"] = posted["schemaType"]
        if schema not in self.schemas:
            self.schemas.append(schema)
        number = self.schemas.index(schema) + 1
        if number not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(number)
        return number

    def describe(self, number: int, is_serialized: bool = True) -> dict[str, Any]:
        answer = self.schemas[number - 1] | {"id": number, "guid": str(guid_of(number))}
        if answer.get("schemaType") == "PROTOBUF" and not (
            is_serialized and self.gives_descriptors
        ):
            answer["schema"] = 'syntax = "proto3";\n'
        return answer

    def answer(self, path: str, posted: Mapping[str, Any] | None) -> Answer:
        address = urlsplit(path)
        steps = [unquote(step) for step in address.path.strip("/").split("/")]
        is_serialized = parse_qs(address.query).get("format") == ["serialized"]
        if posted and steps[0] == "subjects":
            number = self.add(steps[1], posted)
            version = self.subjects[steps[1]].index(number) + 1
            return 200, self.describe(number) | {"subject": steps[1], "version": version}
        numbers = range(1, len(self.schemas) + 1)
        paths: dict[tuple[str, ...], int] = {("schemas", "ids", str(n)): n for n in numbers}
        paths |= {("schemas", "guids", str(guid_of(n))): n for n in numbers}
        for subject, versions in self.subjects.items():
            paths |= {
                ("subjects", subject, "versions", str(i + 1)): n for i, n in enumerate(versions)
            }
        if tuple(steps) not in paths:
            return NOT_FOUND
        return 200, self.describe(paths[tuple(steps)], is_serialized)

    def handler(self) -> type[BaseHTTPRequestHandler]:
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def reply(self) -> None:
                posted = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                given = self.headers.get("Authorization", "").removeprefix("Basic ")
                login = base64.b64decode(given).decode()
                registry.requests.append(self.path)
                if registry.outage:
                    status, body = registry.outage, {"message": f"no service for {login}"}
                elif registry.login and login != registry.login:
                    status, body = 401, {"message": f"{login} is not known"}
                else:
                    status, body = registry.answer(self.path, json.loads(posted or "null"))
                content = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = reply

            def log_message(self, *_: object) -> None:
                pass

        return Handler
