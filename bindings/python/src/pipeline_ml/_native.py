"""The C library, as the headers in native/ declare it. ctypes releases the GIL for a call."""

import ctypes
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int, c_int64, c_size_t, c_void_p
from enum import IntEnum
from pathlib import Path

ERROR_USAGE = 2


class State(IntEnum):
    BUSY = 0
    DONE = 1
    FAILED = 2
    OUT_OF_MEMORY = 3
    BROKEN = 4


class Error(ctypes.Structure):
    _fields_ = (("kind", c_int), ("message", c_char * 2048), ("hint", c_char * 512))


class RequestInput(ctypes.Structure):
    _fields_ = (("key", c_char_p), ("name", c_char_p), ("stream", c_void_p))


class Request(ctypes.Structure):
    _fields_ = (
        ("path", c_char_p),
        ("text", c_char_p),
        ("settings", POINTER(c_char_p)),
        ("overrides", POINTER(c_char_p)),
        ("from_checkpoint", c_char_p),
        ("fresh", c_bool),
        ("may_continue", c_bool),
        ("inputs", POINTER(RequestInput)),
        ("input_count", c_size_t),
        ("answer", c_void_p),
        ("answer_size", c_size_t),
    )


class PythonApi(ctypes.Structure):
    _fields_ = (
        ("as_utf8", c_void_p),
        ("as_double", c_void_p),
        ("string_type", c_void_p),
        ("float_type", c_void_p),
        ("type_offset", c_size_t),
        ("missing", c_void_p * 3),
    )


def text_list(texts: list[bytes]) -> "ctypes.Array[c_char_p]":
    return (c_char_p * (len(texts) + 1))(*texts, None)


def _open_library() -> ctypes.CDLL:
    folder = Path(__file__).parent
    try:
        return ctypes.CDLL(str(folder / "libpipeline_ml.so"), use_errno=True)
    except OSError as error:
        packages = " ".join((folder / "system-packages.txt").read_text().split())
        raise ImportError(
            f"pipeline_ml cannot load its library: {error}\n"
            "It needs the system libraries that it was built with. On Debian or Ubuntu, run:\n"
            f"  sudo apt-get install {packages}"
        ) from None


library = _open_library()
for _name, _result, _arguments in (
    ("runner_open", c_void_p, [c_char_p]),
    ("runner_close", None, [c_void_p]),
    ("runner_start", None, [c_void_p, c_void_p, POINTER(Request)]),
    ("runner_stop", None, [c_void_p]),
    ("runner_accept", None, [c_void_p]),
    ("runner_wait", c_int, [c_void_p, c_int]),
    ("runner_take_log", c_void_p, [c_void_p, POINTER(c_size_t)]),
    ("runner_error", POINTER(Error), [c_void_p]),
    ("request_free_answer", None, [POINTER(Request)]),
    ("calls_shut_down", None, []),
):
    getattr(library, _name).restype = _result
    getattr(library, _name).argtypes = _arguments

# These two keep the GIL.
strings_copy = ctypes.PYFUNCTYPE(
    c_int64, POINTER(PythonApi), c_void_p, c_size_t, c_void_p, c_void_p, c_void_p, c_int64
)(("strings_copy", library))

# A prototype of its own leaves ctypes.pythonapi as other packages have set it up.
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
