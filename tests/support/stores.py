"""MinIO on loopback, and a proxy in front of it that breaks replies."""

import http.client
import os
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from program import wait_for

KEY, SECRET = "pipeline-tests", "a-secret/of+the-tests"

# With these, no client looks for a metadata service, a user's own credentials, or AWS itself.
ISOLATED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def isolate():
    """Until a test names its server, the endpoint is a port that this process holds, and that
    refuses connections. Keep the returned socket."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
    os.environ.update(ISOLATED, AWS_ENDPOINT_URL=endpoint, no_proxy="127.0.0.1")
    return closed


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def minio(folder):
    """Yields the server's HOST:PORT."""
    address = f"127.0.0.1:{free_port()}"
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    variables = {
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "HOME": str(folder),
        **quiet,
    }
    command = [os.environ["MINIO"], "server", "--quiet", "--address", address, folder / "data"]
    log = Path(folder, "log")
    with log.open("w") as output:
        server = subprocess.Popen(command, env=variables, stdout=output, stderr=output)

    def is_ready():
        assert server.poll() is None, log.read_text()
        with suppress(OSError):
            connection = http.client.HTTPConnection(address)
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200

    try:
        wait_for(is_ready, pause=0.05)
        yield address
    finally:
        server.kill()
        server.wait()


class Bucket:
    """A new bucket, filled through pyarrow's own client."""

    def __init__(self, address, name):
        from pyarrow.fs import S3FileSystem

        self.address, self.name, self.url = address, name, f"s3://{name}"
        self.client = S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region=ISOLATED["AWS_REGION"],
            scheme="http",
            endpoint_override=address,
            allow_bucket_creation=True,
            allow_delayed_open=True,
        )
        self.client.create_dir(name)

    def put(self, key, content):
        if isinstance(content, Path):
            content = content.read_bytes()
        with self.client.open_output_stream(f"{self.name}/{key}", compression=None) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
        return f"{self.url}/{key}"

    def get(self, key):
        with self.client.open_input_stream(f"{self.name}/{key}", compression=None) as stream:
            return stream.read()

    def names(self, prefix):
        from pyarrow.fs import FileSelector

        found = self.client.get_file_info(FileSelector(f"{self.name}/{prefix}", True))
        return sorted(info.base_name for info in found)


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self):
        """A chunked body keeps its framing, which is then passed on."""
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body, size = b"", None
        while size != 0:
            line = self.rfile.readline()
            size = int(line, 16)
            body += line + self.rfile.read(size + 2)
        return body

    def forward(self):
        self.close_connection = True
        proxy, wanted = self.server, self.headers.get("Range")
        body = self.read_body()
        fault = proxy.fault(self.command, wanted)
        if wanted:
            proxy.reads.append((*map(int, wanted.removeprefix("bytes=").split("-")), fault))
        if fault == "drop":
            return
        if isinstance(fault, tuple):
            self.reply(fault[0], [("Content-Length", len(fault[1]))], fault[1])
            return
        connection = http.client.HTTPConnection(proxy.address)
        connection.request(self.command, self.path, body, dict(self.headers))
        reply = connection.getresponse()
        content = reply.read()
        headers = [pair for pair in reply.getheaders() if pair[0] != "Transfer-Encoding"]
        self.reply(reply.status, headers, content[: len(content) // 2] if fault else content)

    def reply(self, status, headers, content):
        with suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@contextmanager
def proxy_to(address):
    """Set its `fault` to a function of a request's method and range. That returns None, "cut" for
    half a reply, "drop" for none, or a status and a body. `reads` lists the ranges and faults."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as proxy:
        proxy.address, proxy.reads, proxy.fault = address, [], lambda method, wanted: None
        proxy.url = f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        yield proxy
        proxy.shutdown()
