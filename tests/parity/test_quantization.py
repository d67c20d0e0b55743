"""The encoding of publish.precision against NumPy's, and what it costs on Criteo."""

import json
from pathlib import Path

import numpy as np
import pytest
from program import CTR, run, train, write
from publishing import link, links
from safetensors.numpy import load_file, save_file
from sklearn.metrics import roc_auc_score


def encode(weights, precision):
    """The rules of docs/formats.md. Returns the values, and the scales or None."""
    if precision == "fp16":
        return weights.astype(np.float16), None
    largest = np.abs(weights).max(axis=1)
    scales = (largest / np.float32(127)).astype(np.float16)
    is_short = scales.astype(np.float32) * 127 < largest
    scales = np.where(is_short, np.nextafter(scales, np.float16(np.inf)), scales)
    divisors = np.where(scales > 0, scales, 1).astype(np.float32)
    return np.rint(weights / divisors[:, None]).astype(np.int8), scales


def by_key(folder):
    tensors = load_file(Path(folder, "model.safetensors"))
    order = np.argsort(tensors["table.keys"])
    return {name: t[order] if name.startswith("table.") else t for name, t in tensors.items()}


def assert_encodes(found, exact, precision):
    expected = {**exact, "table.wide": exact["table.wide"].astype(np.float16)}
    expected["table.embedding"], scales = encode(exact["table.embedding"], precision)
    if scales is not None:
        expected["table.embedding_scale"] = scales
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].tobytes()) == (tensor.dtype, tensor.tobytes()), name


@pytest.mark.parametrize("every", ["1h", ""])
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_rows_of_every_magnitude_have_the_bits_that_numpy_gives(precision, every):
    """The job trains on one batch. Its other rows come from model.init, and stay as they are."""
    train("data.train=synth:2000", "model.embedding_dim=7", output="first")
    tensors = load_file("first/model/model.safetensors")
    chance, rows = np.random.default_rng(1), len(tensors["table.keys"])
    for name in "table.wide", "table.embedding":
        magnitudes = 2.0 ** chance.integers(-40, 16, (rows, 1)) * (chance.random((rows, 1)) > 0.01)
        tensors[name][:] = chance.uniform(-1, 1, tensors[name].shape) * magnitudes
    tensors["table.keys"] += 1
    write("start/model.json", Path("first/model/model.json").read_text())
    save_file(tensors, "start/model.safetensors")
    publishing = f"publish.precision={precision}", f"publish.every={every}"
    train("data.train=synth:32", "model.embedding_dim=7", "model.init=start", *publishing)
    found, exact = by_key(link(links()[0])), by_key("out/model")
    assert len(found["table.keys"]) > rows > 10000
    assert_encodes(found, exact, precision)


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def test_int8_makes_a_criteo_model_small_at_little_cost(data):
    test = data / "ctr/criteo_test.tsv.gz"
    inputs = f"data.train={data}/ctr/criteo_train.tsv.gz", "data.test="
    small = "model.embedding_dim=16", "publish.precision=int8"
    run("-c", CTR, "job.output=out", "job.device=cpu", *inputs, *small)
    assert_encodes(by_key(link(links()[0])), by_key("out/model"), "int8")
    assert size_of("out/model") / size_of("out/published") >= 2.5
    labels = np.loadtxt(test, usecols=0, delimiter="\t")
    exact, quantized = (
        roc_auc_score(labels, np.array(run("predict", model, test).stdout.split(), float))
        for model in ("out/model", "out/published")
    )
    assert exact > 0.7 and 0 < abs(exact - quantized) < 0.001
    reported = json.loads(run("eval", "out/published", test).stdout)["auc"]
    assert reported == pytest.approx(quantized, abs=1e-4)
