"""A model hub on loopback."""

import hashlib
import http.server
import threading
from contextlib import contextmanager
from pathlib import Path

COMMIT = "c" * 40


@contextmanager
def hub(folder, redirects=False, cut=""):
    """Serves the folder as the model `owner/name`. Yields the environment variables that point the
    program at this hub, and the list of requested paths.

    Like some mirrors, it sends ETags only in answer to HEAD. All its redirects have the same ETag.
    The file named by `cut` is truncated."""
    asked, home = [], "/moved/" if redirects else "/owner/name/"

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            path, content, tags = Path(folder, self.path.split("/")[-1]), b"", {}
            if redirects and not self.path.startswith(home):
                self.send_response(307)
                self.send_header("Location", home + path.name)
                tags["ETag"] = 'W/"redirect"'
            elif path.exists() and self.path.startswith(home):
                self.send_response(200)
                content = path.read_bytes()
                tags["ETag"] = f'"{hashlib.sha1(content).hexdigest()}"'
                tags["Content-Length"] = str(len(content))
            else:
                self.send_response(404)
            if not self.path.startswith("/moved/"):
                tags["X-Repo-Commit"] = COMMIT
            for name, value in tags.items() if self.command == "HEAD" else []:
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content[:10] if path.name == cut else content)

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": "cache",
            "HF_HUB_OFFLINE": "",
            "HF_TOKEN": "",
            "no_proxy": "*",
        }
        try:
            yield variables, asked
        finally:
            server.shutdown()
