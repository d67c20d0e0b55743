"""A setting that cannot take effect gives a warning with the reason, and one that can gives none.
The first test is generated from the scopes in pipeline/config/keys.def."""

import re
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from emulation import needs_emulator
from launchers import needs_mpi
from program import ROOT, clicks, job, run, train, write
from scope_jobs import KEYS, Runner
from scopes import SET, jobs_inside, jobs_outside, needs_arrow
from texts import train_text

CONF = ROOT / "conf"
WARNING = r"warning: (.*) ha(?:s|ve) no effect: (?:it applies|they apply) only where (.*)"

# These keys are refused in the usual job.
ALIGNED = {"network": "translate transformer", "format": "sources"}
NEEDED_INSIDE = {
    **{f"data.{name}_target": ALIGNED for name in ("train", "dev", "test")},
    **{name: {"launcher": "endpoints"} for name in ("dist.role", "dist.endpoints")},
}
# These keys choose the default of another even where they do not apply themselves.
PINNED_OUTSIDE = {
    "dist.global_shuffle": {"data.shard": "splits"},
    **{
        f"train.{name}": {"train.dense_learning_rate": SET}
        for name in ("optimizer", "dense_optimizer")
    },
}


def reasons_in(log):
    return {
        name: reason
        for names, reason in re.findall(WARNING, log)
        for name in re.split(", | and ", names)
    }


@pytest.fixture(scope="module")
def shared_runner(tmp_path_factory):
    with ExitStack() as stack:
        yield Runner(tmp_path_factory.mktemp("scopes"), stack)


@pytest.fixture
def runner(shared_runner, in_scratch_folder, monkeypatch):
    monkeypatch.chdir(shared_runner.folder)
    return shared_runner


def check_inside(runner, key):
    for inside in jobs_inside(key):
        inside = inside | NEEDED_INSIDE.get(key.name, {})
        result = runner.run(inside, key.name)
        assert result.status == 0, (inside, result.log)
        assert key.name not in reasons_in(result.log), inside


def check_outside(runner, key):
    """A refusal that names the key does as well as a warning."""
    for clause, outside in jobs_outside(key):
        outside = PINNED_OUTSIDE.get(key.name, {}) | outside
        result, without = runner.run(outside, key.name), runner.run(outside)
        assert without.status == 0, (outside, without.log)
        if result.status == 2 and re.search(
            rf"pipeline: .*\b{key.name.split('.')[1]}\b", result.log
        ):
            continue
        assert result.status == 0, (outside, result.log)
        reason = reasons_in(result.log).get(key.name)
        assert reason, f"{key.name} gives no warning in {outside}"
        for term in clause:
            assert all(word in reason for word in term.words or [term.name]), outside
        assert result.outcome == without.outcome, f"{key.name} has an effect in {outside}"


def cases():
    """A key that needs other processes or the emulator is slow, unless it is its scope's first."""
    scopes = set()
    for key in KEYS.values():
        if needs_arrow(key):
            continue  # tests/arrow has it
        jobs = [*jobs_inside(key), *(outside for _, outside in jobs_outside(key))]
        words = {word for each in jobs for word in each.values()}
        suites = [pytest.mark.distributed] * bool(words & {"pipeline", "endpoints", "mpi"})
        suites += [pytest.mark.mock_kafka] * ("kafka" in words)
        suites += [pytest.mark.cuda, needs_emulator] * ("cuda" in words)
        marks = [*suites, pytest.mark.no_asan] + [needs_mpi] * ("mpi" in words)
        marks += [pytest.mark.slow] * bool(suites and key.scope in scopes)
        scopes.add(key.scope)
        yield pytest.param(key, id=key.name, marks=marks)


@pytest.mark.parametrize("key", cases())
def test_a_key_warns_outside_each_clause_of_its_scope_and_never_inside(runner, key):
    check_inside(runner, key)
    check_outside(runner, key)


@pytest.mark.parametrize(
    ("name", "scope", "failure"),
    [
        ("train.l2", "command=train task=ctr", "gives no warning"),
        ("model.cross_rank", "command=train task=ctr", "model.cross_rank"),
    ],
    ids=["narrower", "wider"],
)
def test_that_test_fails_for_another_scope_than_the_programs(runner, name, scope, failure):
    key = replace(KEYS[name], scope=scope)
    with pytest.raises(AssertionError, match=failure):
        check_inside(runner, key)
        check_outside(runner, key)


def test_a_warning_gives_the_reason_once_for_all_its_keys():
    settings = ["train.label_weights=2", "data.negatives=10%", "eval.by=text"]
    warnings = re.findall(WARNING, train_text("classify", *settings).stderr)
    reason = "the task is ctr, and not classify"
    assert warnings == [("train.label_weights, data.negatives and eval.by", reason)]


@pytest.mark.parametrize("command", [[], ["inspect"], ["convert", "log.recordio"]])
def test_a_formats_key_warns_only_if_no_input_has_that_format(command):
    write("logs/first", '{"click": 1}\n')
    write("logs/second", clicks(8))
    settings = ["data.train=logs", "data.quotes=false", "data.slot_order=slot:feasign"]
    warnings = re.findall(WARNING, run(*command, *job(*settings)).stderr)
    assert [name for name, _ in warnings] == ["data.slot_order"]
    assert re.fullmatch("the format is slot, and not (jsonl or csv|csv or jsonl)", warnings[0][1])


def test_a_key_for_the_format_of_test_alone_gives_no_warning():
    inputs = "data.train=log", "data.test=test"
    write("log", '{"click": 1}\n')
    write("test", clicks(8))
    assert not reasons_in(train(*inputs, "data.quotes=false").stderr)


def test_a_stated_format_is_checked_before_training():
    settings = [f"data.train={write('log', clicks(64))}", "data.format=tsv", "train.log_every=1"]
    log = train(*settings, "data.slot_order=slot:feasign").stderr
    assert log.count("has no effect") == 1 and log.index("has no effect") < log.index("step 1 ")


def test_inspect_knows_whether_a_label_names_its_value():
    settings = job(f"data.train={write('log', clicks(8))}", "data.negative_label=0")
    assert "named_label" in reasons_in(run("inspect", *settings).stderr)["data.negative_label"]
    assert not reasons_in(run("inspect", *settings, "fields.click=label 1").stderr)


def test_a_jobs_file_may_hold_the_keys_of_serve():
    config = write("job.conf", (CONF / "ctr.conf").read_text() + "[serve]\ntoken = word\n")
    log = train("data.train=synth:64", "serve.timeout=5s", config=config).stderr
    assert list(reasons_in(log)) == ["serve.timeout"]


def test_commands_without_settings_say_so():
    vocabulary = write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n")
    for command in ["synth", "--rows", 1], ["tokenize", vocabulary]:
        log = run(*command, "job.seed=2").stderr
        assert f"job.seed has no effect: `{command[0]}` uses no settings" in log


# What a shipped config needs in order to take one small step. None of it hides a warning.
PADDLE_INPUTS = {
    "AVAZU": "".join(f"{i} 7\t{i}:1\t{i % 2}\n" for i in range(9)),
    "SLOTS": "".join(f"click:{i % 2} 1:{i + 100}\n" for i in range(9)),
}
SMALL_TEXTS = ["data.train=synth:8", "model.layers=1", "model.width=16", "model.feed_forward=16"]
TO_RUN = {
    "ctr.conf": ["data.test=synth:8"],
    "deepfm.conf": ["data.train=rows.jsonl"],
    "ctr-kafka.conf": ["table.max_memory=8M"],
    "paddle/ernie-doc.conf": [*SMALL_TEXTS, "data.dev=synth:2"],
    "paddle/downpour.conf": ["data.slot_order=slot:feasign"],
    "paddle/wmt16.conf": SMALL_TEXTS,
    "multi30k.conf": [
        *(f"data.{part}=synth:8" for part in ("train", "dev", "test")),
        *(f"data.{part}_target=" for part in ("train", "dev", "test")),
    ],
    **{
        name: ["data.train=synth:8", "data.dev=synth:2"]
        for name in ("classify.conf", "embed.conf", "mrc.conf", "mrc-ernie-doc.conf", "wmt.conf")
    },
}


SHIPPED = {str(path.relative_to(CONF)) for path in CONF.rglob("*.conf")}


# tests/arrow runs the config that needs an object store.
@pytest.mark.no_asan
@pytest.mark.parametrize("name", sorted(SHIPPED - {"ctr-history.conf"}))
def test_no_shipped_config_warns(name, request):
    shutil.copytree(CONF, "conf")
    config, settings = Path("conf", name), TO_RUN.get(name, [])
    write("rows.jsonl", '{"label": 1, "F1": 1}\n')
    if "kafka://localhost:9092" in (text := config.read_text()):
        cluster = request.getfixturevalue("cluster")
        write(config, text.replace("localhost:9092", cluster.brokers))
        for topic in "clicks", "impressions":
            cluster.ask(f"topic {topic} 1")
            cluster.send(topic, 0, '{"click": 1, "request": 1, "at": 1700000000, "user": 1}')
        settings = [*settings, "kafka.stop=end"]
    inputs = {variable: str(write(variable, rows)) for variable, rows in PADDLE_INPUTS.items()}
    log = run("-c", config, "job.device=cpu", "train.max_steps=1", *settings, env=inputs).stderr
    assert "in 1 steps" in log and "no effect" not in log
