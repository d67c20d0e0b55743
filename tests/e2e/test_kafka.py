"""Kafka, on librdkafka's mock cluster. tests/kafka has the tests on a real broker."""

import json
import math
import random
import re
import socket
import struct
import subprocess
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from counting_model import numbered, times_trained
from join_logs import CONFIG as JOIN_CONFIG
from killing import kill_repeatedly
from program import (
    NAMES,
    ROOT,
    Running,
    checkpoints,
    clicks,
    job,
    outcome,
    summary,
    train,
    wait_for,
    write,
)
from streams import await_examples, await_health, await_metrics, live_job, rows
from web import metrics_of, url_in

pytestmark = pytest.mark.mock_kafka

HOUR = 3_600_000
NOON = 1_767_268_800_000  # 2026-01-01T12:00:00Z


def live(cluster, *settings, topic="t", **options):
    return live_job(cluster.address(topic), *settings, **options)


def test_the_counting_model_notices_a_repeated_record(tally):
    write("log.csv", numbered(0, 500) + numbered(7, 8))
    train("data.train=log.csv", config=tally)
    assert sorted(times_trained()) == [1] * 499 + [2]


@pytest.mark.kills
@pytest.mark.slow
@pytest.mark.sample
def test_messages_train_once_through_kills_outages_and_leader_moves(cluster, tally):
    cluster.ask("topic t 8")
    chance, produced, enough = random.Random(1), [0], threading.Event()

    def produce():
        while not enough.is_set():
            write("some.csv", numbered(produced[0], produced[0] + 8 * 64))
            cluster.ask(f"feed t 8 10000 {Path('some.csv').resolve()}")
            produced[0] += 8 * 64
            broker = chance.randint(1, 3)
            if chance.random() < 0.3:
                cluster.ask(f"leader t {chance.randrange(8)} {broker}")
                faults["moves"] += 1
            if chance.random() < 0.1:
                cluster.ask(f"down {broker}")
                time.sleep(0.15)
                cluster.ask(f"up {broker}")
                faults["outages"] += 1

    faults = {"moves": 0, "outages": 0}
    producer = threading.Thread(target=produce)
    producer.start()
    try:
        kills = kill_repeatedly(live(cluster, config=tally), 50)
        wait_for(lambda: min(faults.values()) >= 3)
    finally:
        enough.set()
        producer.join()
    with Running(*live(cluster, config=tally)) as running:
        await_examples(running, produced[0])
        running.stop()
    assert len(kills.steps) == 50 and kills.mid_save
    assert times_trained() == [1] * produced[0]


def test_a_job_logs_and_survives_an_outage_of_all_brokers(cluster, tally):
    cluster.ask("topic t 2")
    cluster.send("t", 0, numbered(0, 5))
    with Running(*live(cluster, config=tally)) as running:
        await_examples(running, 5)
        for verb in "down", "up":
            for broker in 1, 2, 3:
                cluster.ask(f"{verb} {broker}")
            running.says("retrying")
        cluster.send("t", 1, numbered(5, 9))
        await_examples(running, 9)
        running.says("answer again")
        running.stop()
    assert times_trained() == [1] * 9


def test_messages_from_kcat_train_and_group_offsets_follow_the_checkpoint(cluster):
    brokers, topic = cluster.brokers, f"clicks-{uuid.uuid4()}"
    kcat = ["kcat", "-b", brokers, "-q"]
    subprocess.run(
        [*kcat, "-P", "-t", topic, "-p", "0", "-z", "lz4"], input=clicks(640).encode(), check=True
    )
    settings = [f"data.train=kafka://{brokers}/{topic}", "kafka.stop=end"]
    train(*settings, f"kafka.group.id={topic}", "train.max_steps=7")
    if brokers == cluster.brokers:
        assert cluster.ask(f"committed {topic} 0 {topic}", expect=None) == "224"
    train(*settings)
    train(f"data.train={write('log.tsv', clicks(640))}", output="file")
    assert outcome() == outcome("file")


def spread_by_the_hour(cluster, rows, partitions=3, topic="t"):
    """Row n is sent n hours after noon, to a random partition."""
    cluster.ask(f"topic {topic} {partitions}")
    chance = random.Random(2)
    for hour, row in enumerate(rows):
        cluster.ask(f"send {topic} {chance.randrange(partitions)} {NOON + hour * HOUR} {row}")
    cluster.ask("flush")


@pytest.mark.kills
def test_a_bounded_range_replays_in_order_of_time_and_resumes(cluster):
    spread_by_the_hour(cluster, clicks(4000).splitlines())
    settings = [f"data.train={cluster.address('t')}", "kafka.stop=end", "train.epochs=2"]
    train(f"data.train={write('log.tsv', clicks(4000))}", "train.epochs=2", output="file")
    kills = kill_repeatedly(job(*settings, "train.batch_size=32"), 10)
    train(*settings)
    assert len(kills.steps) == 10
    assert outcome() == outcome("file")
    assert int(cluster.ask("committed t 0 pipeline-out", expect=None)) < 0


def test_start_stop_and_skip_choose_by_time(cluster):
    rows = clicks(100).splitlines()
    spread_by_the_hour(cluster, rows)
    train(
        f"data.train={cluster.address('t')}",
        "kafka.start=2026-01-01T14:00:00Z",
        "kafka.skip=2026-01-02T12:00:00Z..2026-01-03T12:00:00Z",
        "kafka.stop=2026-01-04T12:00:00Z",
    )
    train("data.train=-", stdin="\n".join(rows[2:24] + rows[48:72]), output="file")
    assert outcome() == outcome("file")


def test_rolling_back_and_skipping_a_day_equals_never_training_on_it(cluster):
    rows = clicks(96).splitlines()
    spread_by_the_hour(cluster, rows)
    settings = [f"data.train={cluster.address('t')}", "kafka.stop=end", "train.batch_size=8"]
    train(*settings, "train.save_every=3", "train.keep_last=9")
    train(*settings, "--from", "step_3", "kafka.skip=2026-01-02T12:00:00Z..2026-01-03T12:00:00Z")
    train("data.train=-", settings[-1], stdin="\n".join(rows[:24] + rows[48:]), output="file")
    assert outcome() == outcome("file")


def test_a_job_continues_from_csv_files_into_json_messages(cluster):
    rows = clicks(128).splitlines()
    objects = [
        {name: cell for name, cell in zip(NAMES, row.split("\t"), strict=True) if cell}
        for row in rows
    ]
    spread_by_the_hour(cluster, map(json.dumps, objects))
    write("past.csv", "\n".join([",".join(NAMES), *rows[:64]]).replace("\t", ","))
    train("data.train=past.csv")
    onward = [
        f"data.train={cluster.address('t')}",
        "kafka.start=2026-01-04T04:00:00Z",
        "kafka.stop=end",
    ]
    train("data.train=past.csv", *onward)
    train("data.train=-", stdin=clicks(128), output="file")
    assert outcome() == outcome("file")


def test_start_at_the_end_holds_through_an_early_kill(cluster, tally):
    cluster.ask("topic t 2")
    cluster.send("t", 0, numbered(0, 5))
    arguments = live(cluster, "kafka.start=end", config=tally)
    with Running(*arguments) as running:
        running.until(checkpoints)
        running.says("starts at offset 1 of 1, by the end")
    cluster.send("t", 0, numbered(5, 8))
    with Running(*arguments) as running:
        running.says("starts at offset 1 of 2, by the checkpoint")
        await_examples(running, 3)
        running.stop()
    assert times_trained() == [1] * 3


def test_added_topics_tombstones_and_multi_row_messages_train_once(cluster, tally):
    for topic in "a", "b":
        cluster.ask(f"topic {topic} 2")
    cluster.send("a", 0, numbered(0, 1000))
    cluster.ask("send a 0 0")
    cluster.send("a", 0, numbered(1000, 1001))
    cluster.send("b", 1, numbered(1001, 1003))
    kill_repeatedly(live(cluster, topic="a", config=tally), 2)
    with Running(*live(cluster, topic="a,b", config=tally)) as running:
        metrics = await_examples(running, 1003)
        running.stop()
    assert times_trained() == [1] * 1003
    assert metrics['pipeline_kafka_lag{partition="b/1"}'] == 0
    assert cluster.ask("committed a 0 pipeline-out", expect=None) == "3"


def test_one_bad_message_causes_no_crash_loop(cluster, tally):
    cluster.ask("topic t 1")
    for message in "1,0", "maybe,1", "1,2":
        cluster.send("t", 0, message)
    with Running(*live(cluster, config=tally)) as running:
        running.ends(1)
        assert "t/0: offset 1: field click" in running.log
    with Running(*live(cluster, config=tally)) as running:
        await_examples(running, 2)
        running.stop()
    assert times_trained() == [1, 1]
    assert json.loads(Path("out/rejects.jsonl").read_text())["record"] == "maybe,1"


def test_offsets_lost_to_retention_stop_the_job(cluster, tally):
    cluster.ask("topic t 1")
    cluster.send("t", 0, "1,0")
    settings = [f"data.train={cluster.address('t')}", "kafka.stop=end"]
    train(*settings, config=tally)
    write("large.csv", "".join(f"1,{serial:01000}\n" for serial in range(1, 9000)))
    cluster.ask(f"feed t 1 0 {Path('large.csv').resolve()}")
    refusal = train(*settings, config=tally, status=1).stderr
    assert "kafka.on_lost" in refusal
    train(*settings, "kafka.on_lost=continue", config=tally)
    assert f" {9000 - summary()['examples']} " in refusal


def test_wrong_addresses_are_clear_errors(cluster):
    cluster.ask("topic secret 1")
    cluster.ask("fail secret 29")
    cluster.ask("fail typo 3")
    assert "no such topic" in train(f"data.train={cluster.address('typo')}", status=1).stderr
    assert "may not read" in train(f"data.train={cluster.address('secret')}", status=1).stderr
    assert "/TOPIC" in train(f"data.train=kafka://{cluster.brokers}", status=2).stderr
    assert "/TOPIC" in train(f"data.train={cluster.address(600 * 't')}", status=2).stderr
    forced = train(f"data.train={cluster.address('t')}", "kafka.enable.auto.commit=true", status=2)
    assert "cannot be set" in forced.stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"data.train=kafka://127.0.0.1:{closed.getsockname()[1]}/t"
        assert "no answer" in train(address, "kafka.connect_timeout=0.5s", status=1).stderr


def refuse_logins(listener):
    """A broker that gets as far as SASL, and then quotes the password in its refusal."""
    versions = b"".join(
        struct.pack(">3hb", key, 0, top, 0) for key, top in [(17, 1), (18, 3), (36, 0)]
    )
    answers = {
        18: lambda _: b"\0\0\4" + versions + bytes(5),
        17: lambda _: struct.pack(">hih", 0, 1, 5) + b"PLAIN",
        36: lambda request: struct.pack(">hh", 58, 7) + request[-7:] + bytes(4),
    }
    with suppress(OSError):
        while True:
            with listener.accept()[0] as peer, peer.makefile("rb") as stream:
                while size := stream.read(4):
                    request = stream.read(int.from_bytes(size, "big"))
                    answer = request[4:8] + answers[request[1]](request)
                    peer.sendall(struct.pack(">i", len(answer)) + answer)


def test_a_refused_login_is_an_error_without_the_password():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=refuse_logins, args=[listener], daemon=True).start()
        log = train(
            f"data.train=kafka://127.0.0.1:{listener.getsockname()[1]}/t",
            *("kafka.security.protocol=sasl_plaintext", "kafka.sasl.mechanism=PLAIN"),
            *("kafka.sasl.username=trainer", "kafka.sasl.password=hunter2"),
            status=1,
        ).stderr
    assert "refused the connection or the login" in log and "*******" in log
    assert "hunter2" not in log


def test_secrets_reach_no_file(cluster):
    cluster.ask("topic t 1")
    cluster.send("t", 0, clicks(40))
    for secret in "hunter2", "hunter3":
        keys = ["kafka.sasl.password", "kafka.ssl.key.password", "serve.token"]
        settings = [f"data.train={cluster.address('t')}", "kafka.stop=end", "publish.every=1s"]
        assert "hunter" not in train(*settings, *(f"{key}={secret}" for key in keys)).stderr
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert files and not any(b"hunter" in path.read_bytes() for path in files)


def test_the_shipped_config_trains_and_publishes(cluster):
    cluster.ask("topic clicks 8")
    cluster.ask(f"feed clicks 8 0 {write('log.tsv', clicks(3000)).resolve()}")
    with Running(*live(cluster, topic="clicks", config=ROOT / "conf/ctr-kafka.conf")) as running:
        metrics = await_examples(running, 3000)
        running.stop()
    assert metrics["pipeline_table_ids"] == summary()["ids"]
    assert 0 < metrics["pipeline_recent_loss"] < 1 and 0.5 < metrics["pipeline_recent_auc"] < 1
    assert 0 < metrics['pipeline_unseen_id_rate{field="C3"}'] < 1
    assert list(Path("out/published").glob("base_*"))


def test_a_leader_that_is_down_does_not_hold_up_a_stop(cluster, tally):
    for command in "topic t 1", "leader t 0 2", "down 2":
        cluster.ask(command)
    with Running(*live(cluster, config=tally)) as running:
        running.says("retrying")
        start = time.monotonic()
        running.stop()
    assert time.monotonic() - start < 10


def test_a_live_job_may_raise_the_largest_message(cluster, tally):
    cluster.ask("topic t 1")
    cluster.send("t", 0, numbered(0, 5))
    with Running(*live(cluster, "kafka.message.max.bytes=10000000", config=tally)) as running:
        await_examples(running, 5)


def as_json(first, end):
    return [f'{{"click": 1, "serial": "{serial}"}}' for serial in range(first, end)]


def feed(cluster, messages):
    write("messages", "".join(message + "\n" for message in messages))
    cluster.ask(f"feed t 1 0 {Path('messages').resolve()}")


@pytest.mark.parametrize(
    ("usual", "stray"),
    [(as_json, "1,9000"), (rows, '{"click": 1, "serial": "9000"}'), (rows, "1\t9000")],
)
def test_a_stray_message_after_a_restart_is_the_only_bad_one(cluster, tally, usual, stray):
    cluster.ask("topic t 1")
    settings = f"data.train={cluster.address('t')}", "kafka.stop=end", "data.max_bad=1"
    feed(cluster, usual(0, 50))
    train(*settings, config=tally)
    feed(cluster, [stray, *usual(50, 100)])
    train(*settings, config=tally)
    assert times_trained() == [1] * 100 and summary()["bad_records"] == 1


@pytest.mark.parametrize("stray", ["1,9000", "serial,click\n9000,1"])
def test_a_stray_first_message_does_not_make_the_others_bad(cluster, tally, stray):
    cluster.ask("topic t 1")
    cluster.send("t", 0, stray)
    feed(cluster, (rows if "\n" in stray else as_json)(0, 50))
    train(f"data.train={cluster.address('t')}", "kafka.stop=end", config=tally)
    assert times_trained() == [1] * 51


def test_many_stray_messages_do_not_settle_the_format(cluster, tally):
    cluster.ask("topic t 1")
    mixed = [text for at in range(0, 200, 5) for text in [*as_json(at, at + 4), f"1,{at + 4}"]]
    feed(cluster, [*mixed, *as_json(200, 300)])
    train(f"data.train={cluster.address('t')}", "kafka.stop=end", config=tally)
    assert times_trained() == [1] * 300


def test_data_format_overrules_the_saved_format(cluster, tally):
    cluster.ask("topic t 1")
    settings = f"data.train={cluster.address('t')}", "kafka.stop=end"
    feed(cluster, rows(0, 50))
    train(*settings, config=tally)
    feed(cluster, as_json(50, 100))
    train(*settings, "data.format=jsonl", config=tally)
    assert times_trained() == [1] * 100


def test_a_long_outage_fails_the_health_check_and_makes_the_lag_unknown(cluster, tally):
    cluster.ask("topic t 1")
    cluster.send("t", 0, numbered(0, 5))
    lag = 'pipeline_kafka_lag{partition="t/0"}'
    with Running(*live(cluster, "kafka.connect_timeout=3s", config=tally)) as running:
        await_examples(running, 5)
        for broker in 1, 2, 3:
            cluster.ask(f"down {broker}")
        assert "no answer" in await_health(running, 503)
        seen = await_metrics(running, lambda seen: seen["pipeline_kafka_connected"] == 0)
        assert math.isnan(seen[lag]) and seen["pipeline_newest_record_age_seconds"] > 3
        for broker in 1, 2, 3:
            cluster.ask(f"up {broker}")
        await_health(running, 200)
        await_metrics(running, lambda seen: seen[lag] == 0)
        assert running.log.count("; retrying") <= 2


def test_the_alert_rules_use_metrics_that_exist(cluster):
    cluster.ask("topic t 1")
    cluster.ask("topic c 1")
    rules = (ROOT / "deploy/prometheus/alerts.yml").read_text()
    train("data.train=synth:9", output="served")
    config = write("join.conf", JOIN_CONFIG)
    with (
        Running(
            *live(
                cluster, f"data.clicks={cluster.address('c')}", "guard.enabled=true", config=config
            )
        ) as trainer,
        Running("serve", "served", "--listen", "127.0.0.1:0") as scorer,
    ):
        seen = await_metrics(trainer, lambda seen: any("kafka_lag" in name for name in seen))
        names = {name.split("{")[0] for name in seen | metrics_of(url_in(scorer))}
    used = set(re.findall(r"pipeline_\w+", rules)) - {"pipeline_guard_signal"}  # it needs a trip
    assert len(used) > 8 and used <= names
