"""The server refuses what it cannot queue, and stays responsive meanwhile."""

import json
import select
import signal
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from program import Running, clicks, train, write
from publishing import publish_in_turns
from web import connect, fetch, metrics_of, serving, url_in

RANK = json.dumps({"context": {"C1": "a"}, "candidates": [{"C2": i} for i in range(1000)]})
TINY = '{"C1": "a"}\n'


@pytest.mark.no_asan
def test_while_all_threads_are_busy_the_server_refuses_and_reports():
    """The first request needs 3 TFLOP, so it is still being scored when the server is killed."""
    wide = "model.hidden=1024,1024", "train.batch_size=320"
    publish_in_turns(1, *wide)
    settings = "--listen", "127.0.0.1:0", "job.threads=1", "serve.max_queue=2"
    with Running("serve", "out", *settings) as server, ExitStack() as stack:
        url = url_in(server)
        server.says("loaded version")
        waiting = [stack.enter_context(closing(connect(url))) for _ in range(3)]
        waiting[0].request("POST", "/score", '{"C1":1}\n' * 1_700_000)
        server.until(lambda: metrics_of(url)["pipeline_queue_seconds_total"])
        for connection in waiting[1:]:
            connection.request("POST", "/rank", RANK)
        server.until(lambda: metrics_of(url)["pipeline_queue_length"] == 2)

        # The new version waits for the first request, and nothing else may wait for that version.
        version = metrics_of(url)["pipeline_model_version"]
        publish_in_turns(1, *wide, seed=1)
        time.sleep(0.5)
        refused = stack.enter_context(closing(connect(url)))
        for route, body in [("/rank", RANK), ("/score", clicks(100)), ("/score", TINY)]:
            refused.request("POST", route, body)
            reply = refused.getresponse()
            assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
            assert b"serve.max_queue" in reply.read() and not reply.will_close
        assert fetch(url, "/healthz").status == 200
        counts = metrics_of(url)
        assert counts["pipeline_overload_refusals_total"] == 3
        assert counts['pipeline_rank_requests_total{status="503"}'] == 1
        assert counts['pipeline_requests_total{status="503"}'] == 2
        assert counts["pipeline_model_version"] == version
        assert not select.select([connection.sock for connection in waiting], [], [], 0)[0]


def burst(url, clients, body):
    """Sends a request on each connection before it reads any reply."""
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(connect(url))) for _ in range(clients)]
        for connection in connections:
            connection.request("POST", "/rank", body)
        replies = [connection.getresponse() for connection in connections]
        return Counter((reply.status, reply.read().decode()) for reply in replies)


@pytest.mark.tsan
def test_a_burst_is_answered_or_refused_and_the_server_recovers():
    train("data.train=synth:64", "model.hidden=256,256")
    with serving("job.threads=2", "serve.max_queue=1") as server:
        good = 200, fetch(server.url, "/rank", RANK).text
        refusal, replies = (503, "other requests fill serve.max_queue; try again\n"), Counter()

        def has_refused():
            replies.update(burst(server.url, 30, RANK))
            return replies[refusal]

        server.until(has_refused)
        assert set(replies) == {good, refusal}
        assert metrics_of(server.url)["pipeline_overload_refusals_total"] == replies[refusal]
        for _ in range(5):
            assert burst(server.url, 3, RANK) == {good: 3}


@pytest.mark.tsan
def test_ordinary_concurrency_is_never_refused():
    train("data.train=synth:64")
    with serving("job.threads=1") as server, ThreadPoolExecutor(16) as pool:
        assert burst(server.url, 128, RANK) == {(200, fetch(server.url, "/rank", RANK).text): 128}
        bodies = [TINY, clicks(100)] * 50
        replies = pool.map(lambda body: (body, fetch(server.url, "/score", body).text), bodies)
        assert set(replies) == {(b, fetch(server.url, "/score", b).text) for b in bodies[:2]}


@pytest.mark.slow
@pytest.mark.faults
def test_the_largest_bodies_from_many_clients_are_all_scored():
    train("data.train=synth:64")
    body = clicks(1000) * ((16 << 20) // len(clicks(1000)))
    with serving("job.threads=1") as server, ThreadPoolExecutor(32) as pool:
        statuses = pool.map(lambda _: fetch(server.url, "/score", body).status, range(32))
        assert set(statuses) == {200}


@pytest.mark.tsan
def test_a_stopping_server_answers_what_it_has_queued_and_survives_clients_that_leave():
    train("data.train=synth:64", "model.hidden=256,256")
    with Running("serve", "out", "--listen", "127.0.0.1:0", "job.threads=1") as server:
        url = url_in(server)
        server.says("loaded version")
        connections = [connect(url) for _ in range(10)]
        for connection in connections:
            connection.request("GET", "/healthz")
            connection.getresponse().read()
        for connection in connections:
            connection.request("POST", "/rank", RANK)
        for connection in connections[:5]:
            connection.close()
        fetch(url, "/healthz")
        server.stop()
        for connection in connections[5:]:
            with closing(connection):
                assert connection.getresponse().status == 200


@pytest.mark.slow
@pytest.mark.faults
def test_a_server_stops_though_its_queue_outlasts_the_wait():
    train("data.train=synth:64", "model.hidden=2048,2048")
    with serving("job.threads=1") as server, ExitStack() as stack:
        for _ in range(120):
            connection = stack.enter_context(closing(connect(server.url)))
            connection.request("POST", "/score", TINY * 5000)
        server.until(lambda: metrics_of(server.url)["pipeline_queue_length"] > 100)


def test_a_new_client_gets_in_though_busy_ones_hold_every_connection():
    train("data.train=synth:64")
    with serving("job.threads=1", "serve.max_connections=2") as server:
        done, closes = threading.Event(), []

        def keep_busy(connection):
            with closing(connection):
                while not done.is_set():
                    connection.request("POST", "/score", TINY)
                    reply = connection.getresponse()
                    assert reply.read() and reply.status == 200
                    closes.append(reply.will_close)

        connections = [connect(server.url) for _ in range(2)]
        for connection in connections:
            connection.connect()
        with ThreadPoolExecutor(2) as pool:
            clients = [pool.submit(keep_busy, connection) for connection in connections]
            try:
                assert fetch(server.url, "/healthz").status == 200
            finally:
                done.set()
        assert [client.result() for client in clients] == [None, None] and any(closes)


@pytest.mark.no_asan
def test_a_request_whose_client_has_left_is_not_scored_and_a_stopping_server_takes_no_client():
    """The first request needs 0.2 TFLOP, so the others wait behind it."""
    train("data.train=synth:64", "model.hidden=1024,1024")
    with Running("serve", "out", "--listen", "127.0.0.1:0", "job.threads=1") as server:
        url = url_in(server)
        server.says("loaded version")
        with closing(connect(url)) as first:
            first.request("POST", "/score", '{"C1":1}\n' * 100_000)
            server.until(lambda: metrics_of(url)["pipeline_queue_seconds_total"])
            for count in range(1, 4):
                with closing(connect(url)) as leaving:
                    leaving.request("POST", "/rank", RANK)
                    server.until(lambda: metrics_of(url)["pipeline_queue_length"] == count)  # noqa: B023
            server.process.send_signal(signal.SIGSTOP)
            time.sleep(0.3)
            server.process.send_signal(signal.SIGCONT)
            assert first.getresponse().read()
            server.until(lambda: metrics_of(url)["pipeline_overload_refusals_total"] == 3)
            assert metrics_of(url)["pipeline_candidates_ranked_total"] == 0

            first.request("POST", "/score", '{"C1":1}\n' * 1_700_000)
            server.process.terminate()

            def refuses_connections():
                with socket.socket() as client:
                    return client.connect_ex(("127.0.0.1", urlsplit(url).port)) != 0

            server.until(refuses_connections)
            assert server.process.poll() is None


def test_a_long_id_in_the_context_cannot_make_a_huge_reply():
    config = write("id.conf", "[fields]\nclick = label\nkey = id\nuser = category\n")
    train("data.train=" + str(write("rows", "1,a,u\n0,b,v\n")), config=config)
    request = {"context": {"user": "u", "key": "x" * 20000}, "candidates": [{}] * 1000}
    with serving() as server:
        refused = fetch(server.url, "/rank", json.dumps(request))
        assert refused.status == 400 and "in each of 1000 results" in refused.text
        assert fetch(server.url, "/rank", json.dumps(request | {"top": 3})).status == 200
