"""Publishing, `serve`, the trainer's metrics endpoint, and libpipeline."""

import json
import os
import random
import resource
import select
import shutil
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from program import BUILD, NAMES, ROOT, Running, clicks, job, run, summary, train, write
from publishing import EVICTING, link, links, publish_in_turns
from web import connect, fetch, metrics_of, serving, url_in


def request():
    return clicks(100, "--seed", 5)


def predicted(model="out/model"):
    return run("predict", model, stdin=request()).stdout


def version_of(server):
    return metrics_of(server.url)["pipeline_model_version"]


@pytest.mark.tsan
def test_serve_answers_as_predict_does():
    train("data.train=synth:2000")
    rows = [row.split("\t") for row in request().splitlines()]
    unlabelled = "".join("\t".join(row[1:]) + "\n" for row in rows)
    records = [dict(zip(NAMES[1:], row[1:], strict=True)) for row in rows]
    objects, indented = (
        "".join(json.dumps(r, indent=n) + "\n" for r in records) for n in (None, 1)
    )
    backwards = "".join(",".join(row[::-1]) + "\r\n" for row in [NAMES, *rows])
    with serving(model="out/model") as server:
        connection = connect(server.url)
        for body in [request(), unlabelled, objects, json.dumps(records), indented, backwards] * 2:
            connection.request("POST", "/score", body)
            reply = connection.getresponse()
            assert reply.read().decode() == predicted() and reply.headers["X-Model-Version"] == "63"
        assert fetch(server.url, "/score", request() * 50).text == predicted() * 50
        assert metrics_of(server.url)["pipeline_rows_scored_total"] == 6200


@pytest.mark.tsan
@pytest.mark.parametrize("indent", [None, 1])
def test_predict_answers_each_object_as_it_arrives(indent):
    train("data.train=synth:64")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with Running("predict", "out", **pipes) as scorer:
        for value in "ab":
            for line in json.dumps({"C1": value}, indent=indent).split("\n"):
                scorer.process.stdin.write(f"{line}\n".encode())
            scorer.until(lambda: select.select([scorer.process.stdout], [], [], 0)[0])
            assert 0 < float(scorer.process.stdout.readline()) < 1


def test_bad_requests_are_refused_with_the_reason():
    train("data.train=synth:64")
    rows = request().splitlines()
    rows[41] = rows[41].replace("\t", "\t<b>", 1)
    with serving("serve.max_body=100K", "serve.token=sesame", "job.threads=1") as server:
        key = {"Authorization": "Bearer sesame"}
        bad = fetch(server.url, "/score", "\n".join(rows), key)
        assert bad.status == 400 and "line 42: field I1" in bad.text
        assert bad.headers["Content-Type"].startswith("text/plain")
        assert fetch(server.url, "/score", "", key).status == 400
        assert fetch(server.url, "/score", "", {**key, "Content-Length": "999999"}).status == 413
        assert fetch(server.url, "/score", iter([request().encode()] * 9), key).status == 413
        for wrong in (
            {},
            {"Authorization": "Bearer sesam"},
            {"Authorization": "Bearer sesamesesame"},
        ):
            assert fetch(server.url, "/score", "x", wrong).status == 401
        assert [fetch(server.url, path).status for path in ("/score", "/", "/healthz")] == [
            405,
            404,
            200,
        ]
        assert fetch(server.url, "/score", request(), key).text == predicted()
        assert "sesame" not in server.log


def mutated(chance, message):
    odd = [b"\r\n", b"\0", b"\xff", b"%00", b" ", b":", b"-1", b"f" * 17, b"9" * 20, b"\t" * 9000]
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(min(len(message), chance.choice([120, 9999])) + 1)
        end = start + chance.choice([0, 1, 4, 30, len(message)])
        piece = chance.choice([*odd, b"", chance.randbytes(3), message[start:end] * 2])
        message = message[:start] + piece + message[end:]
    return message


@pytest.mark.tsan
def test_the_server_still_answers_after_malformed_requests():
    train("data.train=synth:64")
    body = clicks(2).encode()
    post = b"POST /score HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer sesame\r\n"
    sized = b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    chunked = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    get = b"GET /metrics?a=b HTTP/1.1\r\nHost: a\r\n\r\n"
    messages = [post + sized, post + chunked, post + b"Expect: 100-continue\r\n" + sized + get, get]
    chance = random.Random(1)
    with serving("serve.token=sesame", "serve.max_body=64K", "job.threads=1") as server:
        address = ("127.0.0.1", int(server.url.rsplit(":", 1)[1]))
        for _ in range(600):
            # The server may hang up at any point. One that is stuck times out.
            with socket.create_connection(address, 20) as client, suppress(ConnectionError):
                client.sendall(mutated(chance, chance.choice(messages)))
                with suppress(OSError):
                    client.shutdown(socket.SHUT_WR)
                while client.recv(65536):
                    pass
        reply = fetch(server.url, "/score", request(), {"Authorization": "Bearer sesame"})
        assert reply.text == predicted()
        counts = metrics_of(server.url)
        assert all(counts[f'pipeline_requests_total{{status="{n}"}}'] > 1 for n in (200, 400, 401))


def test_a_long_record_among_short_ones_is_scored_in_its_place():
    train("data.train=synth:64")
    body = request() + request().replace("\n", "a" * 100_000 + "\n", 1) + request() * 9
    with serving() as server:
        assert fetch(server.url, "/score", body).text == run("predict", "out", stdin=body).stdout


@pytest.mark.faults
@pytest.mark.skipif(not (BUILD / "faults.so").exists(), reason="this build is sanitized")
def test_a_request_that_runs_out_of_memory_is_refused_and_the_next_is_scored():
    config = write("tags.conf", "[fields]\nclick = label\ntags = categories\n")
    rows = write("rows", "1 |tags a b\n0 |tags c\n")
    train(f"data.train={rows}", config=config)
    expected = run("predict", "out", rows).stdout
    with serving("serve.max_body=1G", "job.threads=1") as server:
        assert fetch(server.url, "/score", rows.read_text()).text == expected
        pid = server.process.pid
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[0])
        resource.prlimit(pid, resource.RLIMIT_AS, [pages * resource.getpagesize() + (40 << 20)] * 2)
        for ids, cause in [(64 << 20, "reading the request"), (10 << 20, "asking for")]:
            reply = fetch(server.url, "/score", "1 |tags" + " a" * ids)
            assert reply.status == 503 and reply.text.startswith(f"out of memory, {cause}")
            assert fetch(server.url, "/score", rows.read_text()).text == expected
        assert metrics_of(server.url)['pipeline_requests_total{status="503"}'] == 2


def test_connections_beyond_the_limit_wait_their_turn():
    train("data.train=synth:64")
    with serving("serve.max_connections=1") as server:
        first, second = connect(server.url), connect(server.url)
        first.request("POST", "/score", request())
        first.getresponse().read()
        second.request("GET", "/healthz")
        assert not select.select([second.sock], [], [], 0.3)[0]
        first.close()
        assert second.getresponse().status == 200


def test_the_server_answers_over_tls():
    train("data.train=synth:64")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), check=True, capture_output=True)
    with serving("serve.tls_certificate=certificate.pem", "serve.tls_key=key.pem") as server:
        reply = fetch(server.url, "/score", request(), certificate="certificate.pem")
        assert server.url.startswith("https") and reply.text == predicted()


@pytest.mark.tsan
def test_the_server_reloads_bases_and_deltas_without_dropping_a_request():
    replies, enough = [], threading.Event()

    def keep_asking(url):
        while not enough.wait(0.002):
            replies.append(fetch(url, "/score", request()))

    with serving(ready=False) as server:
        assert fetch(server.url, "/healthz").status == 503
        assert fetch(server.url, "/score", request()).status == 503
        publish_in_turns(1)
        server.says("loaded version")
        client = threading.Thread(target=keep_asking, args=[server.url])
        client.start()
        try:
            for restart in range(1, 3):
                publish_in_turns(5, "publish.keep=1", seed=10 * restart)
                server.until(lambda: version_of(server) == links()[-1])
                assert len(links("base")) == 1 and len(links("delta")) >= 4
                assert fetch(server.url, "/score", request()).text == predicted()
                assert metrics_of(server.url)["pipeline_table_ids"] == summary()["ids"]
        finally:
            enough.set()
            client.join()
    versions = [int(reply.headers["X-Model-Version"]) for reply in replies]
    assert versions == sorted(versions) and len(set(versions)) > 3


def test_a_long_chain_is_pruned_and_equals_the_full_model():
    with serving(ready=False) as server:
        with Running(*job("data.train=synth:1G,ids=200,churn=99", *EVICTING)) as trainer:
            first = trainer.until(links)[0]
            trainer.until(lambda: first not in links())
            trainer.stop()
        server.until(lambda: version_of(server) == links()[-1])
        assert fetch(server.url, "/score", request()).text == predicted()
        assert metrics_of(server.url)["pipeline_table_ids"] == summary()["ids"]
    assert len(links("base")) == 2
    assert predicted("out/published") == predicted()


def test_a_pinned_version_is_served_and_a_broken_delta_chain_is_refused():
    publish_in_turns(4)
    base, first, second, *_ = links()
    with serving(f"serve.pin={first}") as server:
        server.until(lambda: version_of(server) == first)
        pinned = fetch(server.url, "/score", request()).text
    assert pinned != predicted()
    assert (
        "no version"
        in run("serve", "out", "--listen", "127.0.0.1:0", f"serve.pin={base - 1}", status=2).stderr
    )
    shutil.rmtree(link(second))
    with serving() as server:
        server.says("does not follow from")
        assert fetch(server.url, "/score", request()).text == pinned
        assert metrics_of(server.url)["pipeline_chain_broken"] == 1


def test_a_new_server_is_not_ready_until_it_has_applied_the_deltas():
    publish_in_turns(3)
    # Padding makes the last delta slow to read. Without checksums.json the edit is accepted.
    last = link(links("delta")[-1])
    (last / "checksums.json").unlink()
    write(last / "model.json", " " * 30_000_000 + (last / "model.json").read_text())
    with serving(ready=False) as server:
        server.until(lambda: fetch(server.url, "/healthz").status == 200)
        reply = fetch(server.url, "/score", request())
        assert int(reply.headers["X-Model-Version"]) == links()[-1]
        assert reply.text == predicted()


def test_a_model_past_the_loss_bound_is_withheld():
    log = train("data.train=synth:3000", "publish.every=10ms", "publish.max_loss=0.01").stderr
    assert "withholding" in log and not links()
    train("data.train=synth:3000", "publish.every=10ms", "publish.max_loss=5")
    assert predicted("out/published") == predicted()


def test_a_model_that_is_not_finite_is_never_published():
    settings = ["data.train=synth:3200", "publish.every=10ms", "train.optimizer=sgd"]
    train(*settings, "train.max_steps=10")
    good = predicted()
    train(*settings, "train.learning_rate=1e30", status=1)
    assert predicted("out/published") == good


@pytest.mark.tsan
def test_a_field_name_is_escaped_in_the_metrics():
    config = write("odd.conf", "[fields]\ny = label\n'a\"} 1\\' = category\n")
    with Running(
        *job("data.train=-", "job.metrics_listen=127.0.0.1:0", "data.header=false", config=config),
        stdin=subprocess.PIPE,
    ) as trainer:
        trainer.process.stdin.write(b"1,a\n0,b\n" * 40000)
        trainer.process.stdin.flush()
        url = url_in(trainer)
        trainer.until(lambda: r'pipeline_unseen_id_rate{field="a\"} 1\\"}' in metrics_of(url))
        assert fetch(url, "/healthz").status == 200


@pytest.mark.packaging
@pytest.mark.skipif(BUILD != ROOT / "build", reason="the client is built without sanitizers")
def test_the_installed_library_scores_as_predict_does():
    prefix = Path("prefix").resolve()
    subprocess.run(["make", "-s", "-C", ROOT, "install", f"PREFIX={prefix}"], check=True)
    script = (
        f'cc -Wall -Werror "{ROOT}/docs/score.c" -o score $(pkg-config --cflags --libs pipeline)'
    )
    subprocess.run(
        script,
        shell=True,
        check=True,
        env={**os.environ, "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"},
    )
    subprocess.run([prefix / "bin/pipeline", *job("data.train=synth:2000", *EVICTING)], check=True)
    scored = subprocess.run(["./score", "out"], input=request(), capture_output=True, text=True)
    assert scored.stdout == predicted()
    missing = subprocess.run(["./score", "nowhere"], capture_output=True, text=True)
    assert missing.returncode == 1 and "nowhere does not exist" in missing.stderr
    needs = subprocess.run(["ldd", "score"], capture_output=True, text=True).stdout
    assert "libpipeline.so.1" in needs and "kafka" not in needs and "httpd" not in needs
