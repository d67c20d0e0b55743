"""Impressions and clicks that arrive apart: that each gets the label of an offline join, once."""

import gzip
import math
import random

import pytest
from killing import kill_repeatedly
from program import Running, job, run, summary, train, weights, write
from web import metrics_of, url_in

NOON = 1_767_268_800_000
MINUTE = 60_000

# Each impression has an id of its own, whose weight is then +0.5 or -0.5 if it was learned once.
CONFIG = """[fields]
click = label
serial = category
request = id
at = time
[join]
window = 1m
grace = 1s
[model]
type = linear
[train]
optimizer = sgd
learning_rate = 1
freeze = wide.*
"""


@pytest.fixture
def config():
    return write("join.conf", CONFIG)


def shown(number, time):
    return f'{{"serial": "{number}", "request": "r{number}", "at": {NOON + time}}}'


def clicked(number, time):
    return f'{{"request": "r{number}", "at": {NOON + time}}}'


def files(impressions, clicks):
    """Each is a list of (number, time)."""
    write("shown.jsonl", "".join(shown(*event) + "\n" for event in impressions))
    write("clicks.jsonl", "".join(clicked(*event) + "\n" for event in clicks))
    return ["data.train=shown.jsonl", "data.clicks=clicks.jsonl"]


def labels(count):
    """What each of the first impressions has been learned as."""
    rows = "".join(f'{{"serial": "{number}"}}\n' for number in range(count))
    scores = map(float, run("predict", "out", "job.device=cpu", stdin=rows).stdout.split())
    names = {0.5: 1, -0.5: 0, 0: None}
    return [names.get(round(math.log(p / (1 - p)), 3), "twice") for p in scores]


def random_log(count, seed=0, longest=MINUTE):
    """The impressions, their clicks in order of time, and the offline join's labels."""
    chance = random.Random(seed)
    impressions = [(number, 100 * number) for number in range(count)]
    delays = {n: chance.randint(-500, longest) for n in range(count) if chance.random() < 0.3}
    clicks = sorted(((n, 100 * n + delay) for n, delay in delays.items()), key=lambda c: c[1])
    return impressions, clicks, [int(delays.get(n, math.inf) <= MINUTE) for n in range(count)]


def test_early_late_repeated_and_stray_events(config):
    impressions = [(0, 0), (1, 1000), (1, 1000), (2, 2000), (3, 3000), (4, 4000)]
    clicks = [(2, 500), (0, 9000), (0, 9500), (77, 9600), (3, 3000 + MINUTE), (4, 4001 + MINUTE)]
    train(*files(impressions, clicks), config=config)
    assert labels(5) == [1, 0, 1, 1, 0]
    counts = {"impressions": 5, "clicks": 5, "in_time": 3, "late": 1, "duplicates": 2}
    assert counts.items() <= summary()["join"].items()


@pytest.mark.parametrize("train_late", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_random_logs_through_kills(config, seed, train_late):
    impressions, clicks, expected = random_log(9000, seed, longest=100_000)
    settings = [*files(impressions, clicks), f"join.train_late={train_late}"]
    kill_repeatedly(job(*settings, config=config), 5, seed=seed)
    train(*settings, config=config)
    assert summary()["join"]["late"] == len(clicks) - sum(expected)
    for number, _ in clicks if train_late else []:
        expected[number] = 1
    assert labels(9000) == expected


def test_a_full_buffer_labels_early_and_loses_nothing(config):
    impressions, clicks, _ = random_log(5000)
    log = train(*files(impressions, clicks), "join.max_memory=64K", config=config).stderr
    assert "join.max_memory" in log and summary()["join"]["forced"]
    assert set(labels(5000)) == {0, 1}


def test_convert_writes_the_joined_examples(config):
    impressions, clicks, expected = random_log(2000)
    run("convert", "-c", config, *files(impressions, clicks), "joined.recordio")
    train("data.train=joined.recordio", config=config)
    assert labels(2000) == expected


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [("train.epochs=2", "train.epochs"), ("fields.request=ignore", "the role id")],
)
def test_what_a_join_cannot_do_is_explained(config, setting, complaint):
    assert complaint in train(*files([(0, 0)], [(0, 1)]), setting, config=config, status=2).stderr


def topics(cluster, partitions, click_partitions=None):
    cluster.ask(f"topic shown {partitions}")
    cluster.ask(f"topic clicks {click_partitions or partitions}")
    return [f"data.train={cluster.address('shown')}", f"data.clicks={cluster.address('clicks')}"]


def produce(cluster, partitions, impressions, clicks):
    for topic, spell, events in ("shown", shown, impressions), ("clicks", clicked, clicks):
        for number, time in events:
            cluster.ask(f"send {topic} {number % partitions} {NOON + time} {spell(number, time)}")
    cluster.ask("flush")


def test_criteos_rows_on_two_topics_through_twenty_kills(cluster, data):
    """Equal bits need the offline join's labels, in its order."""
    lines = gzip.decompress((data / "ctr/criteo_train.tsv.gz").read_bytes()).decode().splitlines()
    chance, clicks = random.Random(0), []
    settings = [*topics(cluster, 8), "kafka.stop=end", "join.window=1m"]
    write(
        "offline.tsv", "".join(f"{line}\tr{n}\t{NOON + 10 * n}\n" for n, line in enumerate(lines))
    )
    for n, line in enumerate(lines):
        cluster.ask(f"send shown {n % 8} {NOON + 10 * n} {line[2:]}\tr{n}\t{NOON + 10 * n}")
        clicks += [(NOON + 10 * n + chance.randrange(MINUTE), n)] * (line[0] == "1")
    for time, n in sorted(clicks):
        cluster.ask(f"send clicks {n % 8} {time} r{n}\t{time}")
    cluster.ask("flush")
    fields = ["fields.request=id", "fields.at=time"]
    train("data.train=offline.tsv", *fields, output="offline")
    kills = kill_repeatedly(job(*settings, *fields), 20)
    train(*settings, *fields)
    assert len(kills.steps) == 20 and kills.mid_save
    assert summary()["join"]["in_time"] == len(clicks)
    assert weights() == weights("offline")


def test_silent_partitions_hold_no_window_open(cluster, config):
    settings = [*topics(cluster, 3), "job.metrics_listen=127.0.0.1:0", "join.idle=0.5s"]
    settings += ["join.window=1s", "join.grace=0"]
    produce(cluster, 2, [(n, n) for n in range(10)], [(4, 500)])
    with Running(*job(*settings, config=config)) as running:
        url = url_in(running)
        running.until(lambda: metrics_of(url).get("pipeline_examples_total") == 10, pause=0.02)
        assert metrics_of(url)['pipeline_join_events_total{kind="in_time"}'] == 1
        running.stop()
    assert labels(10) == [int(n == 4) for n in range(10)]


def test_a_live_join_keeps_its_pending_impressions_through_kills(cluster, config):
    impressions, clicks, expected = random_log(6000)
    settings = [*topics(cluster, 4), "job.metrics_listen=127.0.0.1:0"]
    produce(cluster, 4, impressions, clicks)
    kill_repeatedly(job(*settings, config=config), 8)
    with Running(*job(*settings, config=config)) as running:
        url = url_in(running)
        running.until(lambda: metrics_of(url).get("pipeline_examples_total", 0) > 5000, pause=0.02)
        running.stop()
    assert labels(6000)[-1] is None
    train(*settings, "kafka.stop=end", config=config)
    assert labels(6000) == expected


def test_two_trainers_join_their_own_partitions_and_one_goes_on(cluster, config):
    impressions, clicks, expected = random_log(3000)
    settings = [*topics(cluster, 4), "job.metrics_listen=127.0.0.1:0"]
    produce(cluster, 4, impressions, clicks)
    with Running(*job(*settings, config=config), "--trainers", 2) as running:
        url = url_in(running)
        running.until(lambda: metrics_of(url).get("pipeline_examples_total", 0) > 2000, pause=0.02)
        running.stop()
    assert min(summary()["dist"]["examples"]) > 500
    train(*settings, "kafka.stop=end", config=config)
    assert labels(3000) == expected


def test_several_trainers_refuse_topics_that_are_partitioned_differently(cluster, config):
    log = train(*topics(cluster, 4, 3), "--trainers", 2, config=config, status=2).stderr
    assert "shown has 4 partitions and clicks has 3" in log or "clicks has 3 partitions" in log
