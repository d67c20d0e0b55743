"""Writes Avro, Protobuf and TFRecord with Apache's and Google's own libraries, and sends messages.

A record is a dict, as it would be in JSON Lines."""

import io
import json
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import avro.datafile
import avro.io
import avro.schema
from containers import masked, varint
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from program import NAMES, run, write

from tools.kafka.registry import guid_of


def avro_record(fields, name="Row"):
    """A schema, from each field's name to its type, or to its type and its other attributes."""
    pairs = {
        key: value if isinstance(value, tuple) else (value, {}) for key, value in fields.items()
    }
    listed = [{"name": key, "type": type, **more} for key, (type, more) in pairs.items()]
    return {"type": "record", "name": name, "fields": listed}


def avro_file(schema, records, codec="null", per_block=100):
    out = io.BytesIO()
    parsed = avro.schema.parse(json.dumps(schema))
    writer = avro.datafile.DataFileWriter(out, avro.io.DatumWriter(), parsed, codec)
    for count, record in enumerate(records, 1):
        writer.append(record)
        if count % per_block == 0:
            writer.flush()
    writer.flush()
    return out.getvalue()


def avro_bodies(schema, records):
    writer, bodies = avro.io.DatumWriter(avro.schema.parse(json.dumps(schema))), []
    for record in records:
        writer.write(record, avro.io.BinaryEncoder(out := io.BytesIO()))
        bodies.append(out.getvalue())
    return bodies


def framed(number, body, indexes=b"", by_guid=False):
    """In Schema Registry's frame. For Protobuf, a zero byte is the first message's `indexes`."""
    frame = b"\1" + guid_of(number).bytes if by_guid else struct.pack(">bI", 0, number)
    return frame + indexes + body


def avro_messages(registry, schema, records, **options):
    number = registry.register(schema)
    return [framed(number, body, **options) for body in avro_bodies(schema, records)]


class Protos:
    """Compiles some sources, from each file's name to its text. The last may import the others."""

    def __init__(self, sources):
        with tempfile.TemporaryDirectory() as folder:
            for name, text in sources.items():
                write(Path(folder, name), text)
            command = ["protoc", "-I.", "-I/usr/include", "--include_imports", "-oset", *sources]
            subprocess.run(command, cwd=folder, check=True)
            self.descriptors = Path(folder, "set").read_bytes()
        self.files = {
            f.name: f for f in descriptor_pb2.FileDescriptorSet.FromString(self.descriptors).file
        }
        self.pool = descriptor_pool.DescriptorPool()
        for file in self.files.values():
            self.pool.Add(file)
        self.factory = message_factory.MessageFactory(self.pool)

    def setting(self, name):
        return f"data.schema={write(f'{name}.desc', self.descriptors)}::{name}"

    def bodies(self, name, records):
        kind = self.factory.GetPrototype(self.pool.FindMessageTypeByName(name))
        parsed = (
            json_format.ParseDict(record, kind(), descriptor_pool=self.pool) for record in records
        )
        return [message.SerializeToString() for message in parsed]


def proto3(messages):
    return Protos({"row.proto": f'syntax = "proto3"; {messages}'})


def delimited(bodies):
    return b"".join(varint(len(body)) + body for body in bodies)


def tfrecord(bodies):
    def checked(data):
        return data + struct.pack("<I", masked(data))

    return b"".join(checked(struct.pack("<Q", len(body))) + checked(body) for body in bodies)


@cache
def example_protos():
    return proto3("""
        message BytesList { repeated string value = 1; }
        message FloatList { repeated float value = 1; }
        message Int64List { repeated int64 value = 1; }
        message Feature {
            oneof kind { BytesList str = 1; FloatList float = 2; Int64List int = 3; } }
        message Features { map<string, Feature> feature = 1; }
        message FeatureList { repeated Feature feature = 1; }
        message FeatureLists { map<string, FeatureList> feature_list = 1; }
        message Example { Features features = 1; FeatureLists feature_lists = 2; }""")


def as_feature(value):
    values = value if isinstance(value, list) else [value]
    return {type(values[0]).__name__: {"value": values}} if values and value is not None else {}


def tf_examples(records):
    """A value that is a tuple becomes the steps of a SequenceExample."""
    examples = []
    for record in records:
        steps = {name: value for name, value in record.items() if isinstance(value, tuple)}
        features = {name: as_feature(record[name]) for name in record if name not in steps}
        lists = {name: {"feature": list(map(as_feature, value))} for name, value in steps.items()}
        examples.append({"features": {"feature": features}})
        if lists:
            examples[-1]["feature_lists"] = {"feature_list": lists}
    return example_protos().bodies("Example", examples)


CRITEO_TYPES = {name: "string" if name[0] == "C" else "long" for name in NAMES}
CRITEO_AVRO = avro_record({name: ["null", type] for name, type in CRITEO_TYPES.items()})


def criteo_records(tsv):
    """The rows of a log in Criteo's layout. An empty cell is None."""
    kinds = [int if type == "long" else str for type in CRITEO_TYPES.values()]
    return [
        {
            name: kind(cell) if cell else None
            for name, kind, cell in zip(NAMES, kinds, line.split("\t"), strict=True)
        }
        for line in tsv.splitlines()
    ]


@cache
def criteo_protos():
    types = {name: type.replace("long", "int64") for name, type in CRITEO_TYPES.items()}
    fields = (f"optional {type} {name} = {n};" for n, (name, type) in enumerate(types.items(), 1))
    return proto3(f"message Row {{ {' '.join(fields)} }}")


def write_records(format, records, schema=CRITEO_AVRO, protos=None, name="rows"):
    """Writes a file, and returns the settings that train on it. The message must be named Row."""
    settings = [f"data.train={name}.{format}"]
    if format == "avro":
        content = avro_file(schema, records, "deflate")
    elif format == "protobuf":
        protos = protos or criteo_protos()
        content = delimited(protos.bodies("Row", records))
        settings.append(protos.setting("Row"))
    elif format == "tfrecord":
        content = tfrecord(tf_examples(records))
    else:
        content = "".join(json.dumps(record) + "\n" for record in records)
    write(f"{name}.{format}", content)
    return settings


def produce(brokers, topic, messages, partition=0):
    """Sends binary messages to the mock cluster or a real one. They have arrived on return."""
    mark = "<end-of-message>"
    command = ["kcat", "-P", "-b", brokers, "-t", topic, "-p", str(partition), "-D", mark]
    subprocess.run(command, input=mark.encode().join(messages), check=True)


def config_of(fields):
    """Writes a config with these [fields]."""
    lines = (f'"{name}" = {role}\n' for name, role in fields.items())
    return write("fields.conf", "[fields]\n" + "".join(lines))


def examples(fields, *settings):
    shown = run("inspect", "-c", config_of(fields), "-n", 100_000, *settings).stdout
    return [json.loads(line) for line in shown.splitlines()]


def refusal(fields, *settings, status=1):
    return run("inspect", "-c", config_of(fields), "-n", 0, *settings, status=status).stderr


def assert_same_examples(fields, records, *settings, count=None):
    """The settings must give what the records give as JSON Lines. Returns those examples."""
    common = [s for s in settings if s.split("=")[0] in ("data.where", "data.explode")]
    expected = examples(fields, *write_records("jsonl", records, name="expected"), *common)
    assert len(expected) == (count or len(records))
    assert examples(fields, *settings) == expected
    return expected
