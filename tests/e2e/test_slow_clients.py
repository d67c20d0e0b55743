"""Clients that connect and then stall starve neither HTTP server."""

import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest
from program import Running, clicks, job, train, wait_for
from streams import await_health
from web import fetch, url_in


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


def serve(stack, *settings):
    train("data.train=synth:100")
    arguments = "serve", "out", "--listen", "127.0.0.1:0", "job.device=cpu", *settings
    running = stack.enter_context(Running(*arguments))
    await_health(running, 200)
    return url_in(running)


def stall(stack, url, sent=b""):
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
    connection.sendall(sent)
    return connection


def upload(size, sent):
    return (
        f"POST /score HTTP/1.1\r\nHost: x\r\nContent-Length: {size}\r\n\r\n".encode() + sent * b"1"
    )


@pytest.mark.tsan
@pytest.mark.parametrize("server", ["serve", "monitor"])
@pytest.mark.parametrize("sent", [b"", b"GET /hea"])
def test_idle_connections_make_room_for_a_health_check(stack, server, sent):
    if server == "serve":
        url = serve(stack, "serve.max_connections=40", "serve.timeout=1h")
    else:
        arguments = job("data.train=-", "job.metrics_listen=127.0.0.1:0")
        url = url_in(stack.enter_context(Running(*arguments, stdin=subprocess.PIPE)))
    for _ in range(100):
        stall(stack, url, sent)
    start = time.monotonic()
    assert fetch(url, "/metrics").status == 200
    assert time.monotonic() - start < 25, "the idle connections had to time out first"


@pytest.mark.parametrize("start", [b"GET /healthz HTTP/1.1\r\nX: ", upload(10**6, 0)])
def test_a_client_that_trickles_is_closed_at_the_deadline(stack, start):
    connection = stall(stack, serve(stack, "serve.timeout=0.5s"), start)

    def is_closed():
        with suppress(ConnectionError):
            return not connection.send(b"1")
        return True

    wait_for(is_closed, pause=0.1)


def test_stalled_uploads_share_one_budget_and_small_requests_go_on(stack):
    url = serve(stack, "serve.max_body=1M", "serve.body_memory=2M", "serve.timeout=1h")
    large = clicks(2000)
    assert 200_000 < len(large) < 1 << 20 and fetch(url, "/score", large).status == 200
    with ExitStack() as uploads:

        def is_refused_beside_one_more():
            stall(uploads, url, upload(1 << 20, 1_000_000))
            time.sleep(0.1)
            reply = fetch(url, "/score", large)
            return reply.status == 503 and reply.text

        assert "serve.body_memory" in wait_for(is_refused_beside_one_more)
        assert fetch(url, "/score", clicks(3)).status == 200
    wait_for(lambda: fetch(url, "/score", large).status == 200)
