"""Fails a job's first, second, third ... call of each kind, until it gets through untouched. Each
time it must say why it stopped, and the next run must end as an unbroken one does. The calls are
many, so they are sampled unless ALL_FAULTS is set."""

import itertools
import os
import re
import shutil
import signal
from pathlib import Path

import faulty_logs
import pytest
from cases import slow_cases
from hubs import hub
from join_logs import CONFIG, files, random_log
from launchers import finish, roles, team
from program import BUILD, CTR, PATIENCE, checkpoints, clicks, job, run, summary, weights, write
from sentence_models import foreign_model
from texts import text_job, train_text

LIBRARY = BUILD / "faults.so"
pytestmark = [
    pytest.mark.faults,
    pytest.mark.skipif(not LIBRARY.exists(), reason="this build is sanitized"),
]

ALL = os.environ.get("ALL_FAULTS")
SAVING = ["train.save_every=2", "train.keep_last=1", "train.log_every=2", "job.threads=1"]
HALFWAY = ["train.max_steps=2", "train.schedule=constant", "train.warmup=0"]
CAUSES = {
    "allocation": r"(?i)out of memory|Cannot allocate memory|cannot reserve|start the \w+ thread",
    "write": r"(out|cache)\S*: No space left on device",
    "full": r"(out|cache)\S*: No space left on device",
    "sync": r"(out|cache)\S*: Input/output error",
    "rename": r"(out|cache)\S*: Input/output error",
}
# Without memory ZeroMQ aborts, or drops the connection.
ZEROMQ_FAILS = r"\(src/\w+\.[ch]pp:\d+\)|std::bad_alloc|has gone|were lost"


def click_job():
    rows = clicks(128).splitlines(keepends=True)
    write("rows", "".join([*rows[:100], "1\tshort\n", *rows[100:]]))
    return job("data.train=rows", "data.max_bad=5", "publish.every=1d", "data.dev=synth:9", *SAVING)


def quantizing_job():
    return job("data.train=synth:64", "publish.precision=int8", *SAVING)


def classifying_job():
    return text_job(
        "classify", "data.train=synth:24", "data.dev=synth:6", "model.layers=1", *SAVING
    )


def adapting_job():
    lora = "model.lora_rank=2", "model.objective=multi_label", "train.class_weights=balanced"
    return [*classifying_job(), *lora]


def tagging_job():
    write("train.conll", "cat\tO\nnear\tO\nGlen\tB-place\n\nDale\tB-person\n\n" * 12)
    return text_job(
        "tag", "data.train=train.conll", "data.dev=train.conll", "model.layers=1", *SAVING
    )


def embedding_job():
    settings = f"model.init={foreign_model()}", "data.train=synth:24", "data.dev=synth:6"
    return text_job("embed", *settings, "train.accumulate=2", *SAVING)


def joining_job():
    return job(*files(*random_log(128)[:2]), *SAVING, config=write("join.conf", CONFIG))


def featuring_job():
    write("side.csv", "C1,size\na,3\nb,4\n")
    features = ["features.rate=rate(C2)", "features.liked=history(C3, C4, 2)", "train.epochs=2"]
    return [*click_job(), *features, "data.dev=", "fields.size=number", "lookups.C1=side.csv"]


def challenged_job():
    return [*click_job(), "data.dev=", "challenger.flat.model.type=linear"]


def guarded_job():
    rows = faulty_logs.faulty_rows(faulty_logs.outage, 6000, 12_000, 24_000)
    write("log.csv", faulty_logs.HEADER + faulty_logs.as_csv(rows))
    return faulty_logs.guarded_job(
        "train.batch_size=1024",
        "train.save_every=7",
        "publish.every=1d",
        "features.rate=rate(item)",
    )


def result():
    lines = Path("out/rejects.jsonl")
    report = summary()
    rejects = lines.exists() and lines.read_text()
    return report["examples"], report["train"], report.get("challengers"), weights(), rejects


def faults(kind, least_stride=1):
    """The variables that plant each fault in turn."""
    stride = 1 if ALL else max(least_stride, {"allocation": 61, "full": 3}.get(kind, 1))
    for number in itertools.count(1, stride):
        yield {"LD_PRELOAD": str(LIBRARY), "FAULT": f"{kind}:{number}"}


def has_come(log):
    return "(the fault has come)" in log


def sweep(kind, arguments, attempt, complete, least_stride=1):
    """`attempt` runs the job with a fault, and gives the status and log of the process that had it.
    `complete` runs it with none, and gives its log."""
    complete([*arguments, *HALFWAY])
    shutil.copytree("out", "halfway")
    complete(arguments)
    unbroken, failures = result(), 0
    for fault in faults(kind, least_stride):
        shutil.rmtree("out")
        shutil.copytree("halfway", "out")
        status, log = attempt(arguments, fault)
        if not has_come(log):
            return failures
        story = f"{fault['FAULT']}\n{log}"
        assert status in (0, 1) and checkpoints(), story
        # What can be done in another way, such as a link by a copy, need not stop the job.
        if status or kind in ("write", "full", "sync"):
            assert re.search(CAUSES[kind], log), story
        if status:
            failures += 1
            assert "falling back" not in complete(arguments), story
        assert result() == unbroken, story
    return failures


@pytest.mark.parametrize(
    ("prepare", "kind"),
    slow_cases(
        {
            f"{prepare.__name__}-{kind}": (prepare, kind)
            for prepare in (
                click_job,
                classifying_job,
                adapting_job,
                tagging_job,
                embedding_job,
                joining_job,
                featuring_job,
                challenged_job,
                quantizing_job,
                guarded_job,
            )
            for kind in CAUSES
        },
        quick=["click_job-allocation", "click_job-rename"],
        sample=[
            "click_job-write",
            "click_job-sync",
            "classifying_job-allocation",
            "joining_job-full",
        ],
    ),
)
def test_each_call_fails_in_turn(prepare, kind):
    def attempt(arguments, fault):
        broken = run(*arguments, status=None, env=fault)
        return broken.returncode, broken.stderr

    assert sweep(kind, prepare(), attempt, lambda arguments: run(*arguments).stderr) >= 4


@pytest.mark.parametrize("kind", slow_cases(CAUSES.keys(), sample=["sync"]))
@pytest.mark.parametrize(
    ("shape", "victim"),
    [((0, 2), 0), ((0, 2), 1), ((1, 1), 0), ((1, 1), 1)],
    ids=["first rank", "second rank", "server", "its trainer"],
)
def test_a_fault_in_one_process_ends_them_all(shape, victim, kind):
    sweep_one_process(click_job(), shape, victim, kind, least_stride=7)


@pytest.mark.parametrize(
    ("victim", "kind"),
    slow_cases(itertools.product([0, 1], ["write", "sync", "rename"]), sample=["1-sync"]),
)
def test_each_call_on_shards_and_manifests_fails_in_turn(victim, kind):
    """The first rank also writes the manifests and streams model/."""
    sweep_one_process([*challenged_job(), "publish.every="], (0, 2), victim, kind, least_stride=1)


def sweep_one_process(arguments, shape, victim, kind, least_stride):
    if kind == "allocation" and not ALL:
        pytest.skip("some of these are noticed only after dist.timeout, so they need ALL_FAULTS")

    def attempt(arguments, fault):
        variables = [fault if number == victim else {} for number in range(2)]
        with team(arguments, roles(*shape), variables) as members:
            status = members[victim].process.wait(PATIENCE)
            # For one that never came, the other waits until dist.connect_timeout.
            if not status or any("training" in member.log for member in members):
                assert members[1 - victim].process.wait(PATIENCE) in (0, bool(status)), fault
            log = members[victim].log
        if kind == "allocation" and status in (1, -signal.SIGABRT) and re.search(ZEROMQ_FAILS, log):
            return 1, f"{log}ZeroMQ is out of memory"
        return status, log

    def complete(arguments):
        return "".join(finish(arguments, roles(*shape)))

    failures = sweep(kind, arguments, attempt, complete, least_stride)
    assert failures or kind == "rename"  # only the first trainer renames


@pytest.mark.parametrize("kind", slow_cases(CAUSES.keys(), sample=["allocation", "write"]))
def test_a_download_leaves_a_cache_that_can_be_completed(kind):
    train_text("classify", "model.layers=1")
    arguments, failures = ["eval", "hf:owner/name", "synth:2", "job.threads=1"], 0
    with hub("out/model") as (variables, _):
        unbroken = run(*arguments, env=variables).stdout
        for fault in faults(kind):
            shutil.rmtree("cache")
            broken = run(*arguments, status=None, env={**variables, **fault})
            if not has_come(broken.stderr):
                break
            story = f"{fault['FAULT']}\n{broken.stderr}"
            failures += broken.returncode
            assert broken.returncode in (0, 1), story
            # libcurl takes a lookup without memory for one without an answer.
            cause = f"{CAUSES[kind]}|Could not resolve host"
            assert re.search(cause, broken.stderr) or broken.stdout == unbroken, story
            assert run(*arguments, env=variables).stdout == unbroken, story
    assert failures > 0


def test_an_ensemble_without_memory_says_so():
    train_text("translate", "model.layers=1", "train.max_steps=1")
    arguments, failures = ["eval", "out", "synth:2", "answer.ensemble=out", "job.threads=1"], 0
    unbroken = run(*arguments).stdout
    for fault in faults("allocation"):
        broken = run(*arguments, status=None, env=fault)
        if not has_come(broken.stderr):
            break
        story = f"{fault['FAULT']}\n{broken.stderr}"
        failures += broken.returncode
        assert broken.returncode in (0, 1), story
        assert re.search(CAUSES["allocation"], broken.stderr) or broken.stdout == unbroken, story
    assert failures > 0


@pytest.mark.parametrize("kind", CAUSES)
def test_convert_leaves_the_old_file_or_the_whole_new_one(kind):
    arguments = "convert", "-c", CTR, "data.train=synth:900", "out.recordio"
    run(*arguments)
    whole, failures = Path("out.recordio").read_bytes(), 0
    run(*arguments, "data.train=synth:9")
    old = Path("out.recordio").read_bytes()
    for fault in faults(kind):
        write("out.recordio", old)
        broken = run(*arguments, status=None, env=fault)
        assert Path("out.recordio").read_bytes() == (old if broken.returncode else whole)
        if not has_come(broken.stderr):
            break
        failures += broken.returncode
        assert not broken.returncode or re.search(CAUSES[kind], broken.stderr), broken.stderr
    assert failures > 0
