"""The server scores waiting requests for a text model together, and each gets its own answer."""

import bisect
import itertools
import os
import signal
import time
from contextlib import ExitStack, closing

import pytest
from emulation import ON_CUDA, needs_emulator
from program import BUILD, Running, clicks, train
from texts import train_text, unlabelled_lines
from web import connect, fetch, metrics_of, serving, url_in

# Wide enough that no request is quick, and so skips the queue.
SHAPE = "model.width=64", "model.feed_forward=256", "train.max_steps=2"
ANY_BATCH = "serve.batch_budget=60s"
BAD = '{"text": \n'
FAULT_CAME = "(the fault has come)"


def answer_of(reply, text):
    return reply.status, text, reply.headers["X-Ignored-Values"]


def alone(server, bodies):
    replies = [fetch(server.url, "/score", body) for body in bodies]
    return [answer_of(reply, reply.text) for reply in replies]


def replies_at_once(server, bodies):
    """The server is paused while the requests are sent, so that it finds all of them waiting."""
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(connect(server.url))) for _ in bodies]
        for connection in connections:
            connection.request("GET", "/healthz")
            connection.getresponse().read()
        server.process.send_signal(signal.SIGSTOP)
        try:
            for connection, body in zip(connections, bodies, strict=True):
                connection.request("POST", "/score", body)
        finally:
            server.process.send_signal(signal.SIGCONT)
        replies = [connection.getresponse() for connection in connections]
        return [(reply, reply.read().decode()) for reply in replies]


def at_once(server, bodies):
    return [answer_of(*each) for each in replies_at_once(server, bodies)]


def joined(server):
    """How many requests have joined the batch of another."""
    counts = metrics_of(server.url)
    return counts["pipeline_batch_requests_sum"] - counts["pipeline_batch_requests_count"]


def check_batches(server, bodies):
    expected = alone(server, bodies)
    assert joined(server) == 0

    def has_batched():
        assert at_once(server, bodies) == expected
        return joined(server) >= len(bodies) // 2

    server.until(has_batched)
    return expected


def mixed_bodies(kind):
    """Good requests of one to three records, and others that are bad in several ways."""
    lines = unlabelled_lines(kind, 16)
    bodies = ["".join(lines[i : i + 1 + i % 3]) for i in range(8)]
    bodies[1:1] = [lines[10] + BAD + lines[11], lines[12] + BAD + lines[13] + BAD, "\n"]
    bodies[6:6] = [lines[14].replace("{", '{"other": 1, '), lines[15] + BAD]
    return bodies


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        pytest.param("mrc", ["job.threads=2"], marks=pytest.mark.tsan),
        ("classify", ["job.threads=1", "score.precision=int8"]),
        ("ernie_doc", ["job.threads=1"]),
        ("translate", ["job.threads=1"]),
        ("tag", ["job.threads=1"]),
        ("embed", ["job.threads=1"]),
    ],
)
def test_each_request_gets_the_answer_that_it_gets_alone(kind, settings):
    train_text(kind, *SHAPE)
    with serving(ANY_BATCH, "data.max_bad=1", *settings) as server:
        expected = check_batches(server, mixed_bodies(kind))
        assert [status for status, _, _ in expected[:5]] == [200, 200, 400, 400, 200]
        assert expected[1][1].count("\n") == 3

        counts = metrics_of(server.url)
        answered = counts['pipeline_requests_total{status="200"}']
        assert counts["pipeline_batch_requests_sum"] == answered
        buckets = [count for name, count in counts.items() if "batch_requests_bucket" in name]
        assert buckets == sorted(buckets)
        assert buckets[0] < buckets[-1] == counts["pipeline_batch_requests_count"]


@needs_emulator
@pytest.mark.cuda
@pytest.mark.no_asan
def test_requests_wait_for_a_gpu_in_the_queue_and_not_in_its_threads():
    train_text("classify", "train.max_steps=2")
    with serving(ANY_BATCH, "job.threads=8", *ON_CUDA) as server:
        check_batches(server, [*unlabelled_lines("classify", 5), BAD])


@pytest.mark.parametrize("budget", ["0", "0.001ms"])
def test_nothing_is_batched_beyond_the_budget(budget):
    train_text("classify", *SHAPE)
    bodies = unlabelled_lines("classify", 12)
    with serving("job.threads=1", f"serve.batch_budget={budget}") as server:
        assert alone(server, bodies) == at_once(server, bodies)
        assert joined(server) == 0


def test_click_models_and_paddles_transformer_score_each_request_alone():
    train("data.train=synth:64", output="clicks")
    train_text("wmt16", "train.max_steps=1", output="paddle")
    for model, body in ("clicks", clicks(100)), ("paddle", unlabelled_lines("wmt16")[0]):
        with serving("job.threads=1", ANY_BATCH, model=model) as server:
            assert alone(server, [body]) * 4 == at_once(server, [body] * 4)
            assert metrics_of(server.url)["pipeline_batch_requests_count"] == 0


def test_a_lone_request_does_not_wait_for_the_budget():
    """The test's client gives up after a minute, which is also the budget."""
    train_text("classify", *SHAPE)
    with serving(ANY_BATCH) as server:
        alone(server, unlabelled_lines("classify", 4))
        assert metrics_of(server.url)["pipeline_queue_seconds_total"] < 30


@pytest.mark.tsan
def test_batches_go_on_through_refusals_and_a_new_model():
    train_text("classify", *SHAPE)
    bodies = unlabelled_lines("classify", 24)
    with serving("job.threads=2", "serve.max_queue=8", ANY_BATCH) as server:
        expected, seen = {"2": alone(server, bodies)}, []

        def has_refused_and_batched():
            seen.append(replies_at_once(server, bodies))
            return metrics_of(server.url)["pipeline_overload_refusals_total"] and joined(server)

        server.until(has_refused_and_batched)
        train_text("classify", *SHAPE[:2], "train.max_steps=5")
        while metrics_of(server.url)["pipeline_model_version"] != 5:
            seen.append(replies_at_once(server, bodies))
            time.sleep(0.01)
        expected["5"], before = alone(server, bodies), joined(server)
        server.until(lambda: has_refused_and_batched() > before)

    assert expected["2"] != expected["5"]
    for replies in seen:
        for i, (reply, text) in enumerate(replies):
            if reply.status == 503:
                assert "serve.max_queue" in text
            else:
                assert answer_of(reply, text) == expected[reply.headers["X-Model-Version"]][i]


@pytest.mark.slow
@pytest.mark.faults
@pytest.mark.skipif(not (BUILD / "faults.so").exists(), reason="this build is sanitized")
def test_a_batch_that_runs_out_of_memory_is_scored_one_by_one():
    """Fails a sample of the allocations that the server first makes after its lone requests."""
    train_text("mrc", *SHAPE)
    bodies = unlabelled_lines("mrc", 12)
    arguments = "serve", "out", "--listen", "127.0.0.1:0", "job.threads=1", ANY_BATCH

    def stage_of(call):
        fault = {"LD_PRELOAD": str(BUILD / "faults.so"), "FAULT": f"allocation:{call}"}
        with Running(*arguments, "score.precision=int8", env=os.environ | fault) as server:
            try:
                server.until(lambda: "loaded version" in server.log or FAULT_CAME in server.log)
                assert FAULT_CAME not in server.log
                server.url = url_in(server)
                expected = alone(server, bodies)
                joined(server)
            except (AssertionError, OSError, KeyError):
                assert FAULT_CAME in server.log
            if FAULT_CAME in server.log:
                return "alone"

            def has_batched():
                pairs = zip(at_once(server, bodies), expected, strict=True)
                refused = [answer[:2] for answer, right in pairs if answer != right]
                assert refused in ([], [(503, "out of memory, writing the reply\n")])
                return joined(server)

            try:
                server.until(has_batched)
            except ConnectionError:
                assert FAULT_CAME in server.log and fetch(server.url, "/healthz").status == 200
                return "connection"
            return "batch" if FAULT_CAME in server.log else "never"

    first = bisect.bisect(range(4096), False, key=lambda call: stage_of(call) != "alone", lo=1)
    stages = map(stage_of, itertools.count(first, 1 if os.environ.get("ALL_FAULTS") else 3))
    assert list(itertools.takewhile(lambda stage: stage != "never", stages)).count("batch") > 2
