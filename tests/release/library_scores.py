"""Usage: library_scores.py LIBRARY MODEL ROWS. Prints what libpipeline makes of the rows, as JSON.
It is a process of its own, so that two builds of the library are never loaded together."""

import ctypes
import json
import sys
from pathlib import Path


def main(library_path, model_path, rows_path):
    library = ctypes.CDLL(library_path)
    library.pipeline_model_open.restype = library.pipeline_scorer_open.restype = ctypes.c_void_p
    library.pipeline_score.restype = ctypes.c_ssize_t
    library.pipeline_scorer_labels.restype = ctypes.c_size_t
    library.pipeline_error.restype = ctypes.c_char_p

    def check(succeeded):
        if not succeeded:
            sys.exit(library.pipeline_error().decode())

    model = ctypes.c_void_p(library.pipeline_model_open(model_path.encode()))
    check(model)
    check(library.pipeline_model_refresh(model) >= 0)
    scorer = ctypes.c_void_p(library.pipeline_scorer_open(model))
    check(scorer)
    rows = Path(rows_path).read_bytes()
    scores, version = ctypes.POINTER(ctypes.c_float)(), ctypes.c_uint64()
    count = library.pipeline_score(
        scorer, rows, ctypes.c_size_t(len(rows)), ctypes.byref(scores), ctypes.byref(version)
    )
    check(count >= 0)
    labels = library.pipeline_scorer_labels(scorer)
    result = {"labels": labels, "version": version.value, "scores": scores[: count * labels]}
    print(json.dumps(result))
    library.pipeline_scorer_close(scorer)
    library.pipeline_model_close(model)


if __name__ == "__main__":
    main(*sys.argv[1:])
