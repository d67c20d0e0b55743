"""Avro files give the examples that fastavro's values give as JSON Lines."""

import io
import json
import random

import fastavro
import pytest
from program import run, write

RECORDS = {"simple": 3, "withUnion": 3, "syncInMeta": 6001, "weather": 5}
RECORDS |= {f"weather-{kind}": 5 for kind in ("deflate", "snappy", "sorted", "zstd")}


def names_in(value, name=""):
    if isinstance(value, dict):
        return {n for key, item in value.items() for n in names_in(item, f"{name}{key}.")}
    if isinstance(value, list):
        return {n for item in value for n in names_in(item, name)}
    return set() if value is None else {name[:-1]}


def is_single(value):
    return isinstance(value, str | int)


def assert_same_values(path, records, *settings):
    """Every name is a field. The files have no label, so a single value serves as one too."""
    names = sorted(names_in(records))
    label = next(name for name in names if all(is_single(r.get(name)) for r in records))
    lines = [f'"{name}" = {"label x, " * (name == label)}categories |\n' for name in names]
    config = write("job.conf", "[fields]\n" + "".join(lines))
    write("rows.jsonl", "".join(json.dumps(r, default=bytes.decode) + "\n" for r in records))
    ours, theirs = (
        run("inspect", "-c", config, "-n", 10000, *source).stdout.splitlines()
        for source in ([f"data.train={path}", *settings], ["data.train=rows.jsonl"])
    )
    assert len(ours) == len(records) and ours == theirs
    assert set(json.loads(ours[0])) == set(names)


def test_every_file_is_listed(data):
    assert {path.stem for path in data.glob("formats/avro/*.avro")} == set(RECORDS)


@pytest.mark.parametrize("name", RECORDS)
def test_apaches_files(data, name):
    path = data / f"formats/avro/{name}.avro"
    content = path.read_bytes()
    if name == "syncInMeta":  # fastavro takes all metadata for UTF-8, and these have the marker
        content = content.replace(content[-16:], 16 * b"-")
    records = list(fastavro.reader(io.BytesIO(content)))
    assert len(records) == RECORDS[name]
    assert_same_values(path, records)


def test_the_weather_is_as_recorded_also_by_its_own_schema(data):
    folder = data / "formats/avro"
    records = [json.loads(line) for line in (folder / "weather.json").read_text().splitlines()]
    assert_same_values(folder / "weather.avro", records, f"data.schema={folder}/weather.avsc")


def draw_interop(chance):
    def word():
        return "".join(chance.choices("abcé字", k=chance.randint(1, 12)))

    def node(depth):
        children = [node(depth - 1) for _ in range(chance.randint(0, depth))]
        return {"label": word(), "children": children}

    return {
        "intField": chance.randint(-(2**31), 2**31 - 1),
        "longField": chance.randint(-(2**63), 2**63 - 1),
        "stringField": word(),
        "boolField": chance.random() < 0.5,
        "floatField": chance.randint(-999, 999) / 8,
        "doubleField": chance.uniform(-1e6, 1e6),
        "bytesField": word().encode(),
        "nullField": None,
        "arrayField": [chance.uniform(1, 2) for _ in range(chance.randint(0, 4))],
        "mapField": {key: {"label": word()} for key in chance.sample("xyz", 2)},
        "unionField": chance.choice([True, 2.5, [word().encode(), b"b"]]),
        "enumField": chance.choice("ABC"),
        "fixedField": f"{chance.getrandbits(60):015x}z".encode(),
        "recordField": node(3),
    }


def write_interop(data, codec):
    schema, chance = json.loads((data / "formats/avro/interop.avsc").read_text()), random.Random(1)
    with open("rows.avro", "wb") as file:
        records = (draw_interop(chance) for _ in range(300))
        fastavro.writer(file, schema, records, codec, sync_interval=4000)
    return schema


def read(reader_schema=None):
    with open("rows.avro", "rb") as file:
        return list(fastavro.reader(file, reader_schema))


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_every_type_in_every_codec(data, codec):
    write_interop(data, codec)
    assert_same_values("rows.avro", read())


def test_a_readers_schema_resolves_as_it_does_in_fastavro(data):
    schema = write_interop(data, "null")
    fields = {field["name"]: field for field in schema["fields"]}
    fields["intField"]["type"] = ["null", "double"]
    fields["bytesField"]["type"] = "string"
    fields["stringField"] |= {"name": "text", "aliases": ["stringField"]}
    fields["enumField"]["type"] |= {"symbols": ["C", "Z", "A"], "default": "Z"}
    fields["recordField"]["type"]["fields"] += [{"name": "rank", "type": "int", "default": 7}]
    del fields["arrayField"]
    schema["fields"] = [*reversed(fields.values()), {"name": "new", "type": "long", "default": -1}]
    write("reader.avsc", json.dumps(schema))
    assert_same_values("rows.avro", read(schema), "data.schema=reader.avsc")
