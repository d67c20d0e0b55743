"""The client for Hugging Face's hub, against a hub on loopback."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from foreign_models import edit, foreign_model, read, shard
from hubs import COMMIT, Hub
from program import PIPELINE, Running, run, summary, write
from texts import text_job, text_outcome, train_text
from token_texts import unigram_files

NAME, NEWER, WEIGHTS = "hf:owner/name", "d" * 40, "model.safetensors"
CACHE = Path("cache/models--owner--name")
AT_ONCE = {"Retry-After": 0}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Two models, and what each predicts."""
    folder = tmp_path_factory.mktemp("models")
    paths = [foreign_model(folder / str(seed), f"job.seed={seed}") for seed in (1, 2)]
    return [(path, run("predict", path, "synth:3").stdout) for path in paths]


@pytest.fixture
def hub(models):
    with Hub(shutil.copytree(models[0][0], "served")) as server:
        server.commits[NEWER] = models[1][0]
        yield server


def predict(hub, name=NAME, status=0, **variables):
    return run("predict", name, "synth:3", env={**hub.variables, **variables}, status=status)


def test_offline_a_cache_that_may_lack_the_models_pooling_is_reported(hub):
    predict(hub)
    assert "modules.json" not in predict(hub, HF_HUB_OFFLINE="1").stderr
    (CACHE / ".no_exist" / COMMIT / "modules.json").unlink()
    assert "has a modules.json" in predict(hub, HF_HUB_OFFLINE="1").stderr


def test_a_branch_is_followed_and_other_revisions_can_be_named(hub, models):
    old, new = (scores for _, scores in models)
    assert predict(hub).stdout == old != new
    hub.refs |= {"main": NEWER, "v1.0": COMMIT, "refs/pr/7": COMMIT}
    moved = predict(hub)
    assert moved.stdout == new and f"has moved to the commit {NEWER}" in moved.stderr
    for revision in "v1.0", "refs/pr/7", COMMIT:
        assert predict(hub, f"{NAME}@{revision}").stdout == old
    refs = {name: (CACHE / "refs" / name).read_text() for name in hub.refs}
    assert refs == hub.refs and not (CACHE / "refs" / COMMIT).exists()
    assert Counter(hub.downloads)["vocab.txt"] == 1  # both commits have the same one
    hub.asked.clear()
    assert predict(hub, f"{NAME}@{COMMIT}").stdout == old and not hub.asked
    del hub.refs["v1.0"]
    assert "RevisionNotFound" in predict(hub, f"{NAME}@v1.0", status=1).stderr


@pytest.mark.no_asan
@pytest.mark.parametrize(
    "name", ["hf:a/b/c", "hf:a/b@", "hf:a/b@../x", "hf:a/b@x/../y", "hf:a/b@x?y"]
)
def test_a_name_that_is_no_plain_path_is_refused(hub, name):
    assert "not of the form" in predict(hub, name, status=2).stderr and not hub.asked


def test_the_cache_is_used_when_the_hub_fails_or_is_gone(hub, models):
    predict(hub)
    hub.asked.clear()
    hub.refuse = lambda *_: (503, {})
    failing = predict(hub)
    assert "using the cache's copy" in failing.stderr and len(hub.asked) == 1
    hub.__exit__()
    offline = predict(hub, TRANSFORMERS_OFFLINE="1")
    assert failing.stdout == predict(hub).stdout == offline.stdout == models[0][1]
    assert "warning" not in offline.stderr


@pytest.mark.no_asan
def test_a_read_only_cache_is_used_even_if_the_branch_has_moved(hub, models):
    without_privileges = ["unshare", "--user"]  # root could write to the cache
    if subprocess.run([*without_privileges, "true"], check=False).returncode:
        pytest.skip("user namespaces are not allowed")
    predict(hub)
    hub.refs["main"] = NEWER
    subprocess.run(["chmod", "-R", "a-w", "cache"], check=True)
    command = [*without_privileges, PIPELINE, "predict", NAME, "synth:3"]
    variables = os.environ | hub.variables
    result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    subprocess.run(["chmod", "-R", "u+w", "cache"], check=True)
    assert result.stdout == models[0][1] and "the cache is read-only" in result.stderr


@pytest.mark.no_asan
@pytest.mark.parametrize("status", [429, 500, 503])
def test_each_request_is_tried_again(hub, models, status):
    tries = Counter()

    def refuse_twice(*request):
        tries[request] += 1
        return (status, AT_ONCE) if tries[request] <= 2 else None

    hub.refuse = refuse_twice
    assert predict(hub).stdout == models[0][1] and tries["GET", WEIGHTS] == 3


def test_a_partly_cached_model_outlasts_a_refusal(hub, models):
    run("tokenize", NAME, stdin="a\n", env=hub.variables)
    assert WEIGHTS not in hub.downloads
    refusals = [(429, AT_ONCE)] * 2
    hub.refuse = lambda *_: refusals.pop() if refusals else None
    assert predict(hub).stdout == models[0][1]


@pytest.mark.parametrize(
    ("headers", "tries", "message"),
    [
        (AT_ONCE, 6, "The hub is busy"),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 6, "trying again in 0 s"),
        ({"Retry-After": 7200}, 1, "a wait of 7200 s"),
        ({"RateLimit": '"resolvers";r=0;t=900', **AT_ONCE}, 1, "a wait of 900 s"),
    ],
)
def test_the_hub_says_how_long_to_wait_and_the_tries_end(hub, headers, tries, message):
    hub.refuse = lambda *_: (429, headers)
    said = predict(hub, status=1).stderr
    assert "status 429" in said and message in said and len(hub.asked) == tries


def test_a_download_goes_on_from_where_it_was_cut(hub, models):
    hub.cut, hub.cut_size, hub.has_ranges = WEIGHTS, 5000, True
    assert predict(hub).stdout == models[0][1]
    assert hub.downloads.count(WEIGHTS) == -(-Path("served", WEIGHTS).stat().st_size // 5000) > 6


def test_only_the_hubs_word_that_a_file_is_missing_is_recorded(hub, models):
    absent = CACHE / ".no_exist" / COMMIT
    hub.is_mirror = True
    assert predict(hub).stdout == models[0][1] and not absent.exists()
    hub.is_mirror = False
    for refusal in (404, {"X-Error-Code": "RepoNotFound"}), (403, {}), (503, AT_ONCE):
        hub.refuse = lambda _, file, refusal=refusal: refusal if file == "tokenizer.json" else None
        assert f"status {refusal[0]}" in predict(hub, status=1).stderr
        assert not (absent / "tokenizer.json").exists()
    hub.refuse = lambda *_: None
    predict(hub)
    hub.asked.clear()
    predict(hub)
    assert (absent / "tokenizer.json").exists() and len(hub.asked) == 1


@pytest.mark.no_asan
@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({}, "filed"),
        ({"HF_TOKEN_PATH": "~/other", "HOME": "."}, "other"),
        ({"HUGGING_FACE_HUB_TOKEN": "old"}, "old"),
        ({"HUGGING_FACE_HUB_TOKEN": "old", "HF_TOKEN": " new\n"}, "new"),
        ({"HF_TOKEN": "new", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
    ],
)
def test_the_token_comes_from_the_variables_or_the_file(hub, variables, sent):
    write("home/token", "filed\r\n")
    write("other", "other\n")
    hub.token = sent or "new"
    said = predict(hub, status=0 if sent else 1, **variables).stderr
    assert hub.tokens == {sent and f"Bearer {sent}"} and ("is gated" in said) == (not sent)


def test_the_token_does_not_follow_a_redirect_to_another_server(hub):
    with Hub("served") as store:
        target = f"{store.variables['HF_ENDPOINT']}/owner/name/resolve/main/{WEIGHTS}"
        hub.refuse = lambda _, file: (302, {"Location": target}) if file == WEIGHTS else None
        predict(hub, HF_TOKEN="secret")
    assert store.downloads == [WEIGHTS] and store.tokens == {None}


def test_a_blob_that_another_process_is_downloading_is_waited_for(hub):
    content = Path("served", WEIGHTS).read_bytes()
    tag = hashlib.sha1(content).hexdigest()
    with open(write(f"cache/.locks/{CACHE.name}/{tag}.lock", "")) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with Running("eval", NAME, "synth:3", env={**os.environ, **hub.variables}) as job:
            job.says("waiting for another process")
            write(CACHE / "blobs" / tag, content)
            fcntl.flock(lock, fcntl.LOCK_UN)
            job.ends(0)
    assert WEIGHTS not in hub.downloads


def test_a_job_keeps_the_commit_that_it_began_with(hub):
    settings = [f"model.init={NAME}", "train.schedule=constant", "train.warmup=0"]
    train_text("classify", "model.init=served", *settings[1:], output="unbroken")

    def move_main(_, file):
        if file == "vocab.txt":
            hub.refs["main"] = NEWER

    hub.refuse = move_main
    train_text("classify", *settings, "train.max_steps=5", env=hub.variables)
    assert hub.refs["main"] == NEWER
    assert read("out/model/config.json")["pipeline_init_commit"] == COMMIT
    shutil.rmtree("cache")
    hub.asked.clear()
    train_text("classify", *settings, env=hub.variables)
    assert not hub.asked and text_outcome() == text_outcome("unbroken")


def test_inspect_needs_no_weights(hub):
    run("inspect", *text_job("classify", f"model.init={NAME}"), env=hub.variables)
    assert "vocab.txt" in hub.downloads and WEIGHTS not in hub.downloads


def test_sharded_weights_load_from_a_folder_and_from_the_hub(hub, models):
    train_text("classify", "model.init=served", output="whole")
    shard("served")
    assert predict(hub, "served").stdout == predict(hub).stdout == models[0][1]
    train_text("classify", f"model.init={NAME}", env=hub.variables)
    assert text_outcome() == text_outcome("whole")


def test_damaged_shards_are_named(hub):
    shard("served")
    last, index = Path("served/model-00003-of-00003.safetensors"), f"served/{WEIGHTS}.index.json"
    last.write_bytes(last.read_bytes()[:-4])
    assert f"{last}: the tensor" in predict(hub, "served", status=1).stderr
    last.unlink()
    assert f"cannot open {last}" in predict(hub, "served", status=1).stderr
    assert f"it has no {last.name}" in predict(hub, status=1).stderr
    edit(index, weight_map={"a": "../model.safetensors"})
    assert "in the same folder" in predict(hub, "served", status=1).stderr


@pytest.mark.distributed
def test_the_ranks_of_a_job_download_once_and_share_a_unigram_tokenizer(hub):
    for name, content in unigram_files().items():
        write(f"pieces/{name}", content)
    hub.commits[COMMIT] = foreign_model("unigram", "model.tokenizer=pieces")
    settings = f"model.init={NAME}", "train.max_steps=3"
    train_text("classify", *settings, "--trainers", 2, "dist.backend=zmq", env=hub.variables)
    assert set(Counter(hub.downloads).values()) == {1}
    train_text("classify", *settings, env=hub.variables, output="alone")
    assert summary()["tokens"] == summary("alone")["tokens"]
    assert summary()["train"]["loss"] == pytest.approx(summary("alone")["train"]["loss"], abs=1e-5)
