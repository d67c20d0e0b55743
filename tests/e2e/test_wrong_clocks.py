"""A minority of wrong times moves neither the join nor eviction, and a true gap moves both."""

import random
import re
from pathlib import Path

import pytest
from join_logs import CONFIG, MINUTE, NOON, clicked, files, labels, random_log, shown
from program import Running, summary, train, weights, write
from streams import await_examples, live_job

YEAR, WEEKEND = 365 * 24 * 60 * MINUTE, 48 * 60 * MINUTE


@pytest.fixture
def config():
    return write("join.conf", CONFIG)


def choose(pattern, count):
    """The indexes of the events that get a wrong time."""
    chance = random.Random(1)
    return {
        "first": [0, 1],
        "early": range(3, 110),
        "one": [count // 2],
        "burst": range(count // 2, count // 2 + count // 8),
        "scattered": [index for index in range(count) if chance.random() < 0.15],
    }[pattern]


def misdate(events, indexes, by):
    for index in indexes:
        events[index] = events[index][0], events[index][1] + by


def with_gap(events, after):
    return [(number, time + WEEKEND * (number >= after)) for number, time in events]


def in_order(events):
    return sorted(events, key=lambda event: event[1])


def send(cluster, impressions, clicks, partitions=1):
    """Returns the address of the impressions, and the setting for the clicks."""
    for topic, describe, events in ("shown", shown, impressions), ("clicks", clicked, clicks):
        cluster.ask(f"topic {topic} {partitions}")
        path = write(topic, "".join(describe(*event) + "\n" for event in events))
        cluster.ask(f"feed {topic} {partitions} 0 {Path(path).resolve()}")
    return cluster.address("shown"), f"data.clicks={cluster.address('clicks')}"


@pytest.mark.parametrize("pattern", ["first", "early", "one", "burst", "scattered"])
@pytest.mark.parametrize("side", ["impressions", "clicks"])
def test_events_from_the_future_spoil_no_other_label(config, side, pattern):
    impressions, clicks, expected = random_log(6000)
    events = impressions if side == "impressions" else clicks
    wrong = choose(pattern, len(events))
    misdate(events, wrong, YEAR)
    for index in wrong if side == "clicks" else []:
        expected[clicks[index][0]] = 0
    memory = "2M" if pattern == "burst" else "1M"  # the other side waits during a vote
    log = train(*files(impressions, clicks), f"join.max_memory={memory}", config=config).stderr
    assert labels(6000) == expected and summary()["join"]["forced"] == 0
    assert 0.98 * len(wrong) <= summary()["time_outliers"] <= len(wrong) + (pattern == "first")
    if pattern != "first":
        assert int(re.search(r"jsonl:(\d+): the time 2027-01-01", log)[1]) - 1 in wrong


def test_a_true_gap_changes_no_label_and_is_no_outlier(config):
    impressions, clicks, expected = random_log(24000)
    settings = files(with_gap(impressions, 12000), in_order(with_gap(clicks, 12000)))
    train(*settings, "join.max_memory=3M", config=config)
    assert labels(24000) == expected
    assert summary()["time_outliers"] == summary()["join"]["forced"] == 0


@pytest.mark.mock_kafka
@pytest.mark.parametrize("trouble", ["scattered", "gap"])
def test_a_live_join_goes_on(cluster, config, trouble):
    impressions, clicks, expected = random_log(9000)
    if trouble == "gap":
        impressions, clicks = with_gap(impressions, 3000), in_order(with_gap(clicks, 3000))
    else:
        misdate(impressions, choose(trouble, 9000), YEAR)
    with Running(*live_job(*send(cluster, impressions, clicks, 2), config=config)) as running:
        await_examples(running, 5000)
        running.stop()
    pairs = [
        (got, right) for got, right in zip(labels(9000), expected, strict=True) if got is not None
    ]
    assert len(pairs) >= 5000 and all(got == right for got, right in pairs)


@pytest.mark.mock_kafka
def test_an_outlier_before_a_silence_spoils_no_label_after_it(cluster, config):
    address, setting = send(cluster, [(0, 0), (1, 10), (2, 20), (3, YEAR)], [(0, 5), (1, 15)])
    settings = setting, "join.window=1s", "join.grace=0.1s", "join.idle=0.2s"
    with Running(*live_job(address, *settings, config=config)) as running:
        await_examples(running, 4)
        cluster.send("shown", 0, "\n".join(shown(number, 600_000) for number in range(4, 30)))
        cluster.send("clicks", 0, "\n".join(clicked(number, 600_100) for number in range(4, 30)))
        await_examples(running, 30)
        running.stop()
    assert labels(30)[4:] == [1] * 26


@pytest.mark.mock_kafka
@pytest.mark.parametrize("ahead", [60 * MINUTE, YEAR])
def test_one_message_from_the_future_does_not_end_a_slow_range(cluster, tally, ahead):
    cluster.ask("topic t 1")
    for number in range(400):
        cluster.ask(f"send t 0 {NOON + 10_000 * number + ahead * (number == 100)} 1,{number}")
    cluster.ask("flush")
    settings = f"data.train={cluster.address('t')}", "kafka.stop=2026-01-01T13:00:00Z"
    assert "t/0: offset 100" in train(*settings, config=tally).stderr
    assert summary()["examples"] == 359 and summary()["time_outliers"] == 1


def outcome_of_join():
    return summary()["join"], summary()["time_outliers"], weights()


@pytest.mark.parametrize("source", ["files", pytest.param("topics", marks=pytest.mark.mock_kafka)])
def test_a_join_resumes_to_the_same_counts_and_bits(cluster, config, source):
    impressions, clicks, _ = random_log(9000, longest=150_000)
    misdate(impressions, range(4000, 4200), YEAR)
    misdate(clicks, choose("scattered", len(clicks)), YEAR)
    if source == "files":
        settings = files(impressions, clicks)
    else:
        address, setting = send(cluster, impressions, clicks, 3)
        settings = [f"data.train={address}", setting, "kafka.stop=end"]
    settings += ["join.train_late=true", "train.freeze=", "train.learning_rate=0.01"]
    train(*settings, config=config)
    whole = outcome_of_join()
    for steps in range(7, 280, 31):
        train(*settings, f"train.max_steps={steps}", *["--fresh"] * (steps == 7), config=config)
    train(*settings, config=config)
    assert outcome_of_join() == whole


EVICTING = """[fields]
click = label
at = time
user = category
[table]
evict_after = 1d
[model]
type = linear
[data]
train = log.csv
"""


def evicting(times):
    rows = (f"{number % 2},{NOON + time},u{number}\n" for number, time in enumerate(times))
    write("log.csv", "click,at,user\n" + "".join(rows))
    return write("evict.conf", EVICTING)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("pattern", ["burst", "scattered"])
def test_rows_from_the_future_evict_nothing(pattern, shuffle):
    wrong = set(choose(pattern, 12000))
    config = evicting(1000 * row + YEAR * (row in wrong) for row in range(12000))
    log = train(f"train.shuffle={shuffle}", config=config).stderr
    assert summary()["ids"] == 12000
    assert int(re.search(r"log.csv:(\d+): the time 2027-01-01", log)[1]) - 2 in wrong


@pytest.mark.parametrize(
    ("wrong", "by"), [(range(40), YEAR), ((0, 16), -YEAR), (range(200), -YEAR)]
)
def test_wrong_first_rows_neither_stop_eviction_nor_empty_the_table(wrong, by):
    train(config=evicting(MINUTE * row + by * (row in wrong) for row in range(6000)))
    assert 1400 <= summary()["ids"] <= 1700
    train("--fresh", config=evicting(1000 * row + by * (row in wrong) for row in range(6000)))
    assert summary()["ids"] >= 5500


def test_a_true_gap_evicts_the_rows_from_before_it_alike_after_a_resume():
    config = evicting(100 * row + WEEKEND * (row >= 10000) for row in range(24000))
    train(config=config)
    whole = weights()
    assert 9000 < summary()["ids"] <= 14000 and summary()["time_outliers"] == 0
    train("train.max_steps=380", "--fresh", config=config)
    train(config=config)
    assert weights() == whole
