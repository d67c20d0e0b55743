"""Jobs with challengers, and the same models as jobs of their own."""

import json
from pathlib import Path

from program import checkpoints, summary

from tools.gpu.agreement import read_tensors


def as_challengers(models):
    """The command line's settings for a dict from each name to its own settings."""
    return [
        f"challenger.{name}.{setting}"
        for name, settings in models.items()
        for setting in settings or ["enabled=true"]
    ]


def folder_of(name=None, output="out"):
    """The champion's or a challenger's folder in the newest checkpoint."""
    folder = Path(output, f"checkpoints/step_{checkpoints(output)[-1]}")
    return folder / "challengers" / name if name else folder


def state_of(name=None, output="out"):
    return json.loads((folder_of(name, output) / "state.json").read_text())


def bits(name=None, output="out"):
    """A model's weights and running metrics."""
    folder = folder_of(name, output)
    state = read_tensors(folder / "optimizer.safetensors")
    metrics = {key: value for key, value in state.items() if key.startswith("tally")}
    return read_tensors(folder / "model.safetensors"), metrics


def results(name, output="out"):
    return summary(output)["challengers"][name]
