"""Trains and scores `pipeline` models on pandas, Polars and Arrow data."""

from ._errors import PipelineError, UsageError
from ._frames import ArrowStream, Data
from ._model import Model, load
from ._runner import Log, accept_change
from ._settings import Config, Overrides
from ._training import train

__all__ = [
    "ArrowStream",
    "Config",
    "Data",
    "Log",
    "Model",
    "Overrides",
    "PipelineError",
    "UsageError",
    "accept_change",
    "load",
    "train",
]
