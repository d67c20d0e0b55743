"""What a real broker's log can hold: transactions, compaction, codecs, times and new partitions."""

import json
import re
from pathlib import Path

import pytest
from counting_model import times_trained
from program import Running, job, summary, train, wait_for, write
from streams import await_examples, await_metrics, live_job, rows, train_to_end

from tools.kafka.clients import Topic, end_transaction, open_producer, open_transactional_producer

pytestmark = pytest.mark.usefixtures("library")

NOON = 1_767_268_800_000  # 2026-01-01T12:00:00Z
YEAR = 365 * 86_400_000


def test_only_committed_transactions_are_trained(topic, tally):
    producer = open_transactional_producer(topic.brokers)
    for first, commit in (0, True), (1000, False), (100, True), (2000, False):
        producer.begin_transaction()
        topic.send(rows(first, first + 100), producer=producer)
        end_transaction(producer, commit)
    producer.begin_transaction()
    topic.send(rows(200, 300), producer=producer)
    topic.send(rows(300, 350))
    assert "transaction is still open" in train_to_end(topic, tally).stderr
    assert times_trained() == [1] * 200
    end_transaction(producer, True)
    assert "still open" not in train_to_end(topic, tally).stderr
    assert times_trained() == [1] * 350


def test_a_range_of_time_waits_for_an_open_transaction(topic, tally):
    producer = open_transactional_producer(topic.brokers)
    topic.send(rows(0, 300), times=range(NOON, NOON + 300))
    producer.begin_transaction()
    topic.send(rows(300, 301), times=[NOON + 300], producer=producer)
    topic.send(rows(301, 801), times=range(NOON + 301, NOON + 801))
    settings = f"data.train={topic.address}", "kafka.stop=2026-01-01T13:00:00Z"
    with Running(*job(*settings, config=tally)) as running:
        running.says("waiting for the transaction that is open at offset 300")
        end_transaction(producer, True)
        running.ends(0)
    assert times_trained() == [1] * 801


def test_every_codec_is_read(brokers, topic, tally):
    codecs = ["none", "gzip", "snappy", "lz4", "zstd"]
    for turn, codec in enumerate(codecs):
        producer = open_producer(topic.brokers, {"compression.type": codec, "linger.ms": 50})
        topic.send(
            [row + 50 * " " for row in rows(200 * turn, 200 * turn + 200)], producer=producer
        )
    segment = next((brokers.folder / f"log1/{topic.name}-0").glob("*.log"))
    dump = brokers.tool("kafka.tools.DumpLogSegments", "--files", segment)
    assert set(re.findall(r"compresscodec: (\w+)", dump)) == set(codecs)
    train_to_end(topic, tally)
    assert times_trained() == [1] * 1000


def test_compaction_and_tombstones_are_no_loss_and_no_mismatch(brokers, tally):
    settings = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    topic = Topic(brokers.address(), settings=settings)
    keys = [f"k{number}" for number in range(100)]
    topic.send(rows(0, 100), keys=keys)
    train_to_end(topic, tally)
    topic.send(rows(1000, 1050), keys=keys[50:])
    topic.send([*rows(100, 140), *10 * [None]], keys=keys[50:])

    def is_compacted():
        topic.send([None], keys=["rolls the segment"])
        folder = brokers.folder / f"log1/{topic.name}-0"
        log = b"".join(path.read_bytes() for path in folder.glob("*.log") if path.exists())
        return b"1,139" in log and b"1,99" not in log and b"1,1049" not in log

    wait_for(is_compacted, pause=0.3)
    assert "tombstones" in train_to_end(topic, tally).stderr
    assert times_trained() == [1] * 140


def delete_records(brokers, topic, before):
    request = {
        "partitions": [{"topic": topic.name, "partition": 0, "offset": before}],
        "version": 1,
    }
    path = write("delete.json", json.dumps(request)).resolve()
    brokers.administer("org.apache.kafka.tools.DeleteRecordsCommand", "--offset-json-file", path)


def test_retention_may_remove_what_was_trained_and_nothing_else(brokers, topic, tally):
    topic.send(rows(0, 100))
    train_to_end(topic, tally)
    topic.send(rows(100, 200))
    delete_records(brokers, topic, 100)
    train_to_end(topic, tally)
    topic.send(rows(200, 300))
    delete_records(brokers, topic, 230)
    assert "retention has deleted 30 offsets" in train_to_end(topic, tally, status=1).stderr
    train_to_end(topic, tally, "kafka.on_lost=continue")
    assert times_trained() == [1] * 270


def test_partitions_that_are_added_are_read_from_their_beginning(topic, tally):
    topic.send(rows(1000, 1100))
    settings = "kafka.start=end", "kafka.topic.metadata.refresh.interval.ms=300"
    with Running(*live_job(topic.address, *settings, config=tally)) as running:
        running.says("starts at offset 100")
        topic.grow(2)
        topic.send(rows(0, 50), partition=1)
        topic.send(rows(50, 100))
        await_examples(running, 100)
        running.stop()
    topic.grow(3)
    topic.send(rows(100, 150), partition=2)
    train_to_end(topic, tally, "kafka.start=end")
    assert times_trained() == [1] * 150


def test_start_and_stop_by_time_ignore_a_wrong_clock(brokers, tally):
    topic = Topic(brokers.address(), 2)
    for partition in 0, 1:
        times = [NOON + 1000 * second for second in range(1800)]
        times[700:703] = 3 * [NOON + YEAR] if partition else times[700:703]
        topic.send(rows(2000 * partition, 2000 * partition + 1800), partition, times=times)
    settings = f"data.train={topic.address}", "kafka.start=2026-01-01T12:10:00Z"
    log = train(*settings, "kafka.stop=2026-01-01T12:20:00Z", config=tally).stderr
    assert "starts at offset 600" in log and f"{topic.name}/1: offset 700" in log
    assert times_trained() == [1] * 1197 and summary()["time_outliers"] == 3
    train(*settings, "kafka.stop=2026-01-01T12:25:00Z", config=tally)
    assert times_trained() == [1] * 1797


def test_the_lag_is_what_kafkas_own_tool_shows(brokers, topic, tally):
    topic.send(rows(0, 500))
    producer = open_transactional_producer(topic.brokers)
    producer.begin_transaction()
    topic.send(rows(500, 570), producer=producer)
    settings = f"kafka.group.id={topic.name}", "train.save_every=0.2s"
    name = f'pipeline_kafka_lag{{partition="{topic.name}/0"}}'

    def shown():
        tool = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
        table = brokers.administer(tool, "--describe", "--group", topic.name)
        return re.findall(rf"{topic.name} +0 +(\d+) +(\d+) +(\d+)", table)

    with Running(*live_job(topic.address, *settings, config=tally)) as running:
        await_metrics(running, lambda seen: seen.get(name) == 70)
        running.until(lambda: shown() == [("500", "570", "70")])
        end_transaction(producer, True)
        seen = await_metrics(running, lambda seen: seen[name] == 0)
        assert seen["pipeline_newest_record_age_seconds"] < 120
        running.until(lambda: shown() == [("571", "571", "0")])


def test_debug_messages_are_logged_on_request(topic, tally):
    topic.send(rows(0, 5))
    assert "librdkafka: " not in train_to_end(topic, tally).stderr
    assert "librdkafka: FETCH" in train_to_end(topic, tally, "kafka.debug=fetch").stderr
    assert "kafka.debug" in train_to_end(topic, tally, "kafka.debug=all-of-it", status=2).stderr
    assert not Path("out/rejects.jsonl").exists()
