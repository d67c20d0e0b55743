"""A columnar file gives the examples that its values give as text."""

import csv
import datetime as dt
import gzip
import io
import json
import math
import re
import struct
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
from columnar_files import (
    KINDS,
    NOON,
    SELECTIONS,
    TYPED,
    config_of,
    examples,
    inspect,
    requests,
    requests_table,
    write_jsonl,
    write_table,
)
from program import run, write


def as_float(number):
    return struct.unpack("f", struct.pack("f", number))[0]


def real_text(number, is_double):
    if not math.isfinite(number):
        return "null" if math.isnan(number) else f'"{number}"'
    if number == int(number) and abs(number) < 1e16:
        return str(int(number))
    texts = (f"{number:.{digits}g}" for digits in range(6, 10))
    return repr(number) if is_double else next(t for t in texts if as_float(float(t)) == number)


def quoted(content):
    return b'"%s"' % re.sub(rb'[\0-\37"\\]', lambda found: b"\\u%04x" % found[0][0], content)


def json_of(value, kind, name, leaves):
    """pyarrow's value as JSON. Adds each leaf's dotted name and type to `leaves`."""
    if value is None:
        return b"null"
    if pa.types.is_map(kind) or pa.types.is_struct(kind):
        members = [
            quoted(str(key).encode())
            + b":"
            + json_of(
                member,
                kind.item_type if pa.types.is_map(kind) else kind.field(key).type,
                f"{name}.{key}" if name else key,
                leaves,
            )
            for key, member in (value.items() if isinstance(value, dict) else value)
        ]
        return b"{%s}" % b",".join(members)
    if isinstance(value, list):
        return b"[%s]" % b",".join(json_of(item, kind.value_type, name, leaves) for item in value)
    leaves[name] = kind
    if isinstance(value, float):
        return real_text(value, kind == pa.float64()).encode()
    if isinstance(value, int):
        return json.dumps(value).encode()
    if isinstance(value, dt.datetime):
        value = value.replace(tzinfo=None) - (value.utcoffset() or dt.timedelta())
    if isinstance(value, Decimal):
        value = f"{value:f}"
    return quoted(value if isinstance(value, bytes) else str(value).encode())


def leaves_of(kind, name):
    """The dotted names that a type has, other than those within maps."""
    if pa.types.is_struct(kind):
        prefix = f"{name}." if name else ""
        return [leaf for field in kind for leaf in leaves_of(field.type, prefix + field.name)]
    if pa.types.is_map(kind):
        return []
    return leaves_of(kind.value_type, name) if pa.types.is_list(kind) else [name]


def labelled(path):
    """The file in a folder that gives its rows a label."""
    link = Path("the_label=1", path.name)
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(path)
    return link


def differences(path, table):
    """Compares each leaf as a category and, if it is a number, as a number."""
    kind = pa.struct(table.schema)
    leaves = dict.fromkeys(leaves_of(kind, ""))
    lines = [json_of(row, kind, "", leaves) for row in table.to_pylist()]
    write("rows.jsonl", b"".join(b'{"the_label":1,%s\n' % line[1:] for line in lines))
    numbers = [
        name
        for name, kind in leaves.items()
        if name in table.column_names
        and table.schema.field(name).type == kind
        and (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))
    ]
    found = []
    for role, names in ("category", leaves), ("number", numbers):
        fields = {"the_label": "label", **dict.fromkeys(names, role)}
        ours, theirs = examples(path, fields), examples("rows.jsonl", fields)
        assert len(ours) == len(table)
        found += [pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1]]
    return found


@pytest.mark.parametrize("share", range(3))
def test_apaches_test_files_give_pyarrows_values(data, share):
    paths = sorted((data / "formats/parquet").glob("*.parquet"))
    assert len(paths) == 58
    for path in paths[share::3]:
        if path.name == "int96_from_spark.parquet":
            continue  # the next tests have it
        table = pyarrow.parquet.read_table(path, coerce_int96_timestamp_unit="us")
        if path.name == "nested_structs.rust.parquet":
            table = table.drop_columns("ul_observation_date")  # it is in the year 52951
        if not len(table):
            fields = {"the_label": "label", table.column_names[0]: "category"}
            assert "holds no records" in inspect(labelled(path), fields, status=1).stderr
        else:
            assert differences(labelled(path), table)[:2] == [], path.name


def test_the_comparison_notices_one_wrong_value(data):
    path = data / "formats/parquet/list_columns.parquet"
    table = pyarrow.parquet.read_table(path)
    rows = table.to_pylist()
    rows[2]["int64_list"][0] += 1
    assert len(differences(labelled(path), pa.Table.from_pylist(rows, table.schema))) == 1


def test_apaches_test_files_give_their_recorded_values(data):
    recorded = sorted((data / "formats/parquet").glob("*_expect.csv.gz"))
    assert len(recorded) == 4
    for expected in recorded:
        path = labelled(expected.with_name(expected.name.replace("_expect.csv.gz", ".parquet")))
        _, *rows = csv.reader(io.StringIO(gzip.decompress(expected.read_bytes()).decode()))
        names = pyarrow.parquet.read_schema(path).names
        found = examples(path, {"the_label": "label", **dict.fromkeys(names, "category")})
        rows = [["" if cell == "Null" else cell for cell in row] for row in rows]  # as in CSV
        assert [[row[name] or "" for name in names] for row in found] == rows, path


def test_sparks_int96_times_do_not_overflow(data):
    """Its last time is in the year 290,000."""
    path = labelled(data / "formats/parquet/int96_from_spark.parquet")
    fields = {"the_label": "label", "a": "category"}
    assert [row["a"] for row in examples(path, fields, "data.max_bad=1")] == [
        "2024-01-01 20:34:56.123456",
        "2024-01-01 01:00:00",
        "9999-12-31 03:00:00",
        "2024-12-30 23:00:00",
        None,
    ]
    assert "row group 0, row 5: field a: its time" in inspect(path, fields, status=1).stderr


@pytest.mark.parametrize("kind", ["parquet", "arrow", "stream"])
def test_each_type_gives_its_text(kind):
    table = {f"c{i}": pa.array([None, value], type_) for i, (value, type_, _) in enumerate(TYPED)}
    fields = {"y": "label", **dict.fromkeys(table, "category")}
    nulls, values = examples(write_table("t", {"y": [0, 1], **table}, kind), fields)
    assert list(nulls.values()) == [0] + [None] * len(TYPED)
    assert list(values.values()) == [1, *(text for *_, text in TYPED)]


@pytest.mark.parametrize(
    ("kind", "options"), [("parquet", {"use_deprecated_int96_timestamps": True}), ("orc", {})]
)
def test_a_time_with_a_zone_is_that_moment(kind, options):
    table = {"y": [1], "x": [2], "at": pa.array([NOON], pa.timestamp("ns", "Asia/Tokyo"))}
    fields = {"y": "label", "x": "number", "at": "time"}
    text = write("t.csv", "y,x,at\n1,2,2026-01-31T21:00:00.250+09:00\n")
    assert examples(write_table("t", table, kind, **options), fields) == examples(text, fields)


@pytest.mark.parametrize("kind", KINDS)
def test_nested_values_filters_and_counts_equal_those_of_json(kind):
    records = requests(1500)
    write_jsonl("rows.jsonl", records)
    write_table("rows", requests_table(records), kind, rows=700)
    for fields, settings in SELECTIONS.values():
        expected = examples("rows.jsonl", fields, *settings)
        assert len(expected) > 300 and examples("rows", fields, *settings) == expected
        ours, theirs = (
            examples(path, fields, *settings, count=0)[0] | {"format": None}
            for path in ("rows", "rows.jsonl")
        )
        assert ours == theirs


def test_a_dictionarys_entries_give_the_keys_and_counts_of_plain_values():
    """`convert` writes the keys, and has no observer that would turn the cache of keys off."""
    cities = [b"Rome", b"caf\xe9", b"", b"NA", None, b" Rome ", b"5.0", b"a name of some length"]
    table = {"y": [0, 1] * 400, "city": cities * 100, "past": [cities[:6]] * 800}
    fields = {"y": "label", "city": "category", "past": "categories"}
    results = []
    for has_dictionary in True, False:
        write_table("t", table, rows=300, use_dictionary=has_dictionary)
        counts = examples("t", fields, count=0)
        run("convert", "-c", "fields.conf", "data.train=t", "t.recordio")
        results.append((counts, Path("t.recordio").read_bytes()))
    assert results[0] == results[1] and results[0][0][0]["ids"] == 500 + 3 * 800


@pytest.mark.parametrize("kind", KINDS)
def test_the_fast_way_through_flat_columns_gives_the_keys_and_numbers_of_text(kind):
    table = {
        "y": [0, 1, 1, 0] * 50,
        "small": pa.array([-3, None, 127, 0] * 50, "int8"),
        "large": [2**62 + 1, -16777217, None, 5] * 50,
        "usual": pa.array([0.25, math.nan, -math.inf, None] * 50, "float32"),
        "wide": [0.1, math.inf, None, -1e-60] * 50,
        "text": ["68fd1e64", "True", "", "a.b", None, "none", "1234567890", " x"] * 25,
    }
    write_table("t", table, kind, rows=130)
    write_jsonl("t.jsonl", pa.table(table).to_pylist())
    config = config_of(dict.fromkeys(table, "number") | {"y": "label", "text": "category"})
    for path in "t", "t.jsonl":
        run("convert", "-c", config, f"data.train={path}", f"{path}.recordio")
    assert Path("t.recordio").read_bytes() == Path("t.jsonl.recordio").read_bytes()


def test_files_may_differ_in_their_columns_order_width_and_presence():
    write_table("t/1", {"y": [True], "n": pa.array([3], "int8"), "c": pa.array([7], "int32")})
    write_table("t/2", {"C": ["7"], "new": [0], "n": pa.array([3], "float32"), "y": [1]}, "orc")
    write_table("t/3", {"n": [Decimal("3.00")], "y": [1.0], "c": [7.0]}, "stream")
    write_table("t/4", {"y": [1], "c": [7]}, "arrow")
    fields = {"y": "label", "n": "number", "c": "category"}
    assert examples("t", fields) == [{"y": 1, "n": 3, "c": "7"}] * 3 + [
        {"y": 1, "n": None, "c": "7"}
    ]
    assert "field n has no column in some arrow files" in inspect("t", fields).stderr


def test_hive_folders_are_columns():
    write_table("t/day=2026-01-01/city=S%C3%A3o%2FPaulo/part-0", {"y": [1]})
    write_table("t/day=2026-01-02/city=__HIVE_DEFAULT_PARTITION__/part-0", {"y": [0]}, "orc")
    write_table("t/day=2026-01-03/city=Rome/part-0", {"y": [1], "city": ["its own"]})
    write("t/day=2026-01-03/_SUCCESS", "")
    fields = {"y": "label", "day": "category", "city": "category"}
    assert [list(row.values()) for row in examples("t", fields)] == [
        [1, "2026-01-01", "São/Paulo"],
        [0, "2026-01-02", None],
        [1, "2026-01-03", "its own"],
    ]
    later = examples("t", {"y": "label", "city": "category"}, "data.where=day >= 2026-01-02")
    assert [row["y"] for row in later] == [0, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_without_rows_is_empty(kind):
    table = pa.table({"y": [1], "c": ["a"]})
    write_table("t/0", table.slice(0, 0), kind)
    write_table("t/1", table, kind)
    fields = {"y": "label", "c": "category"}
    assert examples("t", fields) == [{"y": 1, "c": "a"}]
    assert "t/0 holds no records" in inspect("t/0", fields, status=1).stderr
