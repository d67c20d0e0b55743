"""`din`, `mmoe`, targets and quantiles against PyTorch in float64, on the CPU and the emulator."""

import json
from bisect import bisect_right
from pathlib import Path

import numpy
import pytest
import torch
from emulation import ON_CUDA
from keys import bucket_key, category_key, draw, seed_of
from program import run, summary, write
from safetensors.torch import load_file, save_file
from test_pytorch import ONE_STEP, Model, assert_small, change_errors
from torch.nn import functional
from watch_log import records, table, watch_job

ROWS, BATCH = records(640), records(640)[:32]
PREFIXES = {"click": "", "like": "label.1.", "watched": "label.2."}


def encodings():
    saved = json.loads(Path("start/model/model.json").read_text())["encodings"]
    return {entry["name"]: entry for entry in saved.values()}


def number_ids(name, text):
    """Each key of a number, with its value."""
    x = float(numpy.float32(text or "nan"))
    ids = [(bucket_key(name, x), 1)]
    if not text:
        return ids
    knots, frequent = (numpy.float32(encodings()[name][k]).tolist() for k in ("knots", "frequent"))
    seed, at = draw(seed_of(name), 0), min(bisect_right(knots, x), len(knots) - 1)
    fraction = (x - knots[at - 1]) / (knots[at] - knots[at - 1])
    ids += [(draw(seed, 2047 + at), 1 - fraction), (draw(seed, 2048 + at), fraction)]
    if x in frequent:
        ids.append((draw(seed, 4096 + frequent.index(x)), 1))
    return [(key, value) for key, value in ids if value]


def vectors(model, kind, keys):
    return model.weights[f"table.{kind}"][[model.rows["table"][key] for key in keys]]


def pooled(model, kind, row):
    """A vector for each field but the sequence."""
    bags = [[(category_key(name, row[name]), 1)] for name in ("item", "user")]
    bags += [number_ids(name, row[name]) for name in ("age", "price")]
    return [sum(value * vectors(model, kind, [key])[0] for key, value in bag) for bag in bags]


def standardised(row):
    def logarithms(rows):
        cells = [[float(each[name] or "nan") for name in ("age", "price")] for each in rows]
        return torch.tensor(cells).double().log1p()

    past = logarithms(ROWS + BATCH)
    mean = past.nanmean(0)
    return (
        (logarithms([row])[0] - mean) / (((past - mean) ** 2).nanmean(0) + 1e-6).sqrt()
    ).nan_to_num()


def tower(model, prefix, x):
    for i in range(2):
        if f"{prefix}deep.{i}.weight" in model.weights:
            x = model.layer(f"{prefix}deep.{i}", x).relu()
    return model.layer(f"{prefix}head", x)[0]


def joined(model, row, interest):
    item, user, age, price = pooled(model, "embedding", row)
    return torch.cat([item, user, interest, age, price, standardised(row)])


def mean_pooling(model, prefix, row, history):
    return tower(model, prefix, joined(model, row, history.sum(0) / max(len(history), 1)))


def din(model, prefix, row, history):
    query = pooled(model, "embedding", row)[0].expand_as(history)
    hidden = model.layer(
        f"{prefix}attention.seen.0", torch.cat([history, query, history * query], 1)
    )
    scores = model.layer(f"{prefix}attention.seen.1", hidden.relu())
    return tower(model, prefix, joined(model, row, (scores.softmax(0) * history).sum(0)))


def mmoe(model, prefix, row, history):
    x = joined(model, row, history.sum(0))
    gate = model.layer(f"{prefix}gate", x).softmax(0)
    return tower(model, prefix, gate @ model.layer("experts", x).relu().view(len(gate), -1))


def losses(model, network):
    """Each label's loss for each example that has it."""
    result, scale = {name: [] for name in PREFIXES}, encodings()["watched"]
    for row in BATCH:
        keys = [category_key("item", item) for item in row["seen"].split("|") if item]
        history, wide = vectors(model, "embedding", keys), sum(pooled(model, "wide", row))
        for index, (name, prefix) in enumerate(PREFIXES.items()):
            if not row[name]:
                continue
            output = wide[index] + network(model, prefix, row, history)
            label = torch.tensor(float(row[name])).double()
            if name == "watched":
                loss = functional.mse_loss(output, (label - scale["mean"]) / scale["deviation"]) / 2
            else:
                loss = functional.binary_cross_entropy_with_logits(output, label)
            result[name].append(loss)
    return {name: torch.stack(each) for name, each in result.items()}


def enlarge_embeddings():
    """With small ones, the attention's gradients would vanish in the rounding of its weights."""
    path = Path("start/model/model.safetensors")
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    tensors["table.embedding"].normal_(generator=torch.Generator().manual_seed(1))
    path.unlink()
    save_file(tensors, path)
    Path("start/model/checksums.json").unlink()


def compare(network, *settings, device=()):
    """Takes one step of SGD at a rate of 1, and returns each gradient's relative error."""
    write("log.csv", table(640))
    settings = ["model.quantiles=8", "model.hidden=24,16", *settings]
    run(*watch_job(*settings, output="start"))
    enlarge_embeddings()
    run(*watch_job(*settings, *device, *ONE_STEP))
    start = Model("start")
    each = losses(start, network)
    sum(loss.sum() for loss in each.values()).backward()
    changes = {name: -weight.grad for name, weight in start.weights.items()}
    return each, change_errors(start, Model("out"), changes)


NETWORKS = {
    "mean pooling": (mean_pooling, "model.mean_pooled=seen"),
    "din": (din, "model.type=din"),
    "mmoe": (mmoe, "model.type=mmoe"),
}


@pytest.mark.parametrize("device", [[], ON_CUDA], ids=["cpu", "emulator"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_has_pytorchs_loss_and_gradients(name, device):
    each, errors = compare(*NETWORKS[name], device=device)
    assert_small(errors)
    each["watched"] = each["watched"] * 2 * encodings()["watched"]["deviation"] ** 2
    for label, loss in each.items():
        found = summary()["train"]["labels"][label]["loss"]
        assert found == pytest.approx(loss.mean().item(), rel=1e-5)
    targets = numpy.array([float(row["watched"]) for row in ROWS if row["watched"]])
    assert encodings()["watched"]["deviation"] == pytest.approx(targets.std(), rel=1e-6)


def test_the_comparison_notices_a_query_that_gets_no_gradient():
    def faulty(model, prefix, row, history):
        hidden = model.layer
        model.layer = lambda name, x: hidden(name, x.detach() if name.endswith("seen.0") else x)
        try:
            return din(model, prefix, row, history)
        finally:
            del model.layer

    _, errors = compare(faulty, "model.type=din")
    assert errors["table.embedding"] > 1e-3 > errors["head.weight"]
