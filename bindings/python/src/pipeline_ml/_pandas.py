"""Converts a pandas frame to an Arrow table.

pandas' own export drops a named RangeIndex, and fails on any column of mixed types.
"""

import ctypes
from typing import Any

import numpy
import pandas

from ._native import PythonApi, strings_copy

try:
    import pyarrow
except ImportError:
    raise ImportError("a pandas frame needs pyarrow. Run: pip install pyarrow") from None

# The GIL is held while one block is copied.
BLOCK_ROWS = 1 << 15

API = PythonApi(
    as_utf8=ctypes.cast(ctypes.pythonapi.PyUnicode_AsUTF8AndSize, ctypes.c_void_p),
    as_double=ctypes.cast(ctypes.pythonapi.PyFloat_AsDouble, ctypes.c_void_p),
    string_type=id(str),
    float_type=id(float),
    type_offset=object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p),
    missing=(id(None), id(pandas.NA), id(pandas.NaT)),
)


def _copy_strings(objects: Any) -> Any:
    """None unless each object is a string or is missing."""
    chunks, capacity = [], 16 * min(len(objects), BLOCK_ROWS)
    for first in range(0, len(objects), BLOCK_ROWS):
        block = numpy.ascontiguousarray(objects[first : first + BLOCK_ROWS])
        while True:
            validity = numpy.zeros((len(block) + 7) // 8, numpy.uint8)
            offsets = numpy.empty(len(block) + 1, numpy.int64)
            texts = numpy.empty(capacity, numpy.uint8)
            addresses = (array.ctypes.data for array in (validity, offsets, texts))
            size = strings_copy(API, block.ctypes.data, len(block), *addresses, capacity)
            if size < 0:
                return None
            capacity = size + size // 8
            if size <= len(texts):
                break
        buffers = [pyarrow.py_buffer(array) for array in (validity, offsets, texts)]
        chunks.append(pyarrow.Array.from_buffers(pyarrow.large_string(), len(block), buffers))
    return pyarrow.chunked_array(chunks, pyarrow.large_string())


def _as_texts(values: Any) -> Any:
    """The cells that `to_csv` would write."""
    cells = [
        None if is_missing else str(value).encode(errors="surrogatepass")
        for value, is_missing in zip(values, values.isna(), strict=True)
    ]
    return pyarrow.array(cells, pyarrow.large_binary())


def _convert_categorical(values: Any) -> Any:
    codes = values.array.codes
    entries = _convert_column(values.dtype.categories.to_series())
    if isinstance(entries, pyarrow.ChunkedArray):
        entries = entries.combine_chunks()
    return pyarrow.DictionaryArray.from_arrays(pyarrow.array(codes, mask=codes < 0), entries)


def _holds_objects(dtype: Any) -> bool:
    if isinstance(dtype, pandas.StringDtype):
        return bool(dtype.storage == "python")
    return bool(pandas.api.types.is_object_dtype(dtype))


def _convert_column(values: Any) -> Any:
    if isinstance(values.dtype, pandas.SparseDtype):
        values = values.sparse.to_dense()
    if isinstance(values.dtype, pandas.CategoricalDtype):
        return _convert_categorical(values)
    if isinstance(values.dtype, pandas.PeriodDtype | pandas.IntervalDtype):
        return _as_texts(values)
    if values.dtype in (numpy.float32, numpy.float64):
        return pyarrow.array(values.to_numpy())  # NaN is read as missing, so it needs no null mask
    try:
        if _holds_objects(values.dtype):
            strings = _copy_strings(numpy.asarray(values.array, object))
            if strings is not None:
                return strings
        return pyarrow.array(values, from_pandas=True)
    except (TypeError, ValueError, OverflowError, NotImplementedError):
        return _as_texts(values)  # such as a column of both numbers and strings


def _column_name(label: object) -> str:
    if isinstance(label, tuple):
        return ".".join(str(level) for level in label if level != "")
    return str(label)


def to_arrow(frame: Any) -> Any:
    columns = [(_column_name(label), values) for label, values in frame.items()]
    taken = {name for name, _ in columns}
    for level, label in enumerate(frame.index.names):
        if label is not None and _column_name(label) not in taken:
            columns.append((_column_name(label), frame.index.get_level_values(level).to_series()))
    arrays = [_convert_column(values) for _, values in columns]
    return pyarrow.Table.from_arrays(arrays, [name for name, _ in columns])
