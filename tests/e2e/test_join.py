"""The click join: each impression is trained once, with the label that an offline join gives."""

import gzip
import random
from itertools import product

import pytest
from cases import slow_cases
from join_logs import CONFIG, MINUTE, NOON, clicked, files, labels, random_log, shown
from killing import kill_repeatedly
from program import Running, job, run, summary, train, weights, write
from web import metrics_of, url_in


@pytest.fixture
def config():
    return write("join.conf", CONFIG)


def test_early_late_duplicate_and_unmatched_events_are_labelled_and_counted(config):
    impressions = [(0, 0), (1, 1000), (1, 1000), (2, 2000), (3, 3000), (4, 4000)]
    clicks = [(2, 500), (0, 9000), (0, 9500), (77, 9600), (3, 3000 + MINUTE), (4, 4001 + MINUTE)]
    train(*files(impressions, clicks), config=config)
    assert labels(5) == [1, 0, 1, 1, 0]
    counts = {"impressions": 5, "clicks": 5, "in_time": 3, "late": 1, "duplicates": 2}
    assert counts.items() <= summary()["join"].items()


@pytest.mark.kills
@pytest.mark.parametrize(
    ("seed", "train_late"),
    slow_cases(product(range(3), [False, True]), quick=["0-False", "1-True"]),
)
def test_random_logs_get_the_offline_labels_through_kills(config, seed, train_late):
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
def test_settings_that_a_join_does_not_support_are_refused(config, setting, complaint):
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


@pytest.mark.kills
@pytest.mark.mock_kafka
@pytest.mark.slow
def test_criteo_joined_from_two_topics_equals_the_offline_log_through_kills(cluster, data):
    """The weights are equal only if the join gives the offline join's labels, in the same order."""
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


@pytest.mark.mock_kafka
def test_idle_partitions_do_not_keep_a_window_open(cluster, config):
    settings = [*topics(cluster, 3), "job.metrics_listen=127.0.0.1:0", "join.idle=0.5s"]
    settings += ["join.window=1s", "join.grace=0"]
    produce(cluster, 2, [(n, n) for n in range(10)], [(4, 500)])
    with Running(*job(*settings, config=config)) as running:
        url = url_in(running)
        running.until(lambda: metrics_of(url).get("pipeline_examples_total") == 10, pause=0.02)
        assert metrics_of(url)['pipeline_join_events_total{kind="in_time"}'] == 1
        running.stop()
    assert labels(10) == [int(n == 4) for n in range(10)]


@pytest.mark.kills
@pytest.mark.mock_kafka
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


@pytest.mark.distributed
@pytest.mark.mock_kafka
def test_a_join_of_two_trainers_resumes_on_one(cluster, config):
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


@pytest.mark.distributed
@pytest.mark.mock_kafka
def test_several_trainers_refuse_topics_that_are_partitioned_differently(cluster, config):
    log = train(*topics(cluster, 4, 3), "--trainers", 2, config=config, status=2).stderr
    assert "shown has 4 partitions and clicks has 3" in log or "clicks has 3 partitions" in log
