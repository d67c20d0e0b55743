"""The networks, their gradients and their optimisers against PyTorch, in float64."""

import gzip
import math
import re
from pathlib import Path

import pytest
import torch
from keys import bucket_key, category_key, cross_key
from program import CTR, NAMES, ROOT, run, summary, write
from safetensors.torch import load_file
from torch.nn import functional


class Model:
    """A saved model's tensors, with each table's rows in order of key."""

    def __init__(self, output):
        tensors = load_file(Path(output, "model/model.safetensors"))
        self.rows = {}
        for table in [name.removesuffix(".keys") for name in tensors if name.endswith(".keys")]:
            keys, order = tensors.pop(f"{table}.keys").sort()
            self.rows[table] = {key % 2**64: row for row, key in enumerate(keys.tolist())}
            tensors |= {name: tensors[name][order] for name in tensors if name.startswith(table)}
        self.moments = tensors.pop("numbers.moments")
        self.weights = {name: value.double().requires_grad_() for name, value in tensors.items()}
        for name in [name for name in tensors if re.match(r"cross.*(down|head).bias", name)]:
            assert not self.weights.pop(name).any()

    def pool(self, name, bags):
        rows = self.rows[name.split(".")[0]]
        indices = torch.tensor([rows[key] for bag in bags for key in bag], dtype=torch.long)
        offsets = torch.tensor([0, *map(len, bags)]).cumsum(0)[:-1]
        return functional.embedding_bag(
            indices, self.weights[name], offsets, mode="sum", sparse=True
        )

    def layer(self, name, x):
        return functional.linear(
            x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        )

    def tower(self, x):
        for name in sorted(
            name for name in self.weights if name.startswith("deep.") and "bias" in name
        ):
            x = self.layer(name.removesuffix(".bias"), x).relu()
        return x


def counts_of(rows):
    return torch.tensor([[float(cell or "nan") for cell in row[1:14]] for row in rows]).double()


def inputs_of(rows, seen):
    """Each field's keys, and the numbers. `seen` holds every row that has entered the numbers'
    running mean and variance, including `rows`."""
    x, past = (
        counts.sign() * counts.abs().log1p() + 0 * counts for counts in map(counts_of, (rows, seen))
    )
    mean = past.nanmean(0)
    numbers = ((x - mean) / (((past - mean) ** 2).nanmean(0) + 1e-6).sqrt()).clamp(-10, 10)
    fields = [
        [[category_key(NAMES[i], row[i])] if row[i] else [] for row in rows] for i in range(14, 40)
    ]
    fields += [
        [[bucket_key(NAMES[i], float(row[i] or "nan"))] for row in rows] for i in range(1, 14)
    ]
    return fields, numbers.nan_to_num()


def pairs_of(vectors):
    stacked = torch.stack(vectors, 1)
    return (stacked @ stacked.mT)[:, *torch.tril_indices(len(vectors), len(vectors), -1)]


def perceptron(model, vectors, numbers):
    return model.layer("head", model.tower(torch.cat([*vectors, numbers], 1)))


def fm(model, vectors, numbers):
    return pairs_of(vectors).sum(1, keepdim=True) + model.layer("wide", numbers)


def deepfm(model, vectors, numbers):
    return pairs_of(vectors).sum(1, keepdim=True) + perceptron(model, vectors, numbers)


def dcn2(model, vectors, numbers):
    x = first = torch.cat([*vectors, numbers], 1)
    for name in "cross.0", "cross.1":
        thin = model.layer(f"{name}.down", x) if f"{name}.down.weight" in model.weights else x
        x = first * model.layer(name, thin) + x
    return model.layer("cross.head", x) + perceptron(model, vectors, numbers)


def dlrm(model, vectors, numbers):
    vector = model.layer("bottom.1", model.layer("bottom.0", numbers).relu()).relu()
    return perceptron(model, [pairs_of([*vectors, vector])], vector)


def click_loss(model, rows, seen, network=perceptron):
    fields, numbers = inputs_of(rows, seen)
    crosses = [[cross_key(["C1", "C2"], a + b)] for a, b in zip(*fields[:2], strict=True)]
    table = "table" if "table" in model.rows else "deep_table"
    logits = network(model, [model.pool(f"{table}.embedding", bags) for bags in fields], numbers)
    logits = logits + model.pool("wide_table.wide", crosses)
    if table == "table":
        logits = logits + sum(model.pool("table.wide", bags) for bags in fields)
    labels = torch.tensor([float(row[0]) for row in rows]).double()
    return functional.binary_cross_entropy_with_logits(logits[:, 0], labels, reduction="sum")


def paddle_ctr(model, rows):
    deep = [[category_key("dnn_data", word) for word in row[0].split()] for row in rows]
    wide = [
        [category_key("lr_data", word.split(":")[0]) for word in row[1].split()] for row in rows
    ]
    both = [
        model.tower(model.pool("deep_table.embedding", deep)),
        model.pool("wide_table.wide", wide),
    ]
    labels = torch.tensor([int(row[2]) for row in rows])
    return functional.cross_entropy(model.layer("head", torch.cat(both, 1)), labels)


def change_errors(start, found, expected):
    """For each tensor, the relative error of its change from `start` to `found`."""
    assert set(found.weights) == set(expected)
    return {
        name: ((found.weights[name] - start.weights[name] - change).norm() / change.norm()).item()
        for name, change in expected.items()
    }


def assert_small(errors):
    for name, error in errors.items():
        assert error < 1e-3, name


def loss_and_gradient_errors(loss):
    """The run in `out` took one step of SGD at a rate of 1 from the weights in `start`."""
    start = Model("start")
    value = loss(start)
    value.backward()
    changes = {name: -weight.grad.to_dense() for name, weight in start.weights.items()}
    return value.item(), change_errors(start, Model("out"), changes)


ONE_STEP = [
    "job.output=out",
    "model.init=start/model",
    "train.optimizer=sgd",
    "train.learning_rate=1",
    "train.max_steps=1",
]


@pytest.fixture
def criteo(data):
    """Ten batches, and a job on them. `start` holds what a pass over them has learned."""
    lines = (
        gzip.decompress((data / "ctr/criteo_raw.tsv.gz").read_bytes()).decode().splitlines()[:2560]
    )
    write("log.tsv", "\n".join(lines))
    job = ["-c", CTR, "data.train=log.tsv", "data.test=", "model.cross=C1*C2"]
    run(*job, "job.output=start")
    return job, [line.split("\t") for line in lines]


NETWORKS = {
    "wide_deep": (perceptron, []),
    "fm": (fm, []),
    "deepfm": (deepfm, []),
    "dcn2": (dcn2, []),
    "dcn2 of low rank": (dcn2, ["model.cross_rank=16"]),
    "dlrm": (dlrm, []),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_has_pytorchs_loss_and_gradients(criteo, name):
    (job, rows), (network, settings) = criteo, NETWORKS[name]
    job += [f"model.type={name.split()[0]}", *settings]
    run(*job, "job.output=start", "--fresh")
    run(*job, *ONE_STEP)
    loss, errors = loss_and_gradient_errors(
        lambda model: click_loss(model, rows[:256], rows + rows[:256], network)
    )
    assert_small(errors)
    assert summary()["train"]["loss"] == pytest.approx(loss / 256, abs=1e-6)


def test_paddles_network_has_pytorchs_loss_and_gradients(data):
    path = data / "paddle/avazu/test.txt"
    command = f"data.pipe_command=awk -f '{ROOT}/conf/paddle/avazu_to_multislot.awk'"
    job = ["-c", ROOT / "conf/paddle/ctr.conf", command]
    run(*job, "job.output=start", "train.learning_rate=0.05", env={"AVAZU": str(path)})
    run(*job, *ONE_STEP, env={"AVAZU": str(path)})
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    loss, errors = loss_and_gradient_errors(lambda model: paddle_ctr(model, (rows * 2)[:128]))
    assert_small(errors)
    assert summary()["train"]["loss"] == pytest.approx(loss, abs=1e-6)


def test_the_comparison_notices_a_wrong_gradient(criteo):
    job, rows = criteo
    run(*job, *ONE_STEP)
    _, errors = loss_and_gradient_errors(
        lambda model: click_loss(model, rows[:255], rows + rows[:256])
    )
    assert errors["head.weight"] > 1e-3 and errors["table.embedding"] > 1e-3


OPTIMIZERS = {
    "sgd": (torch.optim.SGD, torch.optim.SGD, {}),
    "adagrad": (torch.optim.Adagrad, torch.optim.Adagrad, {"initial_accumulator_value": 1}),
    "adam": (torch.optim.SparseAdam, torch.optim.Adam, {}),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_ten_steps_follow_pytorchs_optimisers(criteo, name):
    job, rows = criteo
    run(
        *job,
        "job.output=out",
        "model.init=start/model",
        f"train.optimizer={name}",
        "train.learning_rate=0.001",
    )
    start, model, total = Model("start"), Model("start"), 0
    sparse, dense, options = OPTIMIZERS[name]
    optimizers = [
        kind(
            [weight for key, weight in model.weights.items() if ("table" in key) == is_sparse],
            lr=0.001,
            **options,
        )
        for kind, is_sparse in [(sparse, True), (dense, False)]
    ]
    for end in range(256, 2561, 256):
        loss = click_loss(model, rows[end - 256 : end], rows + rows[:end])
        loss.backward()
        total += loss.item()
        if name == "adam":  # SparseAdam adds its epsilon before the bias correction, and Adam after
            optimizers[0].param_groups[0]["eps"] = 1e-8 * math.sqrt(1 - 0.999 ** (end // 256))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert summary()["train"]["loss"] == pytest.approx(total / 2560, abs=1e-5)
    changes = {key: model.weights[key] - start.weights[key] for key in model.weights}
    assert_small(change_errors(start, Model("out"), changes))
