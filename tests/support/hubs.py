"""A model hub on loopback."""

import hashlib
import http.server
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

COMMIT = "c" * 40


class Hub(http.server.ThreadingHTTPServer):
    """Serves the model `owner/name`. A test may change these attributes while it runs.

    Like some mirrors, it sends ETags and lengths only in answer to HEAD. All its redirects have the
    same ETag."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits, self.refs = {COMMIT: folder}, {"main": COMMIT}
        self.asked, self.downloads, self.tokens = [], [], set()
        self.redirects = False
        self.has_ranges = False
        self.is_mirror = False  # its 404s have no X-Error-Code
        self.token = None  # the one that it requires
        self.cut, self.cut_size = "", 10  # each reply with this file ends after so many bytes
        self.refuse = lambda method, file: None  # may give a status and its headers
        self.variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": "home",
            "HF_HUB_CACHE": "cache",
            "no_proxy": "*",
        }
        for name in "HUB_OFFLINE", "TOKEN", "TOKEN_PATH", "HUB_DISABLE_IMPLICIT_TOKEN":
            self.variables[f"HF_{name}"] = ""
        self.variables |= {"HUGGING_FACE_HUB_TOKEN": "", "TRANSFORMERS_OFFLINE": ""}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def missing(self, code, **headers):
        return 404, {} if self.server.is_mirror else {"X-Error-Code": code, **headers}, b""

    def reply(self):
        hub, token = self.server, self.headers.get("Authorization")
        hub.asked.append(self.path)
        hub.tokens.add(token)
        name, _, rest = self.path.removeprefix("/moved").partition("/resolve/")
        revision, _, file = rest.partition("/")
        commit = hub.refs.get(unquote(revision), revision)
        if refusal := hub.refuse(self.command, file):
            return *refusal, b"a page about the error"
        if hub.token and token != f"Bearer {hub.token}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if name != "/owner/name":
            return self.missing("RepoNotFound")
        if commit not in hub.commits:
            return self.missing("RevisionNotFound")
        headers, path = {"X-Repo-Commit": commit}, Path(hub.commits[commit], file)
        if not path.is_file():
            return self.missing("EntryNotFound", **headers)
        if self.path.startswith("/moved"):
            headers = {}
        elif hub.redirects:
            return 307, {**headers, "Location": f"/moved{self.path}", "ETag": 'W/"redirect"'}, b""
        return self.send_file(file, path.read_bytes(), headers)

    def send_file(self, file, content, headers):
        hub, size = self.server, len(content)
        if self.command == "HEAD":
            tag = f'"{hashlib.sha1(content).hexdigest()}"'
            return 200, {**headers, "ETag": tag, "Content-Length": size}, b""
        hub.downloads.append(file)
        status, headers = 200, {}
        if hub.has_ranges and "Range" in self.headers:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            status, headers = 206, {"Content-Range": f"bytes {start}-{size - 1}/{size}"}
            content = content[start:]
        return status, headers, content[: hub.cut_size] if file == hub.cut else content

    def do_GET(self):
        status, headers, content = self.reply()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET


@contextmanager
def hub(folder, redirects=False, cut=""):
    """Yields the environment variables that point the program at a Hub, and the requested paths."""
    with Hub(folder) as server:
        server.redirects, server.cut = redirects, cut
        yield server.variables, server.asked
