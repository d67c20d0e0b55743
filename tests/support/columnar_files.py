"""Writes columnar files with pyarrow, and shows what the program reads from an input."""

import datetime as dt
import gzip
import io
import json
import uuid
from decimal import Decimal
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


# A value of each type, and its text.
NOON = dt.datetime(2026, 1, 31, 12, 0, 0, 250000, tzinfo=dt.UTC)
ID = uuid.UUID("0123abcd-0000-4000-8000-00000000ffee")
LONG = "longer than the twelve bytes of a view"
TYPED = [
    *((-7, kind, "-7") for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float16())),
    *((2**bits - 1, f"uint{bits}", str(2**bits - 1)) for bits in (8, 16, 32, 64)),
    (0.1, pa.float32(), "0.1"),
    (True, pa.bool_(), "true"),
    *(
        (Decimal("-12.50"), kind(6, 2), "-12.50")
        for kind in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)
    ),
    *((LONG, kind, LONG) for kind in ("string", "large_string", "string_view", "large_binary")),
    ("short", pa.string_view(), "short"),
    (b"abc", pa.binary(3), "abc"),
    (ID.bytes, pa.uuid(), str(ID)),
    ("Rome", pa.dictionary(pa.int8(), pa.string()), "Rome"),
    *((dt.date(1969, 12, 31), kind, "1969-12-31") for kind in (pa.date32(), pa.date64())),
    *(
        (NOON, pa.timestamp(unit, zone), "2026-01-31 12:00:00.250000")
        for unit, zone in [("ms", None), ("us", "Asia/Tokyo"), ("ns", "-05:00")]
    ),
    (NOON.time(), pa.time32("ms"), "12:00:00.250000"),
    (dt.time(1, 2, 3), pa.time64("ns"), "01:02:03"),
    (dt.timedelta(seconds=1.5), pa.duration("us"), "1.5"),
    *(
        ([4, 5], kind, ["4", "5"])
        for kind in (pa.large_list(pa.int8()), pa.list_(pa.int8(), 2), pa.list_view(pa.int8()))
    ),
]


def requests(count):
    return [
        {
            "country": ["US", "DE", None, "NA", " fr "][number % 5],
            "user": None if number % 7 == 0 else {"id": number, "tags": ["a b", "c"][: number % 3]},
            "extra": dict.fromkeys(["age", "other"][number % 3 :], number % 4 + 0.5),
            "vector": [1.5, None, number] if number % 2 else None,
            "words": "x y z"[: number % 6],
            "items": [
                {"id": f"item{(number + at) % 9}", "price": at or None, "click": (number + at) % 2}
                for at in range(number % 5)
            ],
            "y": number % 2,
        }
        for number in range(count)
    ]


def requests_table(records):
    table = pa.Table.from_pylist(records)
    extra = pa.array([record["extra"] for record in records], pa.map_(pa.string(), pa.float64()))
    return table.set_column(table.column_names.index("extra"), "extra", extra)


SHARED = {
    "country": "category",
    "user.id": "category",
    "user.tags": "categories",
    "extra.age": "number",
    "vector": "numbers 3",
    "words": "categories",
}
SELECTIONS = {
    "lists": ({"y": "label", "items.id": "categories", **SHARED}, []),
    "where": ({"y": "label", "words": "category"}, ["data.where=extra.age > 1"]),
    "explode": (
        {"items.click": "label", "items.id": "category", "items.price": "number", **SHARED},
        ["data.explode=items", "data.where=country != DE", "data.where=items.id != item3"],
    ),
}
