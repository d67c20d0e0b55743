"""Serving, saving, and a table whose ids keep changing."""

import json
import re
import selectors
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import Any

from tools.bench.harness import (
    OUTPUT,
    PIPELINE,
    alternate,
    compare,
    job,
    report,
    report_delays,
    run,
    summary,
    synthetic_log,
    train,
)


def events() -> list[Any]:
    lines = (OUTPUT / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def time_of(event: Any) -> float:
    return datetime.fromisoformat(event["time"].replace("Z", "+00:00")).timestamp()


@contextmanager
def running(*command: object, until: str) -> Iterator[str]:
    """Starts the program, and yields its log up to the first line that contains `until`."""
    with subprocess.Popen(
        [str(word) for word in command], stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr
        try:
            log = ""
            while until not in log:
                if not (line := process.stderr.readline()):
                    raise RuntimeError(log)
                log += line
            yield log
        finally:
            process.terminate()
            process.communicate()


class Client:
    """A minimal HTTP client, which leaves nearly all CPU time to the server."""

    def __init__(self, log: str, route: str = "/score") -> None:
        self.route = route.encode()
        port = int(re.findall(r"127\.0\.0\.1:(\d+)", log)[0])
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sent_at = 0.0
        self.head = b""  # of the last reply

    def send(self, body: bytes) -> None:
        self.sent_at = time.perf_counter()
        head = b"POST %b HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
        self.socket.sendall(head % (self.route, len(body)) + body)

    def receive(self) -> bytes:
        head, _, body = self.socket.recv(1 << 16).partition(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(head + body)
        self.head = head
        size = int(head.split(b"Content-Length: ")[1].split(b"\r")[0])
        while len(body) < size:
            body += self.socket.recv(1 << 16)
        return body


SERVE = PIPELINE, "serve", OUTPUT, "--listen", "127.0.0.1:0"


def serving() -> None:
    """Requests of 100 rows on four connections. Loading the model is not timed on either side."""
    rows = 1_000_000
    train(f"data.train={synthetic_log(rows=rows)}")
    lines = synthetic_log(rows=rows).read_bytes().splitlines(keepends=True)
    bodies = [b"".join(lines[at : at + 100]) for at in range(0, rows, 100)]
    latencies: list[float] = []

    def predict() -> float:
        seconds = [
            run(PIPELINE, "predict", OUTPUT, source, keep_stdout=False).seconds
            for source in (synthetic_log(rows=rows), "synth:1")
        ]
        return rows / (seconds[0] - seconds[1])

    def serve(log: str) -> float:
        waiting, start = selectors.DefaultSelector(), time.perf_counter()
        left = list(bodies)
        for client in [Client(log) for _ in range(4)]:
            waiting.register(client.socket, selectors.EVENT_READ, client)
            client.send(left.pop())
        while waiting.get_map():
            for key, _ in waiting.select():
                key.data.receive()
                latencies.append(time.perf_counter() - key.data.sent_at)
                if left:
                    key.data.send(left.pop())
                else:
                    waiting.unregister(key.fileobj)
                    key.data.socket.close()
        return rows / (time.perf_counter() - start)

    with running(*SERVE, until="loaded") as log:
        ours, theirs = alternate(partial(serve, log), predict)
    compare("wide_deep, 100 rows a request", ours, "predict", theirs)
    report_delays("latency", latencies)


def saving() -> None:
    """The longest time between two steps, while a table of ten million ids is saved twice."""
    source = "data.train=synth:1G,churn=1"
    train(source, "train.max_steps=8500")
    ids, first = summary()["ids"], summary()["steps"]
    run(*job(source, "train.max_steps=14000", "train.save_every=4500", "train.log_every=1"))
    lines = "".join(path.read_text() for path in sorted(OUTPUT.glob("metrics.jsonl*"))[::-1])
    times = [
        time_of(event) for event in map(json.loads, lines.splitlines()) if event["step"] > first
    ]
    longest = max(after - before for before, after in pairwise(times))
    report(f"{ids:,} to {summary()['ids']:,} ids", f"the longest step took {longest * 1e3:.0f} ms")


def churn() -> None:
    """A hundred million rows whose rare ids keep changing. The time includes generating them."""
    limit, steps = 256, 100_000_000 // 256
    settings = "data.train=synth:100M,churn=1M", "model.type=linear", f"table.max_memory={limit}M"
    peak = train(*settings, f"train.log_every={steps // 10 + 1}").peak_bytes
    report(
        f"under a limit of {limit} MiB",
        f"the process peaked at {peak / 2**20:.0f} MiB, with {summary()['ids']:,} ids",
    )
    speeds = (f"{event['examples_per_second'] / 1e3:.0f}" for event in events())
    report("thousands of rows/s, by tenths", " ".join(speeds))
