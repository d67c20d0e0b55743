"""Inputs and models on S3, against MinIO."""

import gzip
import io
import itertools
import os
import ssl
import tarfile
from pathlib import Path

import faulty_logs
import pyarrow.parquet
import pytest
from columnar_files import KINDS, criteo_table, examples, numbered_table, real_criteo, write_table
from counting_model import numbered, times_trained
from killing import kill_repeatedly
from program import CTR, Running, checkpoints, clicks, job, outcome, run, summary, train, write
from publishing import links, publish_in_turns
from scope_jobs import make_certificate
from stores import KEY, SECRET
from texts import train_text
from web import fetch, metrics_of, url_in

FIELDS = {"click": "label", "serial": "category"}


def test_criteo_in_every_format_trains_to_the_bits_of_its_tsv_through_kills(data, bucket):
    lines = real_criteo(data).splitlines(True)
    write("log.tsv", "".join(lines))
    parts = ["".join(lines[len(lines) * i // 7 : len(lines) * (i + 1) // 7]) for i in range(7)]
    for number, kind in enumerate(KINDS):
        bucket.put(f"log/{number + 7}", write_table("t", criteo_table(parts[number]), kind, 700))
    bucket.put("log/11", parts[4])
    bucket.put("log/12", gzip.compress(parts[5].encode()))
    run("convert", "-c", CTR, f"data.train={write('last.tsv', parts[6])}", "last.recordio")
    bucket.put("log/13", Path("last.recordio"))
    settings = "train.batch_size=128", "model.type=linear"
    train("data.train=log.tsv", *settings, output="text")
    kills = kill_repeatedly(job(f"data.train={bucket.url}/log/", *settings), 10)
    train(f"data.train={bucket.url}/log/", *settings)
    assert len(kills.steps) == 10 and outcome() == outcome("text")


def test_objects_prefixes_globs_and_members(bucket):
    for day in 1, 2, 10:
        bucket.put(
            f"logs/day={day}/part 0+.parquet", write_table("t", numbered_table(day, day + 1))
        )
        bucket.put(f"logs/day={day}/_SUCCESS", "")
    bucket.put("logs/_temporary/0/part", "not data")
    bucket.put("logs-old/part.csv", numbered(99, 100))
    with tarfile.open("all.tgz", "w:gz") as archive:
        archive.add(write("a.csv", numbered(7, 8)))
        archive.add(write_table("b", numbered_table(8, 9), "orc"))
    bucket.put("all.tgz", Path("all.tgz"))

    def serials(name, *settings):
        return [int(row["serial"]) for row in examples(f"{bucket.url}/{name}", FIELDS, *settings)]

    assert serials("logs") == serials("logs/*/*.parquet") == [1, 2, 10]
    assert serials("logs/day=?") == [1, 2] and serials("logs/day={2,10}/") == [2, 10]
    assert serials("logs", "data.where=day > 1") == [2, 10]
    assert serials("logs/day=2/part 0+.parquet") == [2]
    assert serials("all.tgz") == [7, 8] and serials("all.tgz::b") == [8]
    assert serials("logs-old", "data.pipe_command=sed s/99/98/") == [98]
    assert serials("") == [7, 8, 1, 2, 10, 99]
    for name in "log", "logs/*.orc":
        assert "matches no object" in train(f"data.train={bucket.url}/{name}", status=1).stderr
    assert "s3://absent/a" in train("data.train=s3://absent/a", status=1).stderr


def test_only_the_chosen_columns_are_fetched_and_trainers_share_row_groups(tally, bucket, proxy):
    table = numbered_table(0, 4000) | {"unused": [os.urandom(2000) for _ in range(4000)]}
    url = bucket.put("t", write_table("t", table))
    train(f"data.train={url}", config=tally, output="alone")
    assert sum(last + 1 - first for first, last, _ in proxy.reads) < Path("t").stat().st_size / 10
    train(
        f"data.train={url}",
        "data.shard=splits",
        "data.split_size=1M",
        "--trainers",
        2,
        config=tally,
    )
    assert times_trained() == [1] * 4000 and summary()["dist"]["examples"] == [2000, 2000]


@pytest.mark.parametrize("marker", ["", "_SUCCESS"])
def test_a_followed_prefix(tally, bucket, marker):
    settings = "data.follow=true", f"data.done_marker={marker}", "train.save_every=1"
    arguments = job(f"data.train={bucket.url}/inbox", *settings, config=tally)
    if marker:
        bucket.put("inbox/0/unfinished", numbered(5000, 5320))
    for days in [1, 2], [3]:
        with Running(*arguments) as running:
            running.says("training")
            for day in days:
                table = write_table("t", numbered_table(320 * day, 320 * day + 320))
                bucket.put(f"inbox/{day}/part", table)
                bucket.put(f"inbox/{day}/_SUCCESS", "")
                running.until(lambda day=day: checkpoints()[-1:] == [10 * day])
            running.stop()
    assert times_trained() == [1] * 960


def put_long_input(bucket, kind, first=0):
    if kind == "csv":
        return bucket.put("t", numbered(first + 100000, first + 180000))
    return bucket.put("t", write_table("t", numbered_table(first, first + 80000), kind, 20000))


@pytest.mark.parametrize("kind", ["csv", "parquet", "orc"])
def test_a_broken_read_is_repeated_from_its_offset(tally, bucket, proxy, kind):
    url = put_long_input(bucket, kind)
    faults = itertools.cycle(["cut", None, "drop", None, (503, b""), None])
    proxy.fault = lambda method, wanted: next(faults) if wanted else None
    settings = f"data.train={url}", "train.batch_size=4000", "data.readers=1"
    assert "trying again" in train(*settings, config=tally).stderr
    assert times_trained() == [1] * 80000
    broken, repeated = proxy.reads[::2], proxy.reads[1::2]
    assert [read[:2] for read in broken] == [read[:2] for read in repeated]
    assert len(broken) >= 3 and broken[-1][0] > 0


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_an_object_that_is_replaced_while_it_is_read_stops_the_job(tally, bucket, proxy, kind):
    url = put_long_input(bucket, kind)

    def replace_later(method, wanted):
        if wanted and len(proxy.reads) == (2 if kind == "csv" else 5):
            put_long_input(bucket, kind, first=200000)

    proxy.fault = replace_later
    settings = f"data.train={url}", "train.batch_size=4000"
    log = train(*settings, config=tally, status=1).stderr
    assert f"{url}: " in log and "the object was replaced" in log
    proxy.fault = lambda method, wanted: None
    log = train(*settings, config=tally, status=2).stderr
    assert "no longer the same" in log or "it has changed since" in log


def test_an_outage_ends_at_the_timeout_or_at_a_signal(bucket, proxy):
    url = bucket.put("t", clicks(100))
    proxy.fault = lambda method, wanted: "drop" if wanted else None
    log = train(f"data.train={url}", "job.store_timeout=0.3s", status=1).stderr
    assert "0.3 s of job.store_timeout" in log
    with Running(*job(f"data.train={url}")) as running:
        running.says("trying again")
        running.stop()


def test_credentials_come_from_a_profile_and_are_never_shown(bucket, proxy, monkeypatch):
    url = bucket.put("t", clicks(100))
    logs = [train(f"data.train={url}", f"publish.to={bucket.url}/models").stderr]
    wrong = train(f"data.train={url}", env={"AWS_SECRET_ACCESS_KEY": f"{SECRET}2"}, status=1).stderr
    assert "ACCESS_DENIED" in wrong and "trying again" not in wrong
    inline = f"s3://{KEY}:{SECRET}@{bucket.name}/t"
    logs += [wrong, train(f"data.train={inline}", status=2).stderr]
    logs += [train(f"data.train={url}", f"publish.to={inline}", status=2).stderr]
    logs += [run("predict", inline, status=2).stderr]
    endpoint = {"AWS_ENDPOINT_URL": proxy.url.replace("//", f"//{KEY}:{SECRET}@")}
    logs += [train(f"data.train={url}", env=endpoint, status=1).stderr]

    echo = f"<Error><Code>AccessDenied</Code><Message>not {SECRET}!</Message></Error>".encode()
    proxy.fault = lambda method, wanted: (403, echo) if wanted else None
    logs += [run("init", url, status=1).stderr]
    assert "not ***!" in logs[-1]
    logs += [
        path.read_text(errors="replace") for path in Path("out").rglob("*.*") if path.is_file()
    ]
    assert not [log for log in logs if SECRET in log]

    profile = f"[mine]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(write("keys", profile).resolve()))
    monkeypatch.setenv("AWS_PROFILE", "mine")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://{bucket.address}")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    train(f"data.train={url}", output="profile")


def test_https_needs_a_trusted_certificate(bucket, proxy):
    url = bucket.put("t", numbered(0, 3))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(make_certificate(), "key.pem")
    proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
    secure = {"AWS_ENDPOINT_URL": proxy.url.replace("http", "https")}
    refused = train(f"data.train={url}", env=secure, status=1).stderr
    assert "certificate" in refused and "trying again" not in refused
    assert len(examples(url, FIELDS, env=secure | {"AWS_CA_BUNDLE": "certificate.pem"})) == 3


def test_a_final_model_is_published_once_and_scores_from_the_store(bucket):
    models, rows = f"{bucket.url}/models", bucket.put("rows.tsv", clicks(50))
    assert "holds no model" in run("predict", models, rows, status=1).stderr
    for steps, versions in (5, 1), (5, 1), (8, 2), (9, 2):
        train("data.train=synth:1000", f"train.max_steps={steps}", f"publish.to={models}/")
        assert len(bucket.names("models")) == versions
    bucket.put("models/base_9999999999999/model.safetensors", "its upload was interrupted")
    for path in Path("out/model").iterdir():
        bucket.put(f"copied/model/{path.name}", path)
    Path("temporary").mkdir()
    expected = run("predict", "out/model", rows).stdout
    for url in models, f"{bucket.url}/copied", f"{bucket.url}/copied/model":
        assert run("predict", url, rows, env={"TMPDIR": "temporary"}).stdout == expected
    assert not os.listdir("temporary")
    assert run("eval", models, rows).stdout == run("eval", "out/model", rows).stdout
    run("predict", models, rows, "--parquet", f"{bucket.url}/scores.parquet")
    scores = pyarrow.parquet.read_table(io.BytesIO(bucket.get("scores.parquet")))["probability"]
    assert scores.to_pylist() == pytest.approx(list(map(float, expected.split())))

    train_text("classify", f"publish.to={bucket.url}/texts", output="texts")
    scored = [run("predict", at, stdin="a b\n").stdout for at in ("texts", f"{bucket.url}/texts")]
    assert scored[0] == scored[1]


def test_quantized_rows_go_to_the_store_and_score_from_it(bucket):
    models, rows = f"{bucket.url}/models", clicks(20)
    settings = f"publish.to={models}", "publish.precision=int8"

    def assert_stored():
        stored, small, exact = (
            run("predict", at, stdin=rows).stdout for at in (models, "out/published", "out/model")
        )
        assert stored == small != exact

    for _ in range(2):
        train("data.train=synth:1000", *settings)
        assert len(bucket.names("models")) == 1
    assert_stored()
    publish_in_turns(2, *settings, "--continue")
    assert_stored()


def test_ranks_publish_to_the_store_and_their_checkpoint_scores_from_it(bucket):
    models, rows = f"{bucket.url}/models", clicks(50)
    train("data.train=synth:320", f"publish.to={models}", "--trainers", 2)
    for path in Path("out/checkpoints/step_10").iterdir():
        bucket.put(f"checkpoint/{path.name}", path)
    assert Path("out/checkpoints/step_10/shard_1.model.safetensors").exists()
    for url in models, f"{bucket.url}/checkpoint":
        assert run("predict", url, stdin=rows).stdout == run("predict", "out", stdin=rows).stdout


def test_serve_follows_the_store_and_training_outlasts_an_outage(bucket, proxy):
    models, rows = f"{bucket.url}/models", clicks(20)
    with Running("serve", models, "--listen", "127.0.0.1:0", "job.store_timeout=0s") as server:
        url = url_in(server)
        server.says("waiting for a model in s3://")

        def is_current():
            local = run("predict", "out/published", stdin=rows).stdout
            return fetch(url, "/score", rows).text == local

        publish_in_turns(3, f"publish.to={models}")
        server.until(is_current, pause=0.1)
        served = fetch(url, "/score", rows).text

        proxy.fault = lambda method, wanted: "drop" if method == "PUT" else None
        publish_in_turns(3, f"publish.to={models}", seed=3)
        proxy.fault = lambda method, wanted: "drop"
        server.until(lambda: metrics_of(url)["pipeline_chain_broken"], pause=0.1)
        assert fetch(url, "/score", rows).text == served and not is_current()

        proxy.fault = lambda method, wanted: None
        publish_in_turns(0, f"publish.to={models}")
        server.until(is_current, pause=0.1)
        server.stop()
    assert bucket.names("models") == sorted(os.listdir("out/published"))
    first = links()[0]
    with Running("serve", models, "--listen", "127.0.0.1:0", f"serve.pin={first}") as server:
        server.says(f"loaded version {first}")
        server.stop()
    publish_in_turns(1, f"publish.to={models}", "publish.keep=1", seed=6)
    assert bucket.names("models") == sorted(os.listdir("out/published"))


def test_a_guard_takes_the_scorers_of_a_store_back(bucket):
    models, rows = f"{bucket.url}/models", faulty_logs.faulty_rows(faulty_logs.outage)
    start, request = faulty_logs.START, faulty_logs.HEADER + faulty_logs.as_csv(rows[:20])
    faulty_logs.feed("0", rows[: start + 400])
    arguments = faulty_logs.guarded_job(
        *faulty_logs.LIVE, "publish.every=10ms", f"publish.to={models}"
    )
    with (
        Running(*arguments) as trainer,
        Running("serve", models, "--listen", "127.0.0.1:0") as server,
    ):
        url = url_in(server)
        server.says("loaded version")
        faulty_logs.feed("1", rows[start + 400 : start + 5000])
        step = int(trainer.says(r"returns to step (\d+)")[1])
        faulty_logs.train_on(rows, f"train.max_steps={step}", output="good")
        good = run("predict", "good", stdin=request).stdout
        server.until(lambda: fetch(url, "/score", request).text == good, pause=0.1)
