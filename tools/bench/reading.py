"""One thread's decoding of each format, beside pyarrow and Vowpal Wabbit."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tools.bench.harness import (
    BUILD,
    WORK,
    alternate,
    compare,
    of_bandwidth,
    run,
    synthetic_log,
)

ROWS = 500_000
VOWPAL_WABBIT = sys.executable, "-m", "vowpalwabbit", "--quiet"
FIELDS = {
    "vw": "[fields]\nclick = label\nI1..I13 = number\nc = categories\n",
    "libsvm": "[fields]\nclick = label\nfeatures = categories\n",
}


def ours(format: str, path: Path) -> float:
    config = Path("conf/ctr.conf")
    if format in FIELDS:
        (config := WORK / "fields.conf").write_text(FIELDS[format])
    return float(run(BUILD / "bench/decode", path, config).stdout)


def pyarrow_reads(separator: str | None, path: Path) -> float:
    """From memory, on one thread. A file without a separator is JSON Lines."""
    from pyarrow import BufferReader, csv, json

    content = path.read_bytes()
    start = time.perf_counter()
    if separator:
        reading = csv.ReadOptions(use_threads=False, autogenerate_column_names=True)
        csv.read_csv(BufferReader(content), reading, csv.ParseOptions(delimiter=separator))
    else:
        json.read_json(BufferReader(content), json.ReadOptions(use_threads=False))
    return len(content) / 1e6 / (time.perf_counter() - start)


def vowpal_wabbit_reads(path: Path) -> float:
    """Vowpal Wabbit only parses, and its start is not timed. It needs a `|` after the label."""
    if path.suffix != ".vw":
        barred = (line.replace(b" ", b" | ", 1) for line in path.read_bytes().splitlines(True))
        (path := WORK / "barred").write_bytes(b"".join(barred).replace(b"click:", b""))
    seconds = [run(*VOWPAL_WABBIT, "--noop", "-d", file).seconds for file in (path, "/dev/null")]
    return path.stat().st_size / 1e6 / (seconds[0] - seconds[1])


def formats() -> None:
    peers: dict[str, Callable[[Path], float]] = {
        "tsv": partial(pyarrow_reads, "\t"),
        "csv": partial(pyarrow_reads, ","),
        "multislot": partial(pyarrow_reads, " "),
        "jsonl": partial(pyarrow_reads, None),
        **dict.fromkeys(["vw", "libsvm", "libffm", "slot"], vowpal_wabbit_reads),
    }
    for format, peer in peers.items():
        path = synthetic_log(format, ROWS)
        speeds = alternate(partial(ours, format, path), partial(peer, path))
        name = "Vowpal Wabbit" if peer is vowpal_wabbit_reads else "pyarrow"
        compare(
            format, speeds[0], name, speeds[1], "MB/s", of_bandwidth(speeds[0] * 1e6, threads=1)
        )
