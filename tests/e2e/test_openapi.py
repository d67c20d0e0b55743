"""The real server against its OpenAPI document, and that document against OpenAPI's own schema."""

import copy
import json
import re
from contextlib import closing
from functools import reduce
from http import HTTPStatus
from pathlib import Path

import pytest
from jsonschema import Draft4Validator, ValidationError
from program import ROOT
from rank_requests import FIELDS, train_ranker
from web import connect, serving

SOURCE = ROOT / "trainer/serve/openapi.json"
DOCUMENT = json.loads(SOURCE.read_text())
OPENAPI_SCHEMA = Path("/usr/share/openapi-specification/schemas/v3.0/schema.json")
TOKEN = {"Authorization": "Bearer sesame"}


def resolved(node, document):
    """The node without references, and with OpenAPI's `nullable` in JSON Schema's words."""
    if isinstance(node, list):
        return [resolved(item, document) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return resolved(reduce(dict.__getitem__, node["$ref"].split("/")[1:], document), document)
    node = {key: resolved(value, document) for key, value in node.items()}
    return node | {"type": [node["type"], "null"]} if node.get("nullable") else node


def operations(document=DOCUMENT):
    """Each route has one method."""
    paths = resolved(document["paths"], document)
    return {path: item for path, methods in paths.items() for item in methods.items()}


def check_reply(response, reply):
    described = response.get("headers", {})
    for name, header in described.items():
        if header.get("required") or name in reply.headers:
            value = reply.headers.get(name)
            is_integer = header["schema"]["type"] == "integer" and value
            Draft4Validator(header["schema"]).validate(int(value) if is_integer else value)
    usual = {"Date", "Connection", "Content-Length", "Content-Type", "X-Content-Type-Options"}
    assert set(reply.headers) <= usual | set(described)
    if "content" in response:
        media_type = reply.headers.get_content_type()
        body = json.loads(reply.text) if media_type == "application/json" else reply.text
        Draft4Validator(response["content"][media_type]["schema"]).validate(body)


def send(url, method, path, body=None, headers=TOKEN):
    with closing(connect(url)) as connection:
        connection.request(method.upper(), path, body, headers)
        reply = connection.getresponse()
        reply.text = reply.read().decode()
        return reply


def test_the_document_is_valid_openapi():
    validator = Draft4Validator(json.loads(OPENAPI_SCHEMA.read_text()))
    validator.validate(DOCUMENT)
    assert not validator.is_valid(DOCUMENT | {"paths": {"/rank": {"post": {}}}})


def test_the_server_gives_every_described_status_and_obeys_the_description():
    seen = set()

    def call(path, body=None, method=None, **options):
        own_method, operation = operations()[path]
        reply = send(server.url, method or own_method, path, body, **options)
        check_reply(operation["responses"][str(reply.status)], reply)
        seen.add((path, str(reply.status)))
        return reply

    examples = {
        "/score": operations()["/score"][1]["requestBody"]["content"]["text/plain"]["example"],
        "/rank": json.dumps(rank_body()["example"]),
    }
    settings = "serve.token=sesame", "serve.max_body=1K", "data.max_bad=1"
    with serving(*settings, ready=False) as server:
        for path in operations():
            call(path, examples.get(path))
        train_ranker("model.type=linear", fields=f"{FIELDS}buy = label\n", rows=64)
        server.says("loaded version")
        for path in operations():
            assert call(path, examples.get(path)).status == 200
            call(path, method="DELETE")
            call(path, headers={"X-Long": "a" * (128 << 10)})
        for path, body in examples.items():
            call(path, body, headers={})
            call(path, "\n")
            call(path, headers=TOKEN | {"Content-Length": "2000"})
        candidates = [{"item": 1, "key": 7}, {"key": "a", "x": 1}, {}, {"at": "noon"}]
        reply = call("/rank", json.dumps({"context": {"user": "u1"}, "candidates": candidates}))
        assert "skipped" in reply.text and reply.headers["X-Ignored-Values"] == "1"

        assert call("/openapi.json", headers={}).text == SOURCE.read_text()
        missing = send(server.url, "GET", "/nothing")
        assert missing.status == 404
        check_reply(DOCUMENT["components"]["responses"]["NotFound"], missing)
        assert set(re.findall(r"/[\w.]+", missing.text)) == set(operations())
    described = {(path, s) for path, (_, item) in operations().items() for s in item["responses"]}
    assert described - seen == {("/metrics", "503")}, "only running out of memory gives that"


def test_the_source_has_no_other_route_or_status():
    source = "".join(path.read_text() for path in (ROOT / "trainer/serve").glob("*.c"))
    assert set(re.findall(r'url, "(/[^"]*)"', source)) == set(operations())
    names = set(re.findall(r"MHD_HTTP_(\w+)", source))
    sent = {413 if name == "CONTENT_TOO_LARGE" else HTTPStatus[name].value for name in names}
    described = {int(s) for _, item in operations().values() for s in item["responses"]}
    assert sent | {431} == described | {404}, "libmicrohttpd itself sends 431"


def rank_body():
    return operations()["/rank"][1]["requestBody"]["content"]["application/json"]


def test_the_server_accepts_exactly_the_rank_requests_that_the_schema_does():
    good = {"context": {"user": "u1"}, "candidates": [{"item": 1}], "top": 1}
    values = [None, True, -1, 0, 3, 0.5, "a", [], [1], [None], [{"item": 2}], {}, {"user": "u2"}]
    requests = [good | {key: value} for key in [*good, "other"] for value in values]
    requests += [{key: good[key] for key in good if key != absent} for absent in good] + values
    validator = Draft4Validator(rank_body()["schema"])
    train_ranker("model.type=linear", rows=64)
    with serving() as server:
        for request in requests:
            status = send(server.url, "POST", "/rank", json.dumps(request)).status
            assert status == (200 if validator.is_valid(request) else 400), request


@pytest.mark.parametrize(
    ("place", "wrong"),
    [
        (["schemas", "Result", "properties", "index", "type"], "string"),
        (["schemas", "Result", "required"], ["rank"]),
        (["headers", "X-Model-Version", "schema", "minimum"], 10**6),
    ],
)
def test_the_check_finds_a_wrong_description(place, wrong):
    document = copy.deepcopy(DOCUMENT)
    reduce(dict.__getitem__, place[:-1], document["components"])[place[-1]] = wrong
    train_ranker("model.type=linear", rows=64)
    with serving() as server:
        reply = send(server.url, "POST", "/rank", json.dumps(rank_body()["example"]))
    check_reply(operations()["/rank"][1]["responses"]["200"], reply)
    with pytest.raises(ValidationError):
        check_reply(operations(document)["/rank"][1]["responses"]["200"], reply)
