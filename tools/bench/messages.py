"""Reading Avro, Protobuf and TFRecord, beside the same rows as JSON Lines.

The time is the CPU time of a whole `inspect -n 0`: reading the file, finding its records,
checksums, decoding, hashing and batching."""

import json
from functools import partial
from pathlib import Path

from tools.bench.harness import BUILD, PIPELINE, alternate, cached, compare, run, synthetic_log

ROWS = 1_000_000


def encoded(format: str) -> Path:
    encode = f"{BUILD}/bench/encode {format} <{synthetic_log('tsv', ROWS)}"
    return cached(f"{ROWS}.{format}", lambda path: f"{encode} >{path}")


def inspect(path: Path, *settings: str) -> tuple[float, object]:
    """The rows a second, and the counts of their values."""
    done = run(PIPELINE, "inspect", "-c", "conf/ctr.conf", "-n", 0, f"data.train={path}", *settings)
    counts = json.loads(done.stdout)
    return counts["examples"] / done.cpu_seconds, counts["values"]


def rows_per_second(expected: object, path: Path, *settings: str) -> float:
    rate, values = inspect(path, *settings)
    if values != expected:
        raise RuntimeError(f"{path} gives other values than its TSV")
    return rate


def decoding() -> None:
    measure = partial(rows_per_second, inspect(synthetic_log("tsv", ROWS))[1])
    schema = f"data.schema={encoded('descriptors')}::Row"
    lines, *rates = alternate(
        partial(measure, synthetic_log("jsonl", ROWS)),
        partial(measure, encoded("avro")),
        partial(measure, encoded("protobuf"), schema),
        partial(measure, encoded("tfrecord")),
    )
    for name, rate in zip(["Avro", "Protobuf", "TFRecord"], rates, strict=True):
        compare(name, rate, "JSON Lines", lines, "rows/CPU s")
