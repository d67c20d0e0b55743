"""PaddleNLP's model_state.pdparams, which is a pickle, as Python and NumPy write it.
tests/paddlenlp compares with PaddleNLP itself."""

import json
import pickle
import shutil
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from paddle_names import name_in_paddlenlp
from program import write
from safetensors.numpy import load_file
from texts import train_text

FROZEN = "model.init=start", "train.learning_rate=0", "train.max_steps=1"


class Named:
    """A tensor as paddle.save writes it outside a state dictionary."""

    def __init__(self, array):
        self.array = array

    def __reduce__(self):
        return tuple, (("param_0", self.array),)


@pytest.fixture
def state():
    """A trained model's weights under PaddleNLP's names. Its other files are in start/."""
    train_text("ernie_doc", "train.max_steps=2", output="first")
    Path("start").mkdir()
    for name in "config.json", "vocab.txt":
        shutil.copy(f"first/model/{name}", "start")
    return {
        name_in_paddlenlp(name): np.ascontiguousarray(array if "embeddings" in name else array.T)
        for name, array in load_file("first/model/model.safetensors").items()
    }


def save(state, protocol=4):
    state = state | {"StructuredToParameterName@@": dict.fromkeys(state, "param_0")}
    return write("start/model_state.pdparams", pickle.dumps(OrderedDict(state), protocol))


def test_each_protocol_gives_the_same_weights(state):
    expected = load_file("first/model/model.safetensors")
    for protocol, wrap in (2, np.asarray), (3, Named), (4, np.asarray):
        save({name: wrap(array) for name, array in state.items()}, protocol)
        train_text("ernie_doc", *FROZEN, "--fresh")
        found = load_file("out/model/model.safetensors")
        assert all((found[name] == array).all() for name, array in expected.items()), protocol


def test_what_cannot_be_read_is_named(state):
    def refusal(status=1):
        return train_text("ernie_doc", *FROZEN, status=status).stderr

    name = "ernie_doc.encoder.layers.1.ffn.linear1.weight"
    array = state[name]
    for wrong in array.astype("f8"), array.astype(">f4"), array.T.copy(), np.asfortranarray(array):
        save(state | {name: wrong})
        assert f"{name} is not float32, or has another shape" in refusal()
    save({other: value for other, value in state.items() if other != name})
    assert f"has no tensor {name}" in refusal()
    whole = save(state).read_bytes()
    write("start/model_state.pdparams", whole[: len(whole) // 2])
    assert "model_state.pdparams: the pickle is cut short or damaged at byte" in refusal()
    write("start/model_state.pdparams", pickle.dumps([1.5]))
    assert "not a pickled dictionary of NumPy arrays" in refusal()

    save(state)
    settings = json.loads(Path("start/config.json").read_text())
    cases = ("normalize_before", True, 2), ("cls_token_idx", 0, 2), ("relu_dropout", 0.1, 0)
    for key, value, status in cases:
        write("start/config.json", json.dumps(settings | {key: value}))
        assert key in refusal(status)
