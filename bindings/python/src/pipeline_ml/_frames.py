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


def _as_texts(values: Any) -> Any:
    """The cells that `to_csv` would write."""
    import pyarrow

    cells = [
        None if is_missing else str(value).encode(errors="surrogatepass")
        for value, is_missing in zip(values, values.isna(), strict=True)
    ]
    return pyarrow.array(cells, pyarrow.large_binary())


def _convert_column(values: Any) -> Any:
    import pandas
    import pyarrow

    if isinstance(values.dtype, pandas.SparseDtype):
        values = values.sparse.to_dense()
    if isinstance(values.dtype, pandas.CategoricalDtype):
        codes = values.array.codes
        entries = _convert_column(values.dtype.categories.to_series())
        if isinstance(entries, pyarrow.ChunkedArray):
            entries = entries.combine_chunks()
        return pyarrow.DictionaryArray.from_arrays(pyarrow.array(codes, mask=codes < 0), entries)
    if isinstance(values.dtype, pandas.PeriodDtype | pandas.IntervalDtype):
        return _as_texts(values)
    try:
        return pyarrow.array(values, from_pandas=True)
    except (TypeError, ValueError, OverflowError, NotImplementedError):
        return _as_texts(values)  # such as a column of both numbers and strings


def _column_name(label: object) -> str:
    if isinstance(label, tuple):
        return ".".join(str(level) for level in label if level != "")
    return str(label)


def _convert_pandas(frame: Any) -> Any:
    """pandas' own export drops a named RangeIndex, and fails on any column of mixed types."""
    try:
        import pyarrow
    except ImportError:
        raise ImportError("a pandas frame needs pyarrow. Run: pip install pyarrow") from None

    columns = [(_column_name(label), values) for label, values in frame.items()]
    taken = {name for name, _ in columns}
    for level, label in enumerate(frame.index.names):
        if label is not None and _column_name(label) not in taken:
            columns.append((_column_name(label), frame.index.get_level_values(level).to_series()))
    arrays = [_convert_column(values) for _, values in columns]
    return pyarrow.Table.from_arrays(arrays, [name for name, _ in columns])


def _export(frame: Any, label: str) -> object:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(frame, pandas.DataFrame):
        frame = _convert_pandas(frame)
    if not hasattr(frame, "__arrow_c_stream__"):
        raise TypeError(
            f"{label} is of type {type(frame).__name__}. It must be a pandas or Polars DataFrame, "
            "an Arrow table, another object with __arrow_c_stream__, or an input's name"
        )
    return frame.__arrow_c_stream__()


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
