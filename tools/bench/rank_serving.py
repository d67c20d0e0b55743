"""POST /rank against POST /score on the merged records, while a trainer publishes deltas."""

import json
import selectors
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice

from tools.bench.harness import (
    OUTPUT,
    alternate,
    compare,
    job,
    report,
    report_delays,
    synthetic_log,
    train,
)
from tools.bench.online import SERVE, Client, running

CANDIDATES = 500
DIFFERENT_REQUESTS = 400
REQUESTS = 2000
TRAINED_ROWS = 1_000_000
LIVE_ROWS_PER_SECOND = 10_000
MODEL = "model.type=wide_deep", "model.hidden=128,64", "publish.every=200ms"
NAMES = [*(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]

# The context has every other field, and so about half of the numbers and half of the categories.
CONTEXT, CANDIDATE = set(NAMES[1::2]), set(NAMES[::2])


def record_of(line: bytes, names: set[str]) -> dict[str, object]:
    cells = zip(NAMES, line.decode().rstrip("\n").split("\t")[1:], strict=True)
    return {n: int(cell) if n[0] == "I" else cell for n, cell in cells if cell and n in names}


def request_bodies(lines: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """The same records for /rank and for /score. No `top` is set, so both answer for every one."""
    compact = json.JSONEncoder(separators=(",", ":")).encode
    order = {name: place for place, name in enumerate(NAMES)}
    ranked, scored = [], []
    for first in range(0, DIFFERENT_REQUESTS * CANDIDATES, CANDIDATES):
        context = record_of(lines[first], CONTEXT)
        candidates = [record_of(line, CANDIDATE) for line in lines[first : first + CANDIDATES]]
        ranked.append(compact({"context": context, "candidates": candidates}).encode())
        merged = (
            sorted((context | c).items(), key=lambda pair: order[pair[0]]) for c in candidates
        )
        scored.append("".join(compact(dict(pairs)) + "\n" for pairs in merged).encode())
    return ranked, scored


@contextmanager
def publishing(lines: list[bytes]) -> Iterator[None]:
    """The job goes on with rows that arrive at a steady rate."""
    command = [*job(*MODEL, "data.train=-", "job.threads=1"), "--continue"]
    stop = threading.Event()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as trainer:

        def feed() -> None:
            assert trainer.stdin
            rest = cycle(lines)
            while not stop.wait(0.01):
                trainer.stdin.write(b"".join(islice(rest, LIVE_ROWS_PER_SECOND // 100)))
                trainer.stdin.flush()

        feeder = threading.Thread(target=feed)
        feeder.start()
        try:
            yield
        finally:
            stop.set()
            feeder.join()
            trainer.terminate()


def load(
    log: str, route: str, bodies: list[bytes], connections: int, versions: set[bytes]
) -> list[float]:
    """Each connection sends its next request once it has a reply. Returns the latencies, and adds
    the versions that answered."""
    waiting, left, latencies = selectors.DefaultSelector(), islice(cycle(bodies), REQUESTS), []
    for client in [Client(log, route) for _ in range(connections)]:
        waiting.register(client.socket, selectors.EVENT_READ, client)
        client.send(next(left))
    while waiting.get_map():
        for key, _ in waiting.select():
            key.data.receive()
            latencies.append(time.perf_counter() - key.data.sent_at)
            versions.add(key.data.head.split(b"X-Model-Version: ")[1].split(b"\r")[0])
            if body := next(left, None):
                key.data.send(body)
            else:
                waiting.unregister(key.fileobj)
                key.data.socket.close()
    return latencies


def served_version(log: str) -> int:
    client = Client(log)
    with client.socket:
        client.socket.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n")
        return int(client.receive().split(b"\npipeline_model_version ")[1].split()[0])


def newest_version() -> int:
    return max(int(path.name.split("_")[1]) for path in (OUTPUT / "published").glob("[bd]*_*"))


def rank() -> None:
    log_file = synthetic_log(rows=TRAINED_ROWS)
    train(*MODEL, f"data.train={log_file}")
    lines = log_file.read_bytes().splitlines(keepends=True)
    ranked, scored = request_bodies(lines)
    latencies: dict[tuple[str, int], list[float]] = {}
    versions: set[bytes] = set()

    def rows_per_second(log: str, route: str, bodies: list[bytes], connections: int) -> float:
        start = time.perf_counter()
        measured = load(log, route, bodies, connections, versions)
        latencies.setdefault((route, connections), []).extend(measured)
        return REQUESTS * CANDIDATES / (time.perf_counter() - start)

    trained = newest_version()
    with publishing(lines), running(*SERVE, until="loaded") as log:
        while served_version(log) <= trained:
            time.sleep(0.1)
        start = time.perf_counter()
        for connections in (1, 4):
            ours, theirs = alternate(
                partial(rows_per_second, log, "/rank", ranked, connections),
                partial(rows_per_second, log, "/score", scored, connections),
            )
            compare(f"/rank, {connections} at a time", ours, "/score", theirs)
            for route in ("/rank", "/score"):
                report_delays(f"latency of {route}", latencies[route, connections])
        arrived = f"{len(versions)} versions in {time.perf_counter() - start:.0f} s"
        report("the replies came from", arrived)
