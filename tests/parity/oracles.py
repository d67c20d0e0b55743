"""Helpers for comparing the text models with PyTorch."""

from itertools import groupby
from pathlib import Path

import torch
from program import checkpoints
from safetensors.torch import load_file

PLAIN = ["model.dropout=0", "train.shuffle=false", "train.warmup=0", "train.schedule=constant"]


def saved(output="out", name="model"):
    return load_file(Path(output, f"checkpoints/step_{checkpoints(output)[-1]}/{name}.safetensors"))


def last_gradients(output="out"):
    """With train.beta1 = 0, Adam's first moment is the last step's gradient."""
    state = saved(output, "optimizer")
    return {name.removesuffix(".adam"): state[name][0] for name in state if name.endswith(".adam")}


def by_step(windows):
    return [list(group) for _, group in groupby(windows, lambda window: window["step"])]


def padded(rows, filler=0):
    longest = max(map(len, rows))
    ids = torch.tensor([row + [filler] * (longest - len(row)) for row in rows])
    return ids, torch.tensor([[i < len(row) for i in range(longest)] for row in rows])


def assert_match(found, expected, tolerance=1e-3):
    """Compares by relative norm. A tensor that is nearly zero is measured against the largest."""
    largest = max(float(tensor.norm()) for tensor in expected.values())
    for name, tensor in expected.items():
        error = float((found[name].flatten() - tensor.flatten()).norm())
        assert error <= tolerance * max(float(tensor.norm()), 1e-3 * largest), name
