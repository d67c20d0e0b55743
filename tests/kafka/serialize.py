"""Sends records with Confluent's own serialisers. It runs in install_serializers.sh's environment.

    serialize.py BROKERS TOPIC REGISTRY <runs.json

Each run has a `format`, a `schema`, a `frame` and its `records`. For Protobuf the schema is the
name of a message in the file `descriptors`."""

import json
import sys
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, json_format, message_factory

FRAMES = {
    "id": prefix_schema_id_serializer,
    "header": header_schema_id_serializer,
    "guid": lambda payload, _, schema_id: schema_id.guid_to_bytes() + payload,
}


def open_serializer(run, client):
    settings = {"schema.id.serializer": FRAMES[run["frame"]]}
    if run["format"] == "avro":
        return AvroSerializer(client, json.dumps(run["schema"]), conf=settings)
    if run["format"] == "json":
        return JSONSerializer(json.dumps(run["schema"]), client, conf=settings)
    files = descriptor_pb2.FileDescriptorSet.FromString(Path("descriptors").read_bytes()).file
    kind = message_factory.GetMessages(files)[run["schema"]]
    serialize = ProtobufSerializer(kind, client, settings)
    return lambda record, context: serialize(json_format.ParseDict(record, kind()), context)


def main(brokers, topic, registry):
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True})
    for run in json.load(sys.stdin):
        serialize = open_serializer(run, SchemaRegistryClient({"url": registry}))
        for record in run["records"]:
            context = SerializationContext(topic, MessageField.VALUE, [])
            value = serialize(record, context)
            assert bool(context.headers) == (run["frame"] == "header")
            producer.produce(topic, value, partition=0, headers=context.headers)
    return producer.flush(120)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
