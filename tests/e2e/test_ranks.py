"""/metrics, the summary and the report cover every process of a job, and name the slowest."""

import time
from pathlib import Path

import pytest
from counting_model import numbered
from launchers import roles, team
from program import clicks, job, summary, write
from web import metrics_of, url_in

pytestmark = pytest.mark.distributed

LISTEN = "job.metrics_listen=127.0.0.1:0"


def by_rank(metrics, name):
    """The samples of a metric, by the role and number in their label."""
    start = f'pipeline_{name}{{rank="'
    return {
        " ".join(key.removeprefix(start).removesuffix('"}').split()[:2]): value
        for key, value in metrics.items()
        if key.startswith(start)
    }


@pytest.mark.parametrize("slow", [0, 2])
def test_the_trainer_whose_input_stalls_is_named_the_slowest(slow):
    write("log", clicks(3200))
    stalling = "data.train=pipe:cat log; until test -e $GATE; do sleep 0.1; done; cat log"
    arguments = job(stalling, "data.shard=rows", "model.type=linear", "train.log_every=10")
    variables = [{"GATE": "open" if rank == slow else "log"} for rank in range(3)]
    with team(arguments, roles(0, 3), variables) as members:
        members[0].says(r"step 90\b")
        time.sleep(2)
        write("open", "")
        for member in members:
            member.ends(0)
    described = summary()["dist"]
    assert described["slowest"].startswith(f"trainer {slow} ")
    ranks = list(described["ranks"].values())
    assert [rank["examples"] for rank in ranks] == described["examples"]
    assert sum(rank["ids"] for rank in ranks) == summary()["ids"]
    assert all(rank["sent_bytes"] > 0 and rank["peak_memory_bytes"] > 1e6 for rank in ranks)
    page = Path("out/report.html").read_text()
    assert f"The slowest is <b>{described['slowest']}</b>" in page
    assert all(f"<th>{name}<td>" in page for name in described["ranks"])


def test_metrics_have_every_process_and_every_trainers_partitions(cluster, tally):
    cluster.ask("topic t 4")
    cluster.ask(f"feed t 4 0 {write('some.csv', numbered(0, 800)).resolve()}")
    arguments = job(f"data.train={cluster.address('t')}", "dist.mode=async", LISTEN, config=tally)
    lags = [f'pipeline_kafka_lag{{partition="t/{partition}"}}' for partition in range(4)]
    with team(arguments, roles(1, 2)) as (_, leader, _):
        url = url_in(leader)

        def caught_up():
            metrics = metrics_of(url)
            is_trained = metrics.get("pipeline_examples_total") == 800
            return is_trained and all(metrics.get(lag) == 0 for lag in lags) and metrics

        metrics = leader.until(caught_up, 0.05)
        leader.stop()
    examples = by_rank(metrics, "rank_examples_total")
    assert examples.pop("server 0") == 0 < min(examples.values()) and sum(examples.values()) == 800
    assert by_rank(metrics, "rank_table_ids") == {"server 0": 800, "trainer 0": 0, "trainer 1": 0}
    slowest = by_rank(metrics, "rank_slowest")
    assert slowest["server 0"] == 0 and sum(slowest.values()) == 1
