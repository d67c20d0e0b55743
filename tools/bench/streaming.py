"""Training from Apache Kafka: its cost, and how soon an event changes a score."""

import random
import shutil
import subprocess
import threading
import time
from functools import partial
from typing import Any

from tools.bench.harness import (
    BUILD,
    OUTPUT,
    alternate,
    job,
    report,
    report_delays,
    run,
    synthetic_log,
    train,
)
from tools.bench.online import SERVE, Client, running
from tools.kafka.broker import Brokers

PARTITIONS = 8


def cost() -> None:
    """CPU time of whole processes, for one row a message. The broker's is not counted."""
    rows = 3_000_000
    log = synthetic_log(rows=rows)
    with Brokers() as brokers:
        brokers.create_topic("clicks", PARTITIONS)
        subprocess.run(
            ["kcat", "-P", "-b", brokers.address(), "-t", "clicks", "-l", log], check=True
        )
        consume = BUILD / "bench/consume", brokers.address(), "clicks", PARTITIONS, rows

        def seconds(*settings: str) -> float:
            return train(f"train.max_steps={rows // 256}", *settings).cpu_seconds

        for model in "wide_deep", "linear":
            ours, file, bare = alternate(
                partial(
                    seconds, f"model.type={model}", f"data.train=kafka://{brokers.address()}/clicks"
                ),
                partial(seconds, f"model.type={model}", f"data.train={log}"),
                lambda: run(*consume).cpu_seconds,
            )
            each = 1e6 / rows
            report(
                f"{model}, CPU time of a row",
                f"{ours * each:.2f} us, {ours / (file + bare):.2f}x a file ({file * each:.2f}) "
                f"plus a bare consume loop ({bare * each:.2f})",
            )


def watch_events(producer: Any, client: Client, count: int) -> list[float]:
    """An event is a click on a new id. The id scores as unknown until its delta is served."""

    def row(name: object) -> str:
        return "1" + "\t" * 14 + f"event{name}" + "\t" * 25

    pending: dict[int, float] = {}
    delays: list[float] = []
    while len(delays) < count:
        if (number := len(pending) + len(delays)) < count and random.random() < 0.1:
            pending[number] = time.perf_counter()
            producer.produce("clicks", row(number), partition=number % PARTITIONS)
        client.send("\n".join(map(row, ["unknown", *pending])).encode())
        unknown, *scores = client.receive().split()
        for number, score in zip(list(pending), scores, strict=True):
            if score != unknown:
                delays.append(time.perf_counter() - pending.pop(number))
        time.sleep(0.005)
    return delays


def measure_freshness(rows_a_second: int) -> list[float]:
    from tools.kafka.clients import open_producer

    shutil.rmtree(OUTPUT, ignore_errors=True)
    rows, done = synthetic_log(rows=20_000).read_text().splitlines(), threading.Event()

    def keep_feeding(producer: Any) -> None:
        while not done.wait(0.02):
            message = "\n".join(random.sample(rows, rows_a_second // 50))
            producer.produce("clicks", message, partition=random.randrange(PARTITIONS))
            producer.poll(0)

    with Brokers() as brokers:
        brokers.create_topic("clicks", PARTITIONS)
        producer = open_producer(brokers.address())
        feeder = threading.Thread(target=keep_feeding, args=[producer])
        feeder.start()
        trainer = job(
            f"data.train=kafka://{brokers.address()}/clicks", config="conf/ctr-kafka.conf"
        )
        try:
            with running(*trainer, until="training"), running(*SERVE, until="loaded") as log:
                return watch_events(producer, Client(log), 1000)
        finally:
            done.set()
            feeder.join()


def freshness() -> None:
    """With deltas every 500 ms, while other rows come in."""
    for rows in 20_000, 50:
        report_delays(f"event to score, {rows:,} rows/s", measure_freshness(rows))
