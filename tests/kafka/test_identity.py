"""A topic that is deleted, created anew, truncated, or found on another cluster."""

import json
import os
import signal
from pathlib import Path

import pytest
from counting_model import times_trained
from program import Running, checkpoints
from streams import await_examples, await_health, live_job, rows, train_to_end

from tools.kafka.broker import Brokers
from tools.kafka.clients import Topic, end_transaction, open_transactional_producer

pytestmark = pytest.mark.usefixtures("library")


def recreate(topic):
    topic.delete()
    topic.create()


@pytest.mark.parametrize("count", [40, 100, 250])
def test_a_recreated_topic_stops_a_restart_or_is_read_from_its_beginning(topic, tally, count):
    topic.send(rows(0, 100))
    train_to_end(topic, tally)
    recreate(topic)
    topic.send(rows(100, 100 + count))
    for _ in range(2):
        assert "recreated" in train_to_end(topic, tally, status=1).stderr
    train_to_end(topic, tally, "kafka.on_lost=continue")
    assert times_trained() == [1] * (100 + count)


def test_a_marker_where_the_last_message_was_is_a_mismatch(topic, tally):
    topic.send(rows(0, 100))
    train_to_end(topic, tally)
    recreate(topic)
    producer = open_transactional_producer(topic.brokers)
    for first in 100, 199:
        producer.begin_transaction()
        topic.send(rows(first, first + 99), producer=producer)
        end_transaction(producer, True)
    assert "recreated" in train_to_end(topic, tally, status=1).stderr


def test_a_deleted_topic_fails_the_health_check_and_a_new_one_stops_the_job(topic, tally):
    topic.send(rows(0, 100))
    with Running(*live_job(topic.address, config=tally)) as running:
        await_examples(running, 100)
        topic.delete()
        assert "deleted" in await_health(running, 503)
        running.says("warning: .*deleted")
        topic.create()
        topic.send(rows(100, 400))
        running.ends(1)
        assert "recreated" in running.log
    assert times_trained() == [1] * 100


def test_a_topic_that_is_recreated_while_the_job_is_paused_is_noticed(topic, tally):
    topic.send(rows(0, 100))
    with Running(*live_job(topic.address, "kafka.on_lost=continue", config=tally)) as running:
        await_examples(running, 100)
        running.process.send_signal(signal.SIGSTOP)
        recreate(topic)
        topic.send(rows(100, 400))
        running.process.send_signal(signal.SIGCONT)
        await_examples(running, 400)
        running.stop()
    assert times_trained() == [1] * 400


def test_a_log_that_was_cut_and_has_grown_again_stops_the_job(brokers, restart, topic, tally):
    topic.send(rows(0, 100))
    segment = next((brokers.folder / f"log1/{topic.name}-0").glob("*.log"))
    size = segment.stat().st_size
    topic.send(rows(100, 200))
    with Running(*live_job(topic.address, config=tally)) as running:
        await_examples(running, 200)
        running.process.send_signal(signal.SIGSTOP)
        restart(meanwhile=lambda: os.truncate(segment, size))
        topic.send(rows(200, 500))
        running.process.send_signal(signal.SIGCONT)
        running.ends(1)
        assert "truncated" in running.log
    assert times_trained() == [1] * 200


def test_another_cluster_is_refused_and_a_true_copy_can_be_continued(topic, tally):
    times = range(1_767_268_800_000, 1_767_268_801_000)
    topic.send(rows(0, 100), times=times)
    train_to_end(topic, tally)
    with Brokers() as others:
        copy = Topic(others.address(), name=topic.name)
        copy.send(rows(0, 300), times=times)
        assert "another Kafka cluster" in train_to_end(copy, tally, status=1).stderr
        train_to_end(copy, tally, "kafka.on_lost=continue")
        train_to_end(copy, tally)
    assert times_trained() == [1] * 300


def test_a_checkpoint_without_identities_gains_them_with_no_new_message(topic, tally):
    topic.send(rows(0, 100))
    train_to_end(topic, tally)
    path = Path(f"out/checkpoints/step_{checkpoints()[-1]}/state.json")
    state = json.loads(path.read_text())
    for key in "cluster", "last_message", "format":
        del state["position"]["inputs"][0]["parts"][0][key]
    path.write_text(json.dumps(state))
    train_to_end(topic, tally)
    recreate(topic)
    topic.send(rows(100, 300))
    assert "recreated" in train_to_end(topic, tally, status=1).stderr
