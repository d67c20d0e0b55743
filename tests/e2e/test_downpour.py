"""The Downpour server's update rules, against their formulas."""

import math
from array import array
from pathlib import Path

import pytest
from cases import slow_cases
from fuzz import tiny
from program import summary, train, weights, write

from tools.gpu.agreement import read_tensors

pytestmark = pytest.mark.distributed

FIELDS = "[fields]\nclick = label\nid = category\n[dist]\nmode = downpour\n"


def downpour(log, *settings):
    write("log.csv", log)
    config = write("job.conf", FIELDS)
    train("data.train=log.csv", "data.header=false", "--fresh", *settings, config=config)
    return weights()


def raw_values(path, tensor, code):
    header, data = tiny.split_tensors(path.read_bytes())
    first, end = header[tensor]["data_offsets"]
    return array(code, data[first:end])


def test_adagrad_uses_the_mean_gradient_over_the_shows_of_an_id():
    """A save after each step waits for its push, so that the next pull is not stale."""
    settings = "model.type=linear", "train.freeze=wide.*", "train.batch_size=4"
    expected, g2sum = 0, 0
    for steps in 1, 2, 3:
        gradient = 1 / (1 + math.exp(-expected)) - 0.75
        expected -= 0.05 * gradient * math.sqrt(3 / (3 + g2sum))
        g2sum += gradient**2
        write("log.csv", "1,a\n1,a\n1,a\n0,a\n")
        config = write("job.conf", FIELDS)
        train("data.train=log.csv", *settings, f"train.epochs={steps}", config=config)
        assert weights()["wide_table.wide"] == pytest.approx([expected], rel=1e-5)


def test_weights_are_bounded():
    settings = "model.type=linear", "train.freeze=wide.*", "downpour.weight_bound=0.01"
    assert downpour("1,a\n" * 99, *settings)["wide_table.wide"] == pytest.approx([0.01])


@pytest.mark.parametrize(("log", "has_one"), [("1,a\n" * 9 + "0,a\n" * 9, 0), ("1,a\n" * 10, 1)])
def test_an_id_gets_an_embedding_once_its_score_reaches_the_threshold(log, has_one):
    embedding = downpour(log)["table.embedding"]
    assert any(embedding) == has_one and max(map(abs, embedding)) <= 1e-4


def test_scores_decay_daily_and_rare_or_stale_ids_are_deleted():
    """Four days of one step. `rare` ends below 0.8, and `gone` is unseen for too long."""
    log = "1,gone\n" * 3 + "1,rare\n" + "1,kept\n" * 12
    daily = "train.batch_size=4", "downpour.day=1", "model.type=linear"
    for settings, ids in [
        (["downpour.show_click_decay_rate=0.98"], 3),
        (["downpour.show_click_decay_rate=0.9"], 2),
        (["downpour.show_click_decay_rate=0.9", "downpour.delete_after_unseen_days=2"], 1),
    ]:
        downpour(log, *daily, *settings)
        assert summary()["ids"] == ids


@pytest.mark.parametrize("servers", slow_cases([3, 1], ["3"]))
def test_the_statistics_of_each_id_come_through_a_reshard(servers):
    """Each epoch is one step. Id N has N shows in it, of which one is a click."""
    write("log.csv", "".join(f"1,{n}\n" + f"0,{n}\n" * (n - 1) for n in range(1, 13)))
    settings = "data.train=log.csv", "data.header=false", "train.batch_size=99", "model.type=linear"
    config = write("job.conf", FIELDS)

    def statistics(output, second_servers):
        train(*settings, "dist.servers=2", config=config, output=output)
        again = "train.epochs=2", f"dist.servers={second_servers}"
        assert "resuming" in train(*settings, *again, config=config, output=output).stderr
        folder = Path(output, "checkpoints/step_2")
        keys, rows = [], []
        for shard in range(second_servers):
            keys += raw_values(folder / f"shard_{shard}.model.safetensors", "wide_table.keys", "q")
            state = folder / f"shard_{shard}.optimizer.safetensors"
            rows += raw_values(state, "wide_table.downpour", "f")
        return {key: rows[7 * i : 7 * i + 7] for i, key in enumerate(keys)}

    resharded = statistics("out", servers)
    assert sorted(row[:2] for row in resharded.values()) == [[2 * n, 2] for n in range(1, 13)]
    assert resharded == statistics("same", 2)


def test_only_ids_with_a_score_are_published():
    downpour("1,a\n1,a\n1,b\n0,c\n", "model.type=linear", "publish.every=1h")
    newest = max(Path("out/published").glob("*_*"), key=lambda path: int(path.name.split("_")[1]))
    assert summary()["ids"] == 3
    assert len(read_tensors(newest / "model.safetensors")["wide_table.keys"]) == 1
