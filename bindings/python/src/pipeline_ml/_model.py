"""`pipeline predict` and `pipeline eval`, on a model that stays loaded."""

import json
import os
import threading
import weakref
from typing import Any, cast

import numpy

from ._frames import Data, Inputs
from ._native import Request
from ._runner import Log, Runner, log_to_stderr
from ._settings import Overrides, encode, override_list, request_with


def _with_absolute_member(override: str) -> str:
    """Makes the folder of an ensemble's member independent of the working directory."""
    key, _, folder = override.partition("=")
    if key != "answer.ensemble" or not folder:
        return override
    return f"{key}={os.path.abspath(folder)}"


class Model:
    """A model that `load` has loaded. Threads may share it: their calls take turns.

    A copy that is pickled, or is used in a forked process, loads the model again from its path.
    """

    __module__ = "pipeline_ml"

    task: str
    """Such as `ctr` or `classify`."""
    labels: tuple[str, ...]
    """The fields that a click model predicts, in the order of its columns. Empty for texts."""

    def __init__(self, path: str, overrides: list[str], log: Log | None) -> None:
        self._path, self._overrides, self._log = path, overrides, log
        self._is_closed = False
        self._load()

    def predict(self, frame: Data) -> Any:
        """Returns a prediction for each example, in order. Labels in the frame are optional.

        A click model gives a NumPy array of float32, with a column for each label if it has
        several. A translator gives a list of strings. Other text models give a list of the dicts
        that `pipeline predict` prints. A bad record that `data.max_bad` tolerates gives NaN, an
        empty string or None.
        """
        answer = self._score("predict", frame)
        if self.labels:
            scores = numpy.frombuffer(answer, numpy.float32)
            return scores if len(self.labels) == 1 else scores.reshape(-1, len(self.labels))
        lines = answer.decode(errors="replace").split("\n")[:-1]
        return [json.loads(line) for line in lines] if self._is_json else lines

    def evaluate(self, frame: Data) -> dict[str, Any]:
        """Returns the metrics on labelled data, as `pipeline eval` prints them."""
        metrics: dict[str, Any] = json.loads(self._score("evaluate", frame))
        return metrics

    def close(self) -> None:
        """Frees the model's memory and threads now, and not when it is garbage collected."""
        self._is_closed = True
        if self._runner.is_open:
            with self._lock:
                self._close_runner()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type["Model"], tuple[str, list[str], Log | None]]:
        return Model, (self._path, self._overrides, self._log and log_to_stderr)

    def __repr__(self) -> str:
        return f"<pipeline_ml.Model: {self.task}, from {self._path!r}>"

    def _load(self) -> None:
        request = request_with(self._overrides)
        request.path = encode(self._path)
        runner = Runner(self._log)
        try:
            description = json.loads(runner.call("load", request))
        except BaseException:
            runner.close()
            raise
        self._lock, self._runner = threading.Lock(), runner
        self._close_runner = cast(Any, weakref.finalize(self, runner.close))
        self._close_runner.atexit = False  # a daemon thread may still be scoring
        self.task = description["task"]
        self.labels = tuple(description["labels"])
        self._is_json = description["is_json"]
        if os.path.exists(self._path):
            self._path = os.path.abspath(self._path)
        self._overrides = [_with_absolute_member(override) for override in self._overrides]

    def _score(self, function: str, frame: Data) -> bytearray:
        inputs, request = Inputs(), Request()
        inputs.add(frame, "frame")
        inputs.attach(request)
        if not self._runner.is_open and not self._is_closed:
            self._load()
        with self._lock:
            if self._is_closed:
                raise ValueError("the model is closed")
            return self._runner.call(function, request, inputs)


def load(
    model: str | os.PathLike[str],
    overrides: Overrides | None = None,
    *,
    log: Log | None = log_to_stderr,
) -> Model:
    """Loads a model for scoring.

    Args:
        model: A job's output folder, its `model/`, a checkpoint, a Hugging Face folder, or
            `hf:OWNER/NAME`.
        overrides: Settings that replace the model's, such as `{"job.threads": 1}`.
        log: Takes each line of the log, of later calls too. `None` discards the log.
    """
    return Model(os.fspath(model), override_list(overrides), log)
