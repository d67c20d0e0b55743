"""A live join on three brokers, while the trainer and the brokers are killed again and again.

A producer writes impressions and their clicks in transactions, aborts some, and gives some events a
wrong time. At the end Kafka's own consumer lists the committed events, and the model's weights must
show each of those impressions trained once, with the right label."""

import argparse
import json
import math
import os
import random
import statistics
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import KafkaException
from program import Running, checkpoints, run, summary, write
from streams import await_examples, live_job

from tools.kafka.broker import Brokers
from tools.kafka.clients import Topic, end_transaction, open_transactional_producer

NOON = 1_767_268_800_000
YEAR = 365 * 86_400_000
PARTITIONS, WINDOW, STEP, TRANSACTION = 3, 20_000, 10, 200

# The table must not grow, so impressions share SLOTS ids. The weights stay so near zero that each
# example moves its id's weight by 2^-20: up if it was clicked, and down if not. A slot's
# impressions all have one label, so a loss, a repeat and a wrong label each change its sum.
SLOTS = 20_000
CONFIG = f"""[fields]
click = label
slot = category
request = id
at = time
[join]
window = {WINDOW}ms
grace = 1s
idle = 1h
[model]
type = linear
[train]
optimizer = sgd
learning_rate = {2**-19}
freeze = wide.*
save_every = 0.3s
"""


def is_clicked(slot):
    return slot % 3 == 0


class Feed(threading.Thread):
    """Event time advances by STEP with each impression, and a click comes 300 impressions later."""

    def __init__(self, shown, clicks, seed):
        super().__init__()
        self.shown, self.clicks, self.chance = shown, clicks, random.Random(seed)
        self.producer = open_transactional_producer(shown.brokers, "feed")
        self.done, self.count, self.aborted, self.failure = threading.Event(), 0, 0, None

    def send(self, topic, number, event):
        text = json.dumps({"request": f"r{number}", **event})
        self.producer.produce(topic.name, text, partition=number // 3 % PARTITIONS)

    def send_transaction(self, slot_of, commit):
        """If the producer fails, the outcome is unknown, so its impressions are not sent again."""
        try:
            self.try_transaction(slot_of, commit)
        except KafkaException:
            self.count += TRANSACTION
            self.producer = open_transactional_producer(self.shown.brokers, "feed")

    def try_transaction(self, slot_of, commit):
        self.producer.begin_transaction()
        for number in range(self.count, self.count + TRANSACTION):
            at = NOON + STEP * number
            wrong = YEAR * (self.chance.random() < 0.02)
            self.send(self.shown, number, {"slot": slot_of(number), "at": at + wrong})
            if number >= 300 and is_clicked((number - 300) % SLOTS):
                self.send(self.clicks, number - 300, {"at": at})
            if self.chance.random() < 0.005:
                self.send(self.clicks, -1 - number, {"at": at + YEAR})
        self.producer.flush(2)
        if end_transaction(self.producer, commit):
            self.count += TRANSACTION
        else:
            self.aborted += 1

    def run(self):
        try:
            while not self.done.wait(0.02):
                self.send_transaction(lambda number: number % SLOTS, self.chance.random() > 0.1)
            # These close the windows of all impressions before them.
            end = self.count + 3 * WINDOW // STEP
            while self.count < end:
                self.send_transaction(lambda _: "last", True)
        except Exception as failure:
            self.failure = failure


@dataclass
class Record:
    trainer_kills: int = 0
    broker_kills: int = 0
    memory: list = field(default_factory=list)
    checkpoint: list = field(default_factory=list)

    def sample(self, running):
        status = Path(f"/proc/{running.process.pid}/status").read_text()
        self.memory.append(int(status.split("VmHWM:")[1].split()[0]) << 10)

    def sample_checkpoint(self):
        folder = Path(f"out/checkpoints/step_{checkpoints()[-1]}")
        self.checkpoint.append(sum(path.stat().st_size for path in folder.iterdir()))


def kill_repeatedly(brokers, topic, arguments, kills, chance):
    """Each run of the trainer saves at least once. In every third, a leader is killed too."""
    record = Record()
    while record.trainer_kills + record.broker_kills < kills:
        with Running(*arguments) as running:
            before = checkpoints()[-1:]
            running.until(lambda before=before: checkpoints()[-1:] > before, pause=0.05)
            time.sleep(2 * chance.random())
            if record.trainer_kills % 3 == 1:
                node = topic.leader(chance.randrange(PARTITIONS))
                brokers.kill(node)
                record.broker_kills += 1
                time.sleep(6 * chance.random())
                brokers.start(node)
                brokers.wait(node)
                time.sleep(chance.random())
            assert running.process.poll() is None, running.log
            record.sample(running)
        record.trainer_kills += 1
        record.sample_checkpoint()
    return record


def committed_events(brokers, topic):
    tool = "org.apache.kafka.tools.consumer.ConsoleConsumer"
    options = "--from-beginning", "--isolation-level", "read_committed", "--timeout-ms", 15000
    lines = brokers.administer(tool, "--topic", topic.name, *options).splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def expected_sums(impressions, clicks):
    clicked_at = {click["request"]: click["at"] for click in clicks}
    sums = [0] * SLOTS
    for impression in impressions:
        if impression["slot"] != "last":
            in_time = clicked_at.get(impression["request"], math.inf) <= impression["at"] + WINDOW
            sums[impression["slot"]] += 1 if in_time else -1
    return sums


def trained_sums():
    rows = "".join(f'{{"slot": {slot}}}\n' for slot in range(SLOTS))
    scores = run("predict", "out", "job.device=cpu", stdin=rows).stdout.split()
    return [round(math.log(p / (1 - p)) * 2**20) for p in map(float, scores)]


def quarters(samples):
    """The medians of the third and of the last quarter."""
    size = len(samples)
    return statistics.median(samples[size // 2 : size * 3 // 4]), statistics.median(
        samples[size * 3 // 4 :]
    )


def soak(kills, seed):
    """Returns the kills' record, and how many slots have a wrong sum."""
    with Brokers(3) as brokers:
        shown, clicks = (Topic(brokers.address(), PARTITIONS) for _ in range(2))
        config = write("soak.conf", CONFIG)
        arguments = live_job(shown.address, f"data.clicks={clicks.address}", config=config)
        feed = Feed(shown, clicks, seed)
        feed.start()
        try:
            record = kill_repeatedly(brokers, shown, arguments, kills, random.Random(seed))
        finally:
            feed.done.set()
            feed.join()
        assert not feed.failure, feed.failure
        impressions = committed_events(brokers, shown)
        expected = expected_sums(impressions, committed_events(brokers, clicks))
        with Running(*arguments) as running:
            await_examples(running, len(impressions) - 2 * WINDOW // STEP)
            running.stop()
    wrong = sum(got != right for got, right in zip(trained_sums(), expected, strict=True))
    print(f"{record.trainer_kills} kills of the trainer and {record.broker_kills} of brokers")
    print(f"{len(impressions):,} impressions committed, {feed.aborted} transactions aborted")
    print(f"{summary()['time_outliers']:,} outliers; {summary()['join']}")
    print(f"{wrong} of {SLOTS:,} ids have a wrong sum")
    assert len(impressions) > 0.9 * feed.count and feed.aborted and summary()["time_outliers"]
    return record, wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        record, wrong = soak(options.kills, options.seed)
    is_flat = True
    for name, samples in ("peak memory", record.memory), ("checkpoint", record.checkpoint):
        third, last = quarters(samples)
        print(f"{name}: {third / 1e6:.2f} MB in the third quarter, {last / 1e6:.2f} MB in the last")
        is_flat &= last < 1.1 * third
    raise SystemExit(bool(wrong) or not is_flat)


if __name__ == "__main__":
    main()
