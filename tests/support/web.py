"""Talks to the program's own servers, on loopback."""

import http.client
import ssl
from contextlib import contextmanager
from urllib.parse import urlsplit

from program import Running


def url_in(running):
    """The URL that the program logs when it starts to listen."""
    return running.says(r"https?://127\.0\.0\.1:\d+")[0]


@contextmanager
def serving(*arguments, model="out", ready=True):
    with Running("serve", model, "--listen", "127.0.0.1:0", *arguments) as server:
        server.url = url_in(server)
        if ready:
            server.says("loaded version")
        yield server
        server.stop()


def connect(url, certificate=None):
    if certificate:
        context = ssl.create_default_context(cafile=certificate)
        return http.client.HTTPSConnection(urlsplit(url).netloc, timeout=60, context=context)
    return http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)


def fetch(url, path, body=None, headers=None, certificate=None):
    """A GET, or with a body a POST. The reply's content is its `text`."""
    connection = connect(url, certificate)
    try:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        reply = connection.getresponse()
        reply.text = reply.read().decode()
    finally:
        connection.close()
    return reply


def metrics_of(url):
    lines = fetch(url, "/metrics").text.splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in samples}
