"""The first inputs of records.c, which says what their form is."""

import json
from datetime import UTC, datetime
from decimal import Decimal

from containers import varint
from messages import (
    Protos,
    avro_bodies,
    avro_file,
    avro_record,
    delimited,
    framed,
    tf_examples,
    tfrecord,
)

ITEM = avro_record({"id": "long", "next": (["null", "Item"], {"default": None})}, "Item")
TYPES = {
    "y": "boolean",
    "n": ["float", {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}],
    "c": {"type": "enum", "name": "C", "symbols": ["a", "b"], "default": "a"},
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "tags": {"type": "array", "items": ["string", {"type": "fixed", "name": "F", "size": 2}]},
    "m": {"type": "map", "values": "double"},
    "items": {"type": "array", "items": ITEM},
}
DEFAULTS = {
    "y": True,
    "n": 1.5,
    "c": "b",
    "at": 5,
    "tags": ["t"],
    "m": {"k": 1},
    "items": [{"id": 1}],
}
ITEMS = [{"id": 1, "next": {"id": 2, "next": None}}, {"id": 3, "next": None}]
RECORD = {"y": True, "n": 2.5, "c": "b", "tags": ["x|y", "z"], "m": {"k": 0.5}, "items": ITEMS}
SOURCE = """syntax = "proto3";
import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto";
message Row { enum C { a = 0; b = 1; } message Item { sint64 id = 1; Item next = 2; }
  bool y = 1; oneof o { float n = 2; C c = 3; } google.protobuf.Timestamp at = 4;
  repeated string tags = 5; map<string, double> m = 6; repeated Item items = 7;
  google.protobuf.Struct x = 8; repeated fixed32 z = 9; string s = 10; sint32 i = 11; }"""


def avro_cases():
    schema = avro_record(TYPES)
    reader = avro_record(
        {name: (type, {"default": DEFAULTS[name]}) for name, type in TYPES.items()}
    )
    record = RECORD | {"at": datetime(2026, 1, 1, tzinfo=UTC)}
    records = [record, record | {"n": Decimal("1.25"), "tags": [b"ab"]}]
    text = json.dumps(reader).encode()
    for codec in "null", "deflate", "snappy", "zstandard", "bzip2":
        yield 0, b"", avro_file(schema, records, codec, 1)
    yield 0, text, avro_file(schema, records)
    yield 0, text, avro_file(avro_record({"y": "boolean", "n": "int"}), [{"y": True, "n": 3}])
    simple = avro_record({"y": "int", "n": ["null", "long"], "s": ["string", "null"]})
    yield 0, b"", avro_file(simple, [{"y": 1, "n": 70000, "s": "abc"}, {"y": 0}])
    yield 0x80, text, avro_bodies(schema, records)[1]


def protobuf_cases():
    protos = Protos({"row.proto": SOURCE})
    record = {key: value for key, value in RECORD.items() if key != "c"}
    record |= {
        "at": "2026-01-01T00:00:00Z",
        "x": {"k": [1, "a", None]},
        "z": [1, 2],
        "s": "a",
        "i": 3,
    }
    bodies = protos.bodies("Row", [record, {"c": "b"}, {}])
    descriptors = b"\x0a" + delimited([protos.files["row.proto"].SerializeToString()])
    yield 0, descriptors, delimited(bodies)
    yield 0x80, descriptors, bodies[0] + bodies[0]
    for indexes in b"\0", b"\4\0\0":  # the message is chosen as a registry's frame chooses it
        yield 0, descriptors + varint(19002 << 3 | 2) + delimited([indexes]), delimited(bodies)
    yield 0x80, descriptors, framed(1, bodies[0], b"\2\0")


def tfrecord_cases():
    bodies = tf_examples(
        [{"y": 1, "n": [0.5], "c": "b", "tags": ("x|y", ["z", "w"]), "at": 10**12}]
    )
    yield 0, b"", tfrecord(2 * bodies)
    yield 0x80, b"", bodies[0]


def by_format():
    cases = {"avro": avro_cases(), "protobuf": protobuf_cases(), "tfrecord": tfrecord_cases()}
    return {
        name: [
            bytes([first + n]) + schema + b"\n====\n" + file
            for first, schema, file in some
            for n in (0, 1, 2, 3, 4, 13)
        ]
        for name, some in cases.items()
    }
