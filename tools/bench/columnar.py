"""The CPU time of `linear` from Parquet, beside pyarrow's reading plus training from recordio."""

import sys
from pathlib import Path

from tools.bench.harness import (
    BUILD,
    PIPELINE,
    REFERENCE_ROWS,
    WORK,
    alternate,
    reference_log,
    report,
    run,
    train,
)

TARGET = 1.3

# The log has no other columns, so pyarrow reads all of them, on one thread and a row group at a
# time. Python's start is not timed.
READ = """
import sys, time, pyarrow.parquet
names = [f"C{i}" for i in range(1, 27)] if sys.argv[2] == "dictionaries" else None
start = time.process_time()
file = pyarrow.parquet.ParquetFile(sys.argv[1], read_dictionary=names)
for group in range(file.num_row_groups):
    file.read_row_group(group, use_threads=False)
print(time.process_time() - start)
"""

WRITE = """
import sys, pyarrow, pyarrow.csv as csv, pyarrow.parquet
types = {"click": "int32"} | {f"I{i}": "int64" for i in range(1, 14)}
types |= {f"C{i}": "string" for i in range(1, 27)}
table = csv.read_csv(
    sys.argv[1],
    csv.ReadOptions(column_names=list(types)),
    csv.ParseOptions(delimiter="\\t"),
    csv.ConvertOptions(column_types=types, strings_can_be_null=True),
)
pyarrow.parquet.write_table(table, sys.argv[2], row_group_size=int(sys.argv[3]))
"""


def linear_seconds(path: Path) -> float:
    return train(f"data.train={path}", "model.type=linear").cpu_seconds


def pyarrow_seconds(path: Path, strings: str) -> float:
    return float(run(sys.executable, "-c", READ, path, strings).stdout)


def parquet() -> None:
    """The ratio is to the faster of pyarrow's two ways to read strings."""
    if not (BUILD / "pipeline-arrow.so").exists():
        sys.exit("This benchmark needs the Arrow plugin. Run `make arrow`.")
    converted, path = WORK / "reference.recordio", WORK / "reference.parquet"
    run(PIPELINE, "convert", "-c", "conf/ctr.conf", f"data.train={reference_log()}", converted)
    for rows in 1 << 17, 1 << 20:
        run(sys.executable, "-c", WRITE, reference_log(), path, rows)
        run("sync", converted, path)
        ours, recordio, plain, dictionaries = alternate(
            lambda: linear_seconds(path),
            lambda: linear_seconds(converted),
            lambda: pyarrow_seconds(path, "plain"),
            lambda: pyarrow_seconds(path, "dictionaries"),
        )
        ratio = ours / (recordio + min(plain, dictionaries))
        report(
            f"{REFERENCE_ROWS:,} rows, groups of {rows:,}",
            f"{ours:.2f} s  {ratio:.2f}x ({'meets' if ratio <= TARGET else 'MISSES'} {TARGET}x)  "
            f"recordio {recordio:.2f} s, pyarrow {plain:.2f} s, "
            f"with dictionaries {dictionaries:.2f} s",
        )
    converted.unlink()
    path.unlink()
