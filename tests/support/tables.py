"""Writes columnar files with pyarrow, and shows what the program reads from an input."""

import gzip
import io
import json
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet
from program import NAMES, run, write

KINDS = ["parquet", "orc", "arrow", "stream"]


def write_table(name, table, kind="parquet", rows=1000, **options):
    """Row groups have about this many rows."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(table)
    if kind == "parquet":
        pyarrow.parquet.write_table(table, path, row_group_size=rows, **options)
    elif kind == "orc":
        pyarrow.orc.write_table(table, path, batch_size=rows, stripe_size=1, **options)
    else:
        create = pa.ipc.new_file if kind == "arrow" else pa.ipc.new_stream
        with create(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, max_chunksize=rows)
    return path


def criteo_table(text):
    """Rows in Criteo's layout, with integers, strings and nulls."""
    types = {name: pa.string() if name.startswith("C") else pa.int64() for name in NAMES}
    return pyarrow.csv.read_csv(
        io.BytesIO(text.encode()),
        pyarrow.csv.ReadOptions(column_names=NAMES),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=types, strings_can_be_null=True),
    ).combine_chunks()


@cache
def real_criteo(data):
    return gzip.decompress((data / "ctr/criteo_raw.tsv.gz").read_bytes()).decode()


def numbered_table(first, end):
    """Records for counting_model."""
    return {"click": [1] * (end - first), "serial": list(range(first, end))}


def config_of(fields):
    lines = "".join(f'"{name}" = {role}\n' for name, role in fields.items())
    return write("fields.conf", f"[fields]\n{lines}")


def inspect(path, fields, *settings, count=1000000, **options):
    arguments = "-c", config_of(fields), f"data.train={path}", *settings
    return run("inspect", *arguments, "-n", count, **options)


def examples(path, fields, *settings, **options):
    lines = inspect(path, fields, *settings, **options).stdout.split("\n")
    return [json.loads(line) for line in lines if line]


def write_jsonl(name, records):
    return write(name, "".join(json.dumps(record) + "\n" for record in records))
