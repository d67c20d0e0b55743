"""Messages from Confluent's own serialisers, through the real broker."""

import json
import subprocess
from pathlib import Path

from counting_model import times_trained
from messages import Protos, assert_same_examples, avro_record
from program import ROOT, Running, write
from streams import await_examples, live_job, train_to_end

FRAMES = ["id", "guid", "header"]


def send(topic, registry, *runs):
    """Each run is a format, a schema, a frame and the records."""
    python, script = (
        ROOT / "build/kafka/serializers/bin/python",
        Path(__file__).with_name("serialize.py"),
    )
    keys = "format", "schema", "frame", "records"
    text = json.dumps([dict(zip(keys, run, strict=True)) for run in runs])
    command = [python, script, topic.brokers, topic.name, registry.url]
    subprocess.run(command, input=text, text=True, check=True)


def test_every_format_and_frame_gives_the_examples_of_json_lines(topic, registry):
    protos = Protos({
        "user.proto": 'syntax = "proto3"; package shop; message User { int64 id = 1; }',
        "event.proto": """syntax = "proto3"; package shop; import "user.proto";
            import "google/protobuf/wrappers.proto";
            message First { int32 click = 1; }
            message Event { int32 click = 1; User user = 2; repeated string tags = 3;
                google.protobuf.DoubleValue price = 4; map<string, int32> counts = 5; }""",
    })  # fmt: skip
    write("descriptors", protos.descriptors)
    avro = avro_record({
        "click": "int",
        "user": avro_record({"id": "long"}, "User"),
        "tags": {"type": "array", "items": "string"},
        "price": ["null", "double"],
        "counts": {"type": "map", "values": "int"},
    })  # fmt: skip
    schemas = {"avro": avro, "protobuf": "shop.Event", "json": {"title": "Event", "type": "object"}}
    records = [
        {"click": n % 2, "user": {"id": n}, "tags": ["a b", f"t{n}"][: n % 3],
         "price": n / 4 if n % 5 else None, "counts": {"seen": n}}
        for n in range(20)
    ]  # fmt: skip
    runs = [(format, schemas[format], frame, records) for format in schemas for frame in FRAMES]
    runs += [("protobuf", "shop.First", frame, [{"click": 0}]) for frame in FRAMES]  # no bytes
    send(topic, registry, *runs)
    fields = {"click": "label", "user.id": "category", "tags": "categories"}
    fields |= {"price": "number", "counts.seen": "number"}
    settings = f"data.train={topic.address}", "kafka.stop=end", f"data.registry={registry.url}"
    assert_same_examples(fields, [record for run in runs for record in run[3]], *settings)


def test_a_live_job_follows_a_schema_that_gains_a_field(topic, registry, tally):
    def run(schema, frame, first, **more):
        records = [{"click": 1, "serial": n, **more} for n in range(first, first + 100)]
        return "avro", avro_record(schema), frame, records

    older = {"click": "int", "serial": "int"}
    newer = {"page": ("string", {"default": ""}), "click": "int", "serial": "long"}
    url = f"data.registry={registry.url}"
    with Running(*live_job(topic.address, url, config=tally)) as running:
        send(topic, registry, run(older, "id", 0), run(newer, "header", 100, page="home"))
        await_examples(running, 200)
        running.stop()
    send(topic, registry, run(newer, "header", 200, page="cart"), run(older, "id", 300))
    registry.close()
    train_to_end(topic, tally, url)
    assert times_trained() == [1] * 400
