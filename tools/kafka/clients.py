"""Creates and fills topics on real brokers, for tests, the soak and benchmarks."""

import time
import uuid
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

PATIENCE = 120
QUIET = {"log_level": 0, "reconnect.backoff.max.ms": 300}


def finish(futures: Mapping[str, "Future[None]"]) -> None:
    for future in futures.values():
        future.result(PATIENCE)


class Topic:
    """A topic with a name of its own. `settings` are the topic's, such as cleanup.policy."""

    def __init__(
        self,
        brokers: str,
        partitions: int = 1,
        settings: Mapping[str, str] | None = None,
        name: str | None = None,
    ) -> None:
        self.brokers, self.partitions, self.settings = brokers, partitions, dict(settings or {})
        self.name = name or f"t{uuid.uuid4().hex[:8]}"
        self.address = f"kafka://{brokers}/{self.name}"
        self.create()

    def admin(self) -> Any:
        return AdminClient({"bootstrap.servers": self.brokers, **QUIET})

    def count_leaders(self) -> int:
        topic = self.admin().list_topics(timeout=PATIENCE).topics.get(self.name)
        return sum(each.leader >= 0 for each in topic.partitions.values()) if topic else 0

    def leader(self, partition: int) -> int:
        self.await_leaders(self.partitions)
        topic = self.admin().list_topics(timeout=PATIENCE).topics[self.name]
        return int(topic.partitions[partition].leader)

    def await_leaders(self, count: int) -> None:
        deadline = time.monotonic() + PATIENCE
        while self.count_leaders() != count:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.name} does not have {count} leaders")
            time.sleep(0.02)

    def create(self) -> None:
        admin = self.admin()
        copies = min(len(self.brokers.split(",")), 3)
        finish(
            admin.create_topics(
                [NewTopic(self.name, self.partitions, copies, config=self.settings)]
            )
        )
        self.await_leaders(self.partitions)

    def delete(self) -> None:
        admin = self.admin()
        finish(admin.delete_topics([self.name]))
        self.await_leaders(0)

    def grow(self, partitions: int) -> None:
        admin = self.admin()
        finish(admin.create_partitions([NewPartitions(self.name, partitions)]))
        self.partitions = partitions
        self.await_leaders(partitions)

    def send(
        self,
        values: Iterable[str | bytes | None],
        partition: int = 0,
        keys: Iterable[str] = (),
        times: Iterable[int] = (),
        producer: Any = None,
    ) -> None:
        """The messages have arrived on return."""
        producer = open_producer(self.brokers) if producer is None else producer
        keys, times, failures = iter(keys), iter(times), []
        producer.list_topics(self.name, timeout=PATIENCE)
        for value in values:
            producer.produce(
                self.name,
                value,
                next(keys, None),
                partition,
                lambda error, _: failures.append(error),
                timestamp=next(times, 0),
            )
        if producer.flush(PATIENCE) or any(failures):
            raise RuntimeError(f"{self.name}: {next(filter(None, failures), 'no answer')}")


def open_producer(brokers: str, settings: Mapping[str, object] | None = None) -> Any:
    usual = {"bootstrap.servers": brokers, "enable.idempotence": True, **QUIET}
    return Producer({**usual, "queue.buffering.max.messages": 5_000_000, **(settings or {})})


def open_transactional_producer(brokers: str, name: str | None = None) -> Any:
    """Opening one of an earlier name ends that one's transaction."""
    settings = {"transactional.id": name or uuid.uuid4().hex, "transaction.timeout.ms": 600_000}
    producer = open_producer(brokers, settings)
    producer.init_transactions(PATIENCE)
    return producer


def end_transaction(producer: Any, commit: bool) -> bool:
    """Returns whether it was committed, which a failure of the brokers can prevent."""
    while True:
        try:
            (producer.commit_transaction if commit else producer.abort_transaction)(PATIENCE)
        except KafkaException as failure:
            if failure.args[0].txn_requires_abort():
                commit = False
            elif not failure.args[0].retriable():
                raise
        else:
            return commit
