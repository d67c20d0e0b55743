"""Schema Registry's framing, its outages and its logins, on mocks of Kafka and of it."""

import json
import socket
import subprocess
from pathlib import Path

import pytest
from cases import slow_cases
from containers import recordio
from counting_model import times_trained
from killing import kill_repeatedly
from messages import (
    CRITEO_AVRO,
    Protos,
    assert_same_examples,
    avro_bodies,
    avro_messages,
    avro_record,
    config_of,
    criteo_records,
    delimited,
    examples,
    framed,
    produce,
    proto3,
    refusal,
    write_records,
)
from program import Running, checkpoints, clicks, job, run, summary, train, weights, write
from streams import await_examples, await_health, live_job

from tools.kafka.registry import Registry

pytestmark = pytest.mark.mock_kafka

FIELDS = {"click": "label", "serial": "category"}
FIRST = avro_record({"click": "int", "serial": "long"})
SECOND = avro_record({"page": "string", "serial": "long", "click": "int"})


def numbered(first, end):
    return [{"click": 1, "serial": serial} for serial in range(first, end)]


def with_page(records):
    return [record | {"page": "home"} for record in records]


@pytest.fixture
def topic(cluster):
    """Returns a function that sends messages, and returns the setting that reads them."""
    cluster.ask("topic events 1")

    def send(messages):
        produce(cluster.brokers, "events", messages)
        return f"data.train={cluster.address('events')}"

    return send


def in_file(messages):
    return f"data.train={write('messages.recordio', recordio('go-none', messages))}"


def test_framed_json_needs_no_registry(topic):
    records = numbered(0, 20)
    messages = [
        framed(7, json.dumps(r, indent=r["serial"] % 2 or None).encode(), by_guid=r["serial"] > 9)
        for r in records
    ]
    assert_same_examples(FIELDS, records, topic(messages), "kafka.stop=end")
    assert_same_examples(FIELDS, records, in_file(messages))


def test_one_topic_may_mix_formats_and_frames(topic, registry):
    protos = proto3("""message Empty { int32 click = 1; }
        message Outer { message A {} message Row { int32 click = 1; int64 serial = 2; } }""")
    proto = registry.register(protos.files["row.proto"].SerializeToString())
    text = registry.register({"type": "object"}, kind="JSON")
    messages = avro_messages(registry, FIRST, numbered(0, 10))
    messages += avro_messages(registry, SECOND, with_page(numbered(10, 20)), by_guid=True)
    messages += [
        framed(proto, body, b"\4\2\2") for body in protos.bodies("Outer.Row", numbered(20, 30))
    ]
    messages += [framed(text, json.dumps(record).encode()) for record in numbered(30, 40)]
    messages += [
        b'{"click": 1, "serial": 40}',
        framed(proto, b"", b"\0"),
        *avro_messages(registry, FIRST, numbered(41, 42)),
    ]
    records = [*numbered(0, 41), {"click": 0}, *numbered(41, 42)]
    assert_same_examples(
        FIELDS, records, topic(messages), "kafka.stop=end", f"data.registry={registry.url}"
    )
    assert len(registry.requests) == len(set(registry.requests)) == 5


def test_bare_messages_need_only_the_stated_schema(cluster):
    records, protos = numbered(0, 20), proto3("message Row { int32 click = 1; int64 serial = 2; }")
    avsc = f"data.schema={write('row.avsc', json.dumps(FIRST))}"
    for name, setting, bodies in (
        ("avro", avsc, avro_bodies(FIRST, records)),
        ("protobuf", protos.setting("Row"), protos.bodies("Row", records)),
    ):
        cluster.ask(f"topic {name} 1")
        produce(cluster.brokers, name, bodies)
        source = f"data.train={cluster.address(name)}"
        assert_same_examples(FIELDS, records, source, "kafka.stop=end", setting)
    assert "needs data.registry" in refusal(FIELDS, in_file([framed(1, b"\2\2")]), avsc)


def test_references_are_followed(registry):
    user = avro_record({"id": "long"}, "shop.User")
    registry.register(user, "shop/user")
    number = registry.register(
        avro_record({"click": "int", "user": "shop.User"}), references=["shop/user"]
    )
    record = {"click": 1, "user": {"id": 7}}
    messages = [framed(number, *avro_bodies(avro_record({"click": "int", "user": user}), [record]))]

    protos = Protos({
        "id.proto": 'syntax = "proto3"; package shop; message User { int64 id = 1; }',
        "row.proto": """syntax = "proto3"; package shop.events; import "id.proto";
            import "google/protobuf/timestamp.proto";
            message Row { int32 click = 1; User user = 2; google.protobuf.Timestamp at = 3; }""",
    })  # fmt: skip
    dated = record | {"at": "2026-01-31T12:00:00Z"}
    bodies = protos.bodies("shop.events.Row", [dated])
    row = protos.files["row.proto"]
    registry.register(protos.files["id.proto"].SerializeToString(), "id.proto")
    for _ in "as protoc names types", "as the source names them":
        number = registry.register(row.SerializeToString(), references=["id.proto"])
        messages.append(framed(number, *bodies, b"\0"))
        for field in row.message_type[0].field[1:]:
            field.type_name = field.type_name.removeprefix(".shop").removeprefix(".")
            field.ClearField("type")

    fields, url = (
        {"click": "label", "user.id": "category", "at": "time"},
        f"data.registry={registry.url}",
    )
    assert_same_examples(fields, [record, dated, dated], in_file(messages), url)
    assert_same_examples(
        fields, [record, dated, dated], f"data.train={write('dump', delimited(messages))}", url
    )
    assert "/subjects/shop%2Fuser/versions/1?deleted=true" in registry.requests

    lacking = framed(registry.register(row.SerializeToString()), *bodies, b"\0")
    assert "the type User is not defined" in refusal(fields, in_file([lacking]), url)
    registry.gives_descriptors = False
    assert "Set data.schema = FILE::MESSAGE" in refusal(fields, in_file(messages), url, status=2)
    assert len(examples(fields, in_file(messages), url, protos.setting("Row"))) == 3


@pytest.mark.kills
@pytest.mark.parametrize("kills", slow_cases([0, 12], quick=["0"], sample=["12"]))
def test_a_job_goes_on_from_files_into_a_topic_whose_schema_gains_a_field(topic, registry, kills):
    records = criteo_records(clicks(3000 if kills else 300))
    third = len(records) // 3
    for record in records[: 2 * third]:
        record["C26"] = "unknown"
    newer = CRITEO_AVRO | {
        "fields": [
            CRITEO_AVRO["fields"][-1] | {"type": ["string", "null"], "default": "unknown"},
            *CRITEO_AVRO["fields"][:-1],
        ]
    }
    older = CRITEO_AVRO | {"fields": CRITEO_AVRO["fields"][:-1]}
    early = [
        {key: record[key] for key in record if key != "C26"}
        for record in records[third : 2 * third]
    ]
    source = topic(
        avro_messages(registry, older, early) + avro_messages(registry, newer, records[2 * third :])
    )
    settings = [
        *write_records("avro", records[:third]),
        source,
        "kafka.stop=end",
        "train.batch_size=10",
    ]
    settings += [
        f"data.registry={registry.url}",
        f"data.schema={write('row.avsc', json.dumps(newer))}",
    ]
    assert len(kill_repeatedly(job(*settings), kills).steps) >= min(kills, 10)
    assert "warning" not in train(*settings).stderr
    train(*write_records("jsonl", records), "train.batch_size=10", output="json")
    assert summary()["examples"] == len(records) and weights() == weights("json")


def test_an_exploded_message_resumes_in_its_middle(topic, registry, tally):
    schema = avro_record({"click": "int", "serial": {"type": "array", "items": "long"}})
    records = [{"click": 1, "serial": list(range(7 * n, 7 * n + 7))} for n in range(20)]
    settings = (
        topic(avro_messages(registry, schema, records)),
        "kafka.stop=end",
        "train.batch_size=5",
    )
    settings += f"data.registry={registry.url}", "data.explode=serial", "data.where=serial >= 10"
    for steps in 1, 2, 7, "":
        train(*settings, f"train.max_steps={steps}", config=tally)
    assert times_trained() == [1] * 130 and summary()["filtered_records"] == 10


def count_saved_records():
    state = Path(f"out/checkpoints/step_{checkpoints()[-1]}/state.json")
    return json.loads(state.read_text())["position"]["records"]


def test_known_schemas_outlast_an_outage_and_an_unknown_one_waits(topic, registry, tally):
    source = topic(avro_messages(registry, FIRST, numbered(0, 100)))
    url = f"data.registry={registry.url}"
    train(source, url, "kafka.stop=end", config=tally)
    registry.outage = 503
    topic(avro_messages(registry, FIRST, numbered(100, 200)))
    topic(avro_messages(registry, SECOND, with_page(numbered(200, 300))))
    arguments = live_job(source.split("=")[1], url, "kafka.connect_timeout=2s", config=tally)
    waiting = (
        r"events/0: offset 200: schema 2: the registry at \S+: it fails, with status 503; waiting"
    )
    with Running(*arguments, "train.save_every=0.1s") as running:
        running.says(waiting)
        await_examples(running, 200)
        running.until(lambda: count_saved_records() == 200)
        assert "schema 2" in await_health(running, 503)
        running.stop()
    with Running(*arguments) as running:
        running.says(waiting)
        registry.outage = None
        await_examples(running, 300)
        await_health(running, 200)
        running.says("schema 2: the registry has answered")
        running.stop()
    assert registry.requests.count("/schemas/ids/1") == 1

    registry.close()
    for first, setting in (300, url), (400, "data.registry="):
        topic(avro_messages(registry, FIRST, numbered(first, first + 50)))
        topic(avro_messages(registry, SECOND, with_page(numbered(first + 50, first + 100))))
        train(source, setting, "kafka.stop=end", config=tally)
    assert times_trained() == [1] * 500 and summary()["bad_records"] == 0


@pytest.mark.distributed
def test_the_checkpoint_has_the_schemas_of_every_trainer(registry, tally):
    def add_files(first):
        older = avro_messages(registry, FIRST, numbered(first, first + 64))
        newer = avro_messages(registry, SECOND, with_page(numbered(first + 64, first + 128)))
        for name, messages in ("a", older), ("b", newer):
            write(f"logs/{first}{name}", recordio("go-none", messages))

    settings = "data.train=logs", f"data.registry={registry.url}", "registry.timeout=1s"
    add_files(0)
    train(*settings, "dist.trainers=2", "data.shard=splits", config=tally)
    assert sorted(registry.requests) == ["/schemas/ids/1", "/schemas/ids/2"]
    registry.close()
    add_files(128)
    train(*settings, "dist.trainers=2", "data.shard=splits", config=tally)
    assert times_trained() == [1] * 256
    state = json.loads(Path(f"out/checkpoints/step_{checkpoints()[0]}/state.json").read_text())
    assert len(state["position"]["schemas"]["answers"]) == 2


def test_ids_that_were_saved_from_another_registry_are_asked_again(topic, registry, tally):
    source = topic(avro_messages(registry, FIRST, numbered(0, 10)))
    train(source, f"data.registry={registry.url}", "kafka.stop=end", config=tally)
    with Registry() as other:
        topic(avro_messages(other, SECOND, with_page(numbered(10, 20))))
        train(source, f"data.registry={other.url}", "kafka.stop=end", config=tally)
    assert times_trained() == [1] * 20


def test_a_signal_ends_a_request_that_gets_no_answer(tally):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"data.registry=http://127.0.0.1:{silent.getsockname()[1]}"
        silent.settimeout(60)
        with (
            Running(*job(in_file([framed(1, b"\2\2")]), url, config=tally)) as running,
            silent.accept()[0],
        ):
            running.process.terminate()
            assert running.process.wait(15) == 143


def test_the_wait_may_be_limited_and_another_address_is_tried(registry):
    with Registry() as dead:
        pass
    source = in_file(avro_messages(registry, FIRST, numbered(0, 3)))
    assert len(examples(FIELDS, source, f"data.registry={dead.url}, {registry.url}/")) == 3
    settings = f"data.registry={registry.url}", "registry.timeout=0.2s", "data.max_bad=9"
    said = refusal(FIELDS, in_file([framed(44, b"\2\2")]), *settings)
    assert (
        "byte 0: schema 44: " in said
        and "has no such schema" in said
        and "registry.timeout" in said
    )


def test_messages_that_cannot_be_read_are_bad_records(topic, registry):
    good = avro_messages(registry, FIRST, numbered(0, 2))
    proto = registry.register(proto3("message A {}").files["row.proto"].SerializeToString())
    (other,) = avro_messages(registry, avro_record({"x": "int"}), [{"x": 1}])
    bad = {
        "field serial runs past the end": good[0][:-1],
        "has bytes after its last field": good[0] + b"\0",
        "nothing follows the id": good[0][:5],
        "schema 3: none of its schema's fields": other,
        "no message indexes": framed(proto, b"\1"),
        "no message at the index": framed(proto, b"", b"\2\x10"),
    }  # fmt: skip
    source = topic([good[0], *bad.values(), good[1]])
    settings = source, f"data.registry={registry.url}", "kafka.stop=end", "data.max_bad=6"
    train(*settings, config=config_of(FIELDS))
    rejects = Path("out/rejects.jsonl").read_text().splitlines()
    assert summary()["examples"] == 2
    for offset, (said, reject) in enumerate(zip(bad, rejects, strict=True), 1):
        assert said in reject and f"events/0: offset {offset}" in reject


def test_a_missing_registry_is_named_and_loses_no_message(topic, registry, tally):
    settings = topic(avro_messages(registry, FIRST, numbered(0, 10))), "kafka.stop=end"
    assert "data.registry is not set" in train(*settings, config=tally, status=2).stderr
    train(*settings, f"data.registry={registry.url}", config=tally)
    assert times_trained() == [1] * 10


def test_tls_and_a_login_whose_secret_is_never_shown(tally):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=registry"
    request += " -keyout key.pem -out own.pem -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split()], check=True, capture_output=True)
    keys = write("keys.pem", Path("key.pem").read_text() + Path("own.pem").read_text())
    with Registry("ana:hush-right", keys) as registry:
        source = in_file(avro_messages(registry, FIRST, numbered(0, 50)))
        url, trust = f"data.registry={registry.url}", "registry.ca_file=own.pem"
        right, wrong = (
            ["registry.username=ana", f"registry.password=hush-{word}"]
            for word in ("right", "wrong")
        )
        results = {
            "registry.ca_file": train(source, url, *right, config=tally, status=1),
            "refuses the login": train(source, url, trust, *wrong, config=tally, status=1),
            "takes no login": train(
                source, url.replace("//", "//ana:hush@"), config=tally, status=2
            ),
            "is not an http": train(
                source, "data.registry=ftp://127.0.0.1", config=tally, status=2
            ),
            "50": train(source, url, trust, *right, config=tally),
            "": run(
                "init", "messages.recordio", "--label", "click", url, trust, *right, status=None
            ),
        }
    for said, result in results.items():
        assert said in result.stderr and "hush" not in result.stderr + result.stdout
    assert times_trained() == [1] * 50
    assert not any(
        b"hush" in path.read_bytes() for path in Path("out").rglob("*") if path.is_file()
    )
