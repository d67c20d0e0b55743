"""Protobuf by a descriptor set, and TFRecord."""

import gzip
import json
import struct
from functools import cache

import pytest
from containers import recordio, varint
from messages import (
    Protos,
    assert_same_examples,
    delimited,
    example_protos,
    examples,
    framed,
    refusal,
    tf_examples,
    tfrecord,
)
from program import write

INTEGERS = {
    "int32": -(2**31),
    "int64": -(2**63),
    "uint32": 2**32 - 1,
    "uint64": 2**64 - 1,
    "sint32": -5,
    "sint64": -(2**62),
    "fixed32": 2**32 - 1,
    "fixed64": 2**64 - 1,
    "sfixed32": -7,
    "sfixed64": -8,
}
SCALARS = INTEGERS | {"float": 0.1, "double": 1e-7, "bool": True, "string": "é"}
SOURCE = """syntax = "proto3";
package shop;
import "google/protobuf/duration.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
enum Kind { UNKNOWN = 0; BOOK = 5; ODD = -1; }
message User { int64 id = 1; string city = 2; User up = 3; repeated string tags = 4; }
message Row {
  int32 y = 1;
  string item = 2;
  Kind kind = 3;
  User user = 4;
  optional int32 age = 5;
  oneof device { string phone = 6; int32 screen = 7; }
  map<string, double> rates = 8;
  map<sint32, User> users = 9;
  repeated User others = 10;
  repeated Kind kinds = 11;
  repeated int32 loose = 12 [packed = false];
  google.protobuf.Timestamp at = 13;
  google.protobuf.Duration stay = 14;
  google.protobuf.Int64Value count = 15;
  google.protobuf.StringValue note = 16;
  google.protobuf.Struct extra = 500000;
  %s
}"""
FIELDS = {"y": "label", "item": "category"}
ROWS = [{"y": n % 2, "item": f"item{n}"} for n in range(20)]


@cache
def shop():
    lines = (
        f"{type} one_{type} = {20 + n}; repeated {type} many_{type} = {40 + n};"
        for n, type in enumerate(SCALARS)
    )
    return Protos({"shop.proto": SOURCE % " ".join(lines)})


def on(content):
    return f"data.train={write('rows.bin', content)}"


def as_file(*bodies):
    return on(delimited(bodies)), shop().setting("shop.Row")


def encode(*records):
    return shop().bodies("shop.Row", records)


def categories(names):
    return {"y": "label"} | dict.fromkeys(names, "category")


def test_every_scalar_type_is_read_alone_and_packed():
    record = {"y": 1} | {f"one_{type}": value for type, value in SCALARS.items()}
    record |= {f"many_{type}": [value, value] for type, value in SCALARS.items()}
    record |= {"loose": [3, -4], "kind": "ODD", "kinds": ["BOOK", "UNKNOWN", 77]}
    fields = dict.fromkeys(record, "categories") | {"y": "label"}
    (shown,) = assert_same_examples(fields, [record], *as_file(*encode(record)))
    assert shown["many_uint64"] == 2 * [str(2**64 - 1)] and shown["kinds"] == [
        "BOOK",
        "UNKNOWN",
        "77",
    ]


def test_an_absent_field_is_zero_unless_it_has_presence():
    zeros = {"y": 0, "item": "", "kind": "UNKNOWN"}
    zeros |= {f"one_{type}": value.__class__() for type, value in SCALARS.items()}
    present = {"age": 0, "screen": 0, "count": 0, "user": {}}
    fields = categories([*zeros][1:]) | categories(["age", "phone", "screen", "count", "user.id"])
    assert encode({}) == [b""]
    expected = [zeros, zeros | present | {"user": {"id": 0}}, zeros]
    first, second, _ = assert_same_examples(fields, expected, *as_file(*encode({}, present, {})))
    assert (first["one_bool"], first["one_double"], second["user.id"]) == ("false", "0", "0")
    assert not first.get("age") and not first.get("user.id")


def test_integers_as_numbers_are_those_of_json():
    zeros = {"y": 0} | {f"one_{type}": 0 for type in INTEGERS}
    full = {"y": 1, "age": -3, "screen": 4} | {f"one_{type}": n for type, n in INTEGERS.items()}
    fields = dict.fromkeys(full, "number") | {"y": "label"}
    source = as_file(*encode(full, {}, {"phone": "p", "age": 0}))
    assert_same_examples(fields, [full, zeros, zeros | {"age": 0}], *source)


def test_proto2_has_groups_and_defaults_of_its_own():
    protos = Protos({"old.proto": """syntax = "proto2"; enum Size { S = 1; L = 2; }
        message Row { required int32 y = 1; optional int32 n = 2 [default = -5];
            optional Size size = 3 [default = L]; optional int32 none = 4;
            repeated group Item = 5 { optional string id = 6; } }"""})  # fmt: skip
    record = {"y": 1, "item": [{"id": "a"}, {"id": "b"}]}
    source = on(delimited(protos.bodies("Row", [record])))
    fields = categories(["n", "size", "none", "item.id"])
    assert_same_examples(fields, [record | {"n": -5, "size": "L"}], source, protos.setting("Row"))


def test_maps_nested_messages_and_well_known_types():
    user = {"id": 7, "up": {"up": {"city": "Lima"}}, "tags": ["a b", "c"]}
    record = {"y": 1, "user": user, "rates": {"a": 0.5, "zero": 0.0}, "users": {"-3": {"id": 9}}}
    record |= {"others": [{"id": 1}, {"id": 0}], "count": 12, "note": "n"}
    record |= {"extra": {"k": {"deep": [1, "two", None, True]}, "none": None}}
    written = record | {"at": "2026-01-31T12:00:00.250Z", "stay": "-1.5s"}
    read = record | {"at": "2026-01-31 12:00:00.250000", "stay": -1.5}
    names = "user.id user.up.up.city user.tags rates.a rates.zero users.-3.id others.id"
    fields = categories(f"{names} count note extra.k.deep extra.none at stay".split())
    (shown,) = assert_same_examples(fields, [read], *as_file(*encode(written)))
    assert shown["user.up.up.city"] == "Lima" and shown["rates.zero"] == "0"
    assert_same_examples(
        {"y": "label", "at": "time", "stay": "number"}, [read], *as_file(*encode(written))
    )


def test_concatenated_messages_merge_and_unknown_fields_are_skipped():
    first = {"y": 0, "item": "old", "phone": "p", "user": {"id": 7, "tags": ["a"]}}
    second = {"y": 1, "item": "new", "screen": 3, "user": {"city": "Rome", "tags": ["b"]}}
    unknown = (
        varint(999 << 3 | 2) + b"\3abc" + varint(998 << 3 | 3) + b"\x08\1" + varint(998 << 3 | 4)
    )
    merged = second | {"user": {"id": 7, "city": "Rome", "tags": ["a", "b"]}}
    fields = categories(["item", "phone", "screen", "user.id", "user.city", "user.tags"])
    assert_same_examples(fields, [merged], *as_file(unknown.join(encode(first, second))))


PACKINGS = {
    "delimited": delimited,
    "gzip": lambda bodies: gzip.compress(delimited(bodies)),
    "recordio": lambda bodies: recordio("fluid-snappy", bodies),
    "framed": lambda bodies: delimited(framed(9, body, b"\2\2") for body in bodies),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_messages_are_found_in_any_container(packing):
    source = on(PACKINGS[packing](encode(*ROWS)))
    assert_same_examples(FIELDS, ROWS, source, shop().setting("Row"), "data.encoding=UTF-16")


def test_text_is_still_text_beside_a_schema():
    lines = "".join(json.dumps(row) + "\n" for row in ROWS)
    table = "".join(f"{row['y']},{row['item']}\n" for row in ROWS)
    for text in lines, table, "y,item\n" + table, "\n\n" + table:
        assert_same_examples(FIELDS, ROWS, on(text), shop().setting("Row"))


def test_a_tfrecord_file_may_hold_another_message():
    source = on(tfrecord(encode(*ROWS)))
    assert_same_examples(FIELDS, ROWS, source, shop().setting("Row"), "data.format=protobuf")
    assert "record 2: damaged, or of another schema" in refusal(FIELDS, source, "data.max_bad=1")


def nested(depth):
    user = b"\x08\1"
    for _ in range(depth - 2):
        user = b"\x1a" + delimited([user])
    return b"\x22" + delimited([user])


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"\x12\x09abc", "field item is malformed, or runs past the end"),
        (b"\x10\x01", "field item is not encoded as its type is"),
        (b"\x22\x02\x08\x80", "field user.id is malformed"),
        (b"\x0f", "field y is malformed"),
        (nested(65), "nested more than 64 deep"),
    ],
    ids=["cut", "type", "inner", "wire", "deep"],
)
def test_a_damaged_message_is_a_bad_record(body, said):
    fields = categories(["item", "user.id"])
    source = as_file(*encode(*ROWS), body, nested(64))
    text = refusal(fields, *source)
    assert "rows.bin: record 21: damaged, or of another schema: " in text and said in text
    assert len(examples(fields, *source, "data.max_bad=1")) == 21


def test_a_truncated_file_or_a_wrong_length_is_an_error():
    content, schema = delimited(encode(*ROWS)), shop().setting("Row")
    start = len(delimited(encode(*ROWS[:-1])))
    assert f"truncated: the record at byte {start} " in refusal(FIELDS, on(content[:-2]), schema)
    said = refusal(FIELDS, on(content + varint(2**40)), schema)
    assert f"the record at byte {len(content)} is longer than" in said


def test_a_wrong_schema_is_explained_before_any_input_is_read():
    write("shop.proto", SOURCE)
    shop().setting("Row")
    for setting, said in {
        "Row.desc::Absent": "It has: shop.User, shop.Row",
        "shop.proto::Row": "is not a set of Protobuf descriptors",
        "Row.desc": "FILE::MESSAGE",
        "absent.desc::Row": "absent.desc",
    }.items():
        assert said in refusal(FIELDS, on("1,a\n"), f"data.schema={setting}", status=2)


def test_a_message_cannot_be_a_feature():
    said = refusal(categories(["user"]), *as_file(*encode({"y": 1, "user": {"id": 1}})))
    assert "record 1: field user: it is a record or a map; list its keys" in said


def test_tf_examples_give_what_json_gives():
    fields = {"y": "label", "n": "numbers 2", "tags": "categories", "cell": "categories |"}
    fields |= {"id": "category", "steps": "categories"}
    records = [
        {"y": 1, "n": [0.1, -2.5], "tags": ["a b"], "cell": "x|y", "id": -5, "steps": (7, [8, 9])},
        {"y": 0.0, "n": [], "tags": ["a b", "c"], "id": None, "other": "o"},
    ]
    content = tfrecord(tf_examples(records))
    first, _ = assert_same_examples(fields, records, on(content))
    assert first["tags"] == ["a b"] and first["steps"] == ["7", "8", "9"]
    assert_same_examples(fields, records, on(gzip.compress(content)))


def test_numbers_of_a_tf_example_need_not_be_packed():
    def entry(name, kind, values):
        feature = bytes([kind << 3 | 2]) + delimited([values])
        return b"\x0a" + delimited([b"\x0a" + delimited([name]) + b"\x12" + delimited([feature])])

    features = entry(b"y", 2, b"\x0d" + struct.pack("<f", 1)) + entry(b"item", 3, b"\x08\5\x08\6")
    source = on(tfrecord([b"\x0a" + delimited([features])]))
    assert_same_examples(FIELDS, [{"y": 1, "item": [5, 6]}], source)


def test_any_changed_byte_of_a_tfrecord_is_noticed():
    first, second = (tfrecord([body]) for body in tf_examples(ROWS[:2]))
    for at in 0, 7, 9, 12, 30, len(second) - 1:
        damaged = second[:at] + bytes([second[at] ^ 1]) + second[at + 1 :]
        said = refusal(FIELDS, on(first + damaged), "data.max_bad=5")
        assert f"rows.bin: damaged: the record at byte {len(first)} has the wrong checksum" in said
    for size in 5, 20, len(second) - 1:
        assert f"truncated: the record at byte {len(first)} " in refusal(
            FIELDS, on(first + second[:size])
        )


@pytest.mark.parametrize("name", ["criteo_train", "criteo_test", "fuxictr_tiny"])
def test_tensorflows_files_give_the_values_that_googles_library_reads(data, name):
    content, records = (data / f"formats/tfrecord/{name}.tfrecord").read_bytes(), []
    protos = example_protos()
    example = protos.factory.GetPrototype(protos.pool.FindMessageTypeByName("Example"))
    while content:
        (size,) = struct.unpack("<Q", content[:8])
        features = example.FromString(content[12 : 12 + size]).features.feature
        lists = {key: getattr(each, each.WhichOneof("kind")) for key, each in features.items()}
        records.append({key: list(each.value) for key, each in lists.items()})
        content = content[16 + size :]
    assert len(records) == {"criteo_train": 160, "criteo_test": 40, "fuxictr_tiny": 100}[name]
    fields = {
        key: "number" if isinstance(values[0], float) else "category"
        for key, values in sorted(records[0].items())
    }
    fields["label" if "label" in fields else "clk"] = "label"
    assert_same_examples(fields, records, f"data.train={data}/formats/tfrecord/{name}.tfrecord")
