"""conf/ctr-history.conf: a month of Parquet on MinIO, and then an Avro topic."""

from columnar_files import criteo_table, write_jsonl, write_table
from killing import kill_repeatedly
from messages import CRITEO_AVRO, avro_messages, criteo_records, produce
from program import ROOT, clicks, job, summary, train, weights

CONFIG = ROOT / "conf/ctr-history.conf"


def test_a_month_of_parquet_leads_into_a_topic_whose_schema_gains_a_field(
    bucket, cluster, registry, monkeypatch
):
    lines, history = clicks(1930).splitlines(True), 31 * 30
    for day in range(31):
        table = criteo_table("".join(lines[30 * day : 30 * day + 30]))
        bucket.put(f"clicks/day=2026-01-{day + 1:02}/part-0.parquet", write_table("t", table))
    records = criteo_records("".join(lines))
    for number, record in enumerate(records[1400:]):
        record["page"] = f"page {number % 5}"
    page = {"name": "page", "type": "string", "default": ""}
    newer = CRITEO_AVRO | {"fields": [page, *CRITEO_AVRO["fields"]]}
    messages = avro_messages(registry, CRITEO_AVRO, records[history:1400])
    cluster.ask("topic clicks 1")
    produce(cluster.brokers, "clicks", messages + avro_messages(registry, newer, records[1400:]))
    monkeypatch.setenv("HISTORY", f"{bucket.url}/clicks")
    monkeypatch.setenv("BROKERS", cluster.brokers)
    monkeypatch.setenv("REGISTRY", registry.url)

    # The mock cluster cannot look offsets up by time.
    settings = "train.batch_size=5", "kafka.start=beginning", "kafka.stop=end"
    assert len(kill_repeatedly(job(*settings, config=CONFIG), 10).steps) == 10
    for steps in 250, "":
        assert "no effect" not in train(*settings, f"train.max_steps={steps}", config=CONFIG).stderr
    as_json = f"data.train={write_jsonl('all.jsonl', records)}"
    train(as_json, settings[0], config=CONFIG, output="json")
    assert summary()["examples"] == len(records) and weights() == weights("json")
