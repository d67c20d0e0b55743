"""Avro files: types, codecs, a reader's schema, damage and limits."""

import json
import struct
import subprocess
import uuid
import zlib
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from containers import recordio, varint
from messages import (
    assert_same_examples,
    avro_bodies,
    avro_file,
    avro_record,
    config_of,
    examples,
    refusal,
)
from peak_memory import measure_peak_megabytes, unsanitized
from program import PIPELINE, write

SIMPLE = avro_record({"y": "int", "item": "string"})
FIELDS = {"y": "label", "item": "category"}
ROWS = [{"y": n % 2, "item": f"item{n}"} for n in range(250)]
SYNC = b"0123456789abcdef"


def on(content):
    return f"data.train={write('rows.avro', content)}"


def reader(schema):
    return f"data.schema={write('reader.avsc', json.dumps(schema))}"


def long(value):
    return varint(value << 1 if value >= 0 else ~(value << 1))


def string(data):
    return long(len(data)) + data


def by_hand(schema, block, count=1, codec=b"null"):
    """A file of one block, for what Apache's writer would not write."""
    pairs = [b"avro.schema", json.dumps(schema).encode(), b"avro.codec", codec]
    header = b"Obj\1" + long(2) + b"".join(map(string, pairs)) + b"\0" + SYNC
    return header + long(count) + string(block) + SYNC


def array(items):
    return {"type": "array", "items": items}


def logical(type, meaning, **more):
    return {"type": type, "logicalType": meaning, **more}


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2"])
def test_every_codec_is_read(codec):
    assert_same_examples(FIELDS, ROWS, on(avro_file(SIMPLE, ROWS, codec)))


def test_strings_and_integers_of_every_length_are_read_on_either_side_of_null():
    types = {"n": "long", "a": ["null", "long"], "b": ["long", "null"]}
    types |= {"s": "string", "t": ["null", "string"], "u": ["string", "null"]}
    records = []
    for size in range(70):
        number, text = (-1) ** size * (7 ** (size % 23) + size), size * "x"
        records += [dict.fromkeys("nab", number) | dict.fromkeys("stu", text) | {"y": 1}]
        records += [records[-1] | dict.fromkeys("abtu")]
    fields = {"y": "label"} | dict.fromkeys("nab", "number") | dict.fromkeys("stu", "category")
    assert_same_examples(fields, records, on(avro_file(avro_record({"y": "int"} | types), records)))


def test_nested_values_are_found_by_dotted_names():
    geo = avro_record({"city": ["null", "string"], "at": array(["null", "double"])}, "Geo")
    node = avro_record({"name": "string", "parent": ["null", "Node"]}, "Node")
    schema = avro_record({
        "y": "boolean",
        "unused": {"type": "map", "values": array("string")},
        "User": avro_record({"id": ["long", "string"], "geo": ["null", geo]}, "User"),
        "tags": array("string"),
        "cell": "string",
        "kind": {"type": "enum", "name": "Kind", "symbols": ["A", "B"]},
        "counts": {"type": "map", "values": "float"},
        "places": {"type": "map", "values": "Geo"},
        "items": array(avro_record({"id": "long"}, "Item")),
        "node": node,
    })  # fmt: skip
    fields = {"y": "label", "user.id": "category", "user.geo.city": "category"}
    fields |= {"user.geo.at": "numbers 3", "tags": "categories", "cell": "categories |"}
    fields |= {"kind": "category", "counts.a.b": "number, category", "items.id": "categories"}
    fields |= {"places.home.city": "category", "node.parent.parent.name": "category"}
    rome = {"city": "Rome", "at": [1.5, None, -3.25]}
    family = {"name": "a", "parent": {"name": "b", "parent": {"name": "c", "parent": None}}}
    records = [
        {"y": True, "unused": {"k": ["v"]}, "User": {"id": -(2**63), "geo": rome},
         "tags": ["a b", "c"], "cell": "x|y", "kind": "B", "counts": {"a.b": 0.1, "z": 2},
         "places": {"home": rome}, "items": [{"id": n} for n in range(3000)], "node": family},
        {"y": False, "unused": {}, "User": {"id": "é", "geo": None}, "tags": [], "cell": "",
         "kind": "A", "counts": {}, "places": {}, "items": [], "node": family["parent"]},
    ]  # fmt: skip
    first, _ = assert_same_examples(fields, records, on(avro_file(schema, records)))
    assert first["user.geo.at"] == [1.5, None, -3.25] and first["tags"] == ["a b", "c"]
    assert first["node.parent.parent.name"] == "c" and len(first["items.id"]) == 3000


def test_where_may_test_a_record_and_an_element_keeps_the_places_of_its_nulls():
    item = avro_record({"at": array(["null", "int"])}, "Item")
    user = ["null", avro_record({"id": "int"}, "User")]
    schema = avro_record({"y": "int", "user": user, "items": array(item)})
    records = [{"y": 1, "user": each, "items": [{"at": [None, 2]}]} for each in ({"id": 7}, None)]
    fields = {"y": "label", "user.id": "category", "items.at": "numbers 2"}
    settings = on(avro_file(schema, records)), "data.where=user != null", "data.explode=items"
    shown = assert_same_examples(fields, records, *settings, count=1)
    assert shown == [{"y": 1, "user.id": "7", "items.at": [None, 2]}]


def test_logical_types_are_their_usual_texts():
    moment = datetime(1969, 7, 20, 20, 17, 40, 250000, UTC)
    key = uuid.UUID(int=0x0123456789ABCDEF_FEDCBA9876543210)
    cases = {
        "day": (logical("int", "date"), date(2026, 1, 31), "2026-01-31"),
        "ms": (logical("long", "timestamp-millis"), moment, "1969-07-20 20:17:40.250000"),
        "us": (logical("long", "timestamp-micros"), moment, "1969-07-20 20:17:40.250000"),
        "ns": (logical("long", "local-timestamp-nanos"), 86400 * 10**9, "1970-01-02 00:00:00"),
        "clock": (logical("int", "time-millis"), time(12, 30), "12:30:00"),
        "price": (logical("bytes", "decimal", precision=9, scale=2), Decimal("-12.05"), "-12.05"),
        "wide": (logical("fixed", "decimal", name="W", size=20, precision=40), Decimal(-7), "-7"),
        "big": (logical("bytes", "big-decimal"), string(b"\x04\xd3") + long(1), "123.5"),
        "key": (logical("fixed", "uuid", name="K", size=16), key.bytes, str(key)),
        "odd": (logical("string", "date"), "as it is", "as it is"),
    }
    schema = avro_record({"y": "int"} | {name: case[0] for name, case in cases.items()})
    written, texts = ({"y": 1} | {n: case[i] for n, case in cases.items()} for i in (1, 2))
    fields = {"y": "label"} | dict.fromkeys(cases, "category") | {"us": "time"}
    with pytest.warns(UserWarning):  # Apache's Python does not know all of these
        content = avro_file(schema, [written])
    assert_same_examples(fields, [texts], on(content))


def test_a_readers_schema_adds_drops_renames_and_promotes_fields():
    kinds = {"type": "enum", "name": "Kind", "symbols": ["A", "B", "NEW"]}
    old = avro_record({"y": "int", "gone": "string", "uid": "int", "n": "long", "kind": kinds,
                       "user": ["null", avro_record({"id": "bytes"}, "Old")]})  # fmt: skip
    user = avro_record({"id": "string", "age": ("int", {"default": 30})}, "User")
    place = avro_record({"city": "string", "zip": ("bytes", {"default": "\u00e9"})}, "Place")
    new = avro_record({
        "kind": kinds | {"symbols": ["OTHER", "B", "A"], "default": "OTHER"},
        "user_id": (["null", "long"], {"aliases": ["uid"]}),
        "y": "double",
        "n": "float",
        "user": ["null", user | {"aliases": ["Old"]}],
        "country": (["string", "null"], {"default": "PE"}),
        "tags": (array("string"), {"default": ["a", "b"]}),
        "rates": ({"type": "map", "values": "double"}, {"default": {"k": 0.5}}),
        "place": (place, {"default": {"city": "Lima"}}),
    }, "Renamed")  # fmt: skip
    written = [{"y": 1, "gone": "x", "uid": 7, "n": 2**24 + 1, "kind": kind, "user": {"id": b"u"}}
               for kind in ("A", "NEW")]  # fmt: skip
    read = [{"y": 1, "user_id": 7, "n": 2**24, "kind": kind, "user": {"id": "u", "age": 30},
             "country": "PE", "tags": ["a", "b"], "rates": {"k": 0.5},
             "place": {"city": "Lima", "zip": "é"}} for kind in ("A", "OTHER")]  # fmt: skip
    names = "gone uid user_id n kind user.id user.age country rates.k place.city place.zip"
    fields = {"y": "label", "tags": "categories"} | dict.fromkeys(names.split(), "category")
    assert_same_examples(fields, read, on(avro_file(old, written)), reader(new))


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"item": "long"}, "record 1: field item: it was written as string, which its type"),
        ({"extra": "int"}, "field extra of data.schema has no default, and Row lacks it"),
        ({"extra": ("int", {"default": "x"})}, "has a default that does not fit its type"),
        ({"item": "Absent"}, 'reader.avsc: field item: the type "Absent" is not defined'),
    ],
)
def test_a_readers_schema_that_does_not_fit_is_explained(fields, said):
    schema = avro_record({"y": "int", "item": "string"} | fields)
    assert said in refusal(FIELDS, on(avro_file(SIMPLE, ROWS)), reader(schema), status=None)


def test_bare_messages_are_read_by_the_stated_schema():
    content = recordio("go-snappy", avro_bodies(SIMPLE, ROWS))
    assert_same_examples(FIELDS, ROWS, on(content), reader(SIMPLE))
    wider = reader(avro_record({"y": "int", "item": "string", "more": "int"}))
    assert "record 1: damaged, or of another schema: field more runs" in refusal(
        FIELDS, on(content), wider
    )
    assert "data.schema or data.registry" in refusal(FIELDS, on(recordio("go-none", [b"\2\4\5\6"])))


def test_apaches_single_object_message_is_read_only_by_its_own_schema(data):
    message = (data / "formats/avro/messageV1.bin").read_bytes()
    schema = f"data.schema={data / 'formats/avro/messageV1.avsc'}"
    fields = {"id": "label 42", "name": "category", "tags": "categories"}
    expected = 3 * [{"id": 1, "name": "Bill", "tags": ["dog_lover", "cat_hater"]}]
    assert examples(fields, on(3 * message), schema) == expected
    assert examples(fields, on(recordio("go-none", 3 * [message])), schema) == expected
    assert "fingerprint of data.schema" in refusal(fields, on(message), reader(SIMPLE))
    assert "byte 38: field tags runs past" in refusal(fields, on((2 * message)[:-3]), schema)
    assert "need data.schema" in refusal(fields, on(message), status=2)


def test_blocks_of_items_may_give_their_size():
    schema = avro_record({"y": "int", "item": array("int")})
    record = long(1) + long(-2) + string(long(5) + long(6)) + long(1) + long(7) + long(0)
    assert_same_examples(FIELDS, [{"y": 1, "item": [5, 6, 7]}], on(by_hand(schema, record)))


@pytest.mark.parametrize(
    ("type", "value", "said"),
    [
        (logical("fixed", "duration", name="D", size=12), bytes(12), "cannot be a feature"),
        (logical("bytes", "decimal", scale=0), string(17 * b"\1"), "more than 128 bits"),
        (avro_record({"id": "int"}, "Item"), long(1), "list its keys, as in item.KEY"),
        ({"type": "map", "values": "int"}, long(0), "list its keys, as in item.KEY"),
    ],
)
def test_a_type_that_cannot_be_a_feature_is_named(type, value, said):
    schema = avro_record({"y": "int", "item": type, "other": "int"})
    source = on(by_hand(schema, long(1) + value + long(5)))
    text = refusal(FIELDS, source)
    assert "rows.avro: record 1: field item: " in text and said in text
    assert examples({"y": "label", "other": "category"}, source) == [{"y": 1, "other": "5"}]


def test_a_file_of_other_fields_is_refused():
    said = refusal({"click": "label", "ad": "category"}, on(avro_file(SIMPLE, ROWS)))
    assert "rows.avro: none of its schema's fields is listed in [fields]" in said


def test_every_truncation_but_at_a_blocks_end_is_an_error():
    content = avro_file(SIMPLE, ROWS[:4], per_block=2)
    ends = [at + 16 for at in range(len(content)) if content.startswith(content[-16:], at)]
    for size in {*range(5, len(content), 23), *range(ends[1] + 1, ends[1] + 4)} - set(ends):
        said = refusal(FIELDS, on(content[:size]))
        start = max((end for end in ends if end < size), default=None)
        assert "rows.avro: truncated" in said
        assert (f"block at byte {start} " if start else "header") in said


DEEP = avro_record({"y": "int", "next": ["null", "Row"]})
DAMAGE = {
    "does not end with the file's marker": by_hand(SIMPLE, b"\2\2a")[:-1] + b"!",
    "its record 2: field item runs past the end": by_hand(SIMPLE, b"\2\2a\2\x20b", 2),
    "has bytes after the records that it counts": by_hand(SIMPLE, b"\2\2a\2\2b"),
    "field next names a branch": by_hand(DEEP, b"\2\6"),
    "does not decompress": by_hand(SIMPLE, b"\xff\xff\xff", codec=b"deflate"),
    "has the wrong checksum": by_hand(
        SIMPLE, b"\3\x08\2\2a" + struct.pack(">I", 1), codec=b"snappy"
    ),
    'its Avro codec is "lzo"': by_hand(SIMPLE, b"\2\2a", codec=b"lzo"),
    "its Avro schema: a type is missing": by_hand({}, b"\2\2a"),
    "is of the type string, and not a record": by_hand("string", b"\2a"),
    "nested more than 64 deep": by_hand(DEEP, 64 * b"\2\2" + b"\2\0"),
    "has too many values for its size": by_hand(avro_record({"y": array("null")}), long(2**60)),
    "its Avro records hold no values": by_hand(avro_record({"y": "null"}), b"", 2**60),
}


@pytest.mark.parametrize("said", DAMAGE)
def test_damage_is_an_error_even_if_bad_records_are_allowed(said):
    text = refusal(FIELDS, on(DAMAGE[said]), "data.max_bad=100")
    assert text.startswith("pipeline: rows.avro: ") and said in text


def test_nesting_up_to_the_limit_is_read():
    assert len(examples(FIELDS, on(by_hand(DEEP, 63 * b"\2\2" + b"\2\0")))) == 1


@unsanitized
def test_a_block_is_not_expanded_past_the_limit():
    packer = zlib.compressobj(wbits=-15)
    piece = packer.compress(bytes(1 << 24)) + packer.flush(zlib.Z_FULL_FLUSH)
    source = on(by_hand(SIMPLE, 60 * piece + packer.flush(), codec=b"deflate"))  # 1 GB
    limited = 'ulimit -v 600000; exec "$@"'
    command = ["bash", "-c", limited, "-", PIPELINE, "inspect", "-c", config_of(FIELDS), source]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert "has more than 16777216 bytes" in said and "data.max_record" in said


@unsanitized
def test_memory_does_not_depend_on_the_files_size():
    content = avro_file(SIMPLE, ROWS, "deflate")
    blocks = content[content.index(content[-16:]) + 16 :]
    job = "-c", config_of(FIELDS), "job.device=cpu", "model.type=linear", "--fresh"
    small, large = (measure_peak_megabytes(*job, on(content + n * blocks)) for n in (400, 4000))
    assert large < small + 4
