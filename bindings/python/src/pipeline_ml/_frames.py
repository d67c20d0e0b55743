"""Hands frames to the C library, through Arrow's C stream interface."""

import os
import sys
from collections.abc import Sequence
from typing import Any, Protocol

from ._native import Request, RequestInput, capsule_pointer
from ._settings import encode


class ArrowStream(Protocol):
    """A pandas or Polars DataFrame, an Arrow table, or anything else that exports like them."""

    def __arrow_c_stream__(self, requested_schema: Any = ..., /) -> object: ...


Data = ArrowStream | str | os.PathLike[str] | Sequence[ArrowStream | str | os.PathLike[str]]
"""A frame, an input's name as a config would give it, or a list of those."""


def _export(frame: Any, label: str) -> object:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):
        from ._pandas import to_arrow

        frame = to_arrow(frame)
    is_series = pandas and isinstance(frame, pandas.Series)
    if is_series or not hasattr(frame, "__arrow_c_stream__"):
        raise TypeError(
            f"{label} is of type {type(frame).__name__}. It must be a pandas or Polars DataFrame, "
            "an Arrow table, another object with __arrow_c_stream__, or an input's name"
        )
    return frame.__arrow_c_stream__(None)  # early versions of Polars have no default


class Inputs:
    """The inputs of one request. It must outlive the call, since it owns the streams."""

    def __init__(self) -> None:
        self._inputs: list[RequestInput] = []
        self._capsules: list[object] = []

    def add(self, data: Data, label: str, key: str = "") -> bool:
        """`label` names the argument in messages. Returns whether it has a frame."""
        items = data if isinstance(data, list | tuple) else [data]
        if not items:
            raise ValueError(f"{label} is an empty list")
        frames = len(self._capsules)
        for index, item in enumerate(items):
            if isinstance(item, str | os.PathLike):
                self._inputs.append(RequestInput(key.encode(), encode(item), None))
                continue
            name = f"{label}[{index}]" if items is data else label
            self._capsules.append(_export(item, name))
            stream = capsule_pointer(self._capsules[-1], b"arrow_array_stream")
            self._inputs.append(RequestInput(key.encode(), name.encode(), stream))
        return len(self._capsules) > frames

    def attach(self, request: Request) -> None:
        request.inputs = (RequestInput * len(self._inputs))(*self._inputs)
        request.input_count = len(self._inputs)
