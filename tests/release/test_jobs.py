"""The release runs each job of jobs.py once, into released/. Today's build must train to the same
bits, and must resume, score and serve what the release wrote."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jobs
import pytest
from builds import RELEASES, TODAY, Release, request
from jobs import JOBS, SHIPPED, SMALL, Job
from outputs import assert_kept, checkpoints_of, objects, read_output, settings_of
from program import BUILD, wait_for

from tools.kafka.cluster import Cluster


@dataclass
class Trained:
    release: Release
    job: Job
    folder: Path
    cluster: Cluster | None

    def arguments(self, **replacements):
        return self.job.arguments(self.cluster, **replacements)

    def train(self, build, output, replacements=None):
        """The release gave a tie on dev to the first checkpoint."""
        ties = {"train.ties": "first"} if "\n  ties = " in build.run("--help") else {}
        build.run(*self.arguments(**{"job.output": output}, **ties, **(replacements or {})))

    def compare(self, observe, what):
        """`observe` is called with each build, and must find the same."""
        __tracebackhide__ = True
        assert_kept(observe(self.release), observe(TODAY), what)


@pytest.fixture(scope="session")
def inputs(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        jobs.write_inputs(release)
    return folder


@pytest.fixture(scope="session")
def trained_jobs():
    """What `trained` has made so far. A group's tests run in one process, and share it."""
    return {}


@pytest.fixture(scope="session")
def filled_cluster(release):
    with Cluster(BUILD) as cluster:
        jobs.fill_topics(release, cluster)
        yield cluster


@pytest.fixture
def trained(name, release, inputs, trained_jobs, request, tmp_path_factory, monkeypatch):
    """Enters the folder in which the release has run the job."""
    for variable, value in jobs.ENVIRONMENT.items():
        monkeypatch.setenv(variable, value)
    if (release, name) not in trained_jobs:
        job, folder = JOBS[name], tmp_path_factory.mktemp("job")
        cluster = request.getfixturevalue("filled_cluster") if job.uses_kafka else None
        shutil.copytree(inputs, folder, symlinks=True, dirs_exist_ok=True)
        monkeypatch.chdir(folder)
        result = Trained(release, job, folder, cluster)
        result.train(release, "released")
        trained_jobs[release, name] = result
    monkeypatch.chdir(trained_jobs[release, name].folder)
    return trained_jobs[release, name]


def for_jobs(names):
    cases = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]
    return pytest.mark.parametrize("name", cases)


def state_of(checkpoint):
    return json.loads((checkpoint / "state.json").read_text())


def middle_checkpoint(job):
    checkpoints = checkpoints_of("released")[:-1]
    if job.resumes_in_window:
        checkpoints = [c for c in checkpoints if state_of(c)["position"]["window"]["emitted"]]
    assert checkpoints, "the job has no suitable checkpoint in mid-run"
    return checkpoints[len(checkpoints) // 2]


def scores(build, model, rows):
    lines = build.run("predict", model, rows).split("\n")
    assert len(lines) > 6, f"{build.name} does not score each row"
    return {"predict": lines}


def test_every_shipped_config_has_a_job(release):
    configs = {f"conf/{p.relative_to(release.configs)}" for p in release.configs.rglob("*.conf")}
    assert configs and configs <= set(SHIPPED)


def test_shipped_configs_keep_their_settings(release):
    for path in release.configs.rglob("*.conf"):
        name = path.relative_to(release.configs)
        today, released = (
            settings_of((TODAY.configs / name).read_text()),
            settings_of(path.read_text()),
        )
        if "guard.enabled" not in released:
            today.pop("guard.enabled", None)  # it changes no bit unless the data breaks
        assert today == released


@for_jobs(JOBS)
def test_training_gives_the_same_bits(trained):
    """Every checkpoint with its optimiser state and position, the model, and all the metrics."""
    trained.train(TODAY, "today")
    assert_kept(read_output("released"), read_output("today"), "the output folder")
    expected = scores(trained.release, "released/model", trained.job.rows)
    assert_kept(expected, scores(TODAY, "today/model", trained.job.rows), "today's model")


@for_jobs(JOBS)
def test_a_released_checkpoint_resumes_to_the_same_bits(trained):
    """Each build gets the folder as a kill in mid-run would have left it, but for its log."""
    checkpoint = middle_checkpoint(trained.job)
    state = state_of(checkpoint)
    if "join" in state:
        assert b'"join.pending"' in (checkpoint / "optimizer.safetensors").read_bytes()

    def resume(build):
        shutil.rmtree("resumed", ignore_errors=True)
        for kept in checkpoints_of("released"):
            if int(kept.name[5:]) <= state["step"]:
                shutil.copytree(kept, f"resumed/checkpoints/{kept.name}")
        trained.train(build, "resumed")
        output = read_output("resumed")
        assert output["metrics.jsonl"][0]["step"] >= state["step"], f"{build.name} started over"
        return output

    trained.compare(resume, "the resumed job")


@for_jobs(JOBS)
def test_a_released_model_scores_the_same(trained):
    rows = trained.job.rows

    def observe(build):
        return {
            "model": scores(build, "released/model", rows),
            "eval": objects(build.run("eval", "released/model", rows)),
        }

    trained.compare(observe, "the released model")


@for_jobs(SMALL)
def test_a_released_checkpoint_scores_the_same(trained):
    checkpoint = middle_checkpoint(trained.job)
    trained.compare(lambda build: scores(build, checkpoint, trained.job.rows), "the checkpoint")


@for_jobs(SMALL)
def test_serve_answers_the_same(trained):
    """A job that publishes is served from its base and delta."""

    rows = Path(trained.job.rows).read_bytes()
    newest = [path.name.removeprefix("delta_") for path in Path("released").glob("*/delta_*")]

    def newest_reply(address):
        """A server answers from the base while it is still applying the deltas."""
        reply = request(address, "POST", "/score", rows)
        assert reply.status == 200, reply.text
        return reply if not newest or reply.headers["X-Model-Version"] == max(newest) else None

    def ask(build):
        with build.serving("released") as address:
            reply = wait_for(lambda: newest_reply(address))
        headers = {name: reply.headers[name] for name in ("Content-Type", "X-Model-Version")}
        return {"lines": reply.text.split("\n"), **headers}

    trained.compare(ask, "POST /score")


PUBLISHING = [name for name, job in SMALL.items() if job.publishes]


@for_jobs(PUBLISHING)
def test_released_bases_and_deltas_score_the_same(trained):
    """Only with the last delta applied does the base score as model/ does."""
    rows = trained.job.rows
    assert list(Path("released/published").glob("delta_*"))
    expected = scores(trained.release, "released/model", rows)
    assert_kept(expected, scores(TODAY, "released/published", rows), "the base with its deltas")
    (base,) = Path("released/published").glob("base_*")
    trained.compare(lambda build: scores(build, base, rows), "the base")


@for_jobs(PUBLISHING)
def test_the_release_scores_what_today_publishes(trained):
    """A trainer may be upgraded before its servers."""
    trained.train(TODAY, "publisher")
    expected = scores(trained.release, "released/published", trained.job.rows)
    found = scores(trained.release, "publisher/published", trained.job.rows)
    assert_kept(expected, found, "today's base with its deltas")


@for_jobs(PUBLISHING)
def test_libpipeline_scores_the_same(trained):
    def call(build):
        script = Path(__file__).with_name("library_scores.py")
        command = [sys.executable, "-S", script, build.library, "released", trained.job.rows]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, f"{build.name}: {result.stderr}"
        return json.loads(result.stdout)

    trained.compare(call, "pipeline_score")


@for_jobs(SMALL)
def test_released_recordio_trains_to_the_same_bits(trained):
    trained.release.run("convert", *trained.arguments(), "released.recordio")
    replacements = {"data.train": "released.recordio", "data.clicks": "", "train.epochs": "1"}
    if Path("released.recordio.tokenizer").exists():
        replacements["model.tokenizer"] = "released.recordio.tokenizer"

    def train(build):
        shutil.rmtree("converted", ignore_errors=True)
        trained.train(build, "converted", replacements)
        return read_output("converted")

    trained.compare(train, "the job on recordio")


@for_jobs(JOBS)
def test_inspect_and_convert_give_the_same(trained):
    def observe(build):
        build.run("convert", *trained.arguments(), "compared.recordio")
        written = [Path("compared.recordio"), *Path().glob("compared.recordio.tokenizer/*")]
        found = {str(path): path.read_bytes() for path in written}
        for path in written:
            path.unlink()
        found["examples"] = objects(build.run("inspect", *trained.arguments(), "-n", 30))
        return found

    trained.compare(observe, "inspect and convert")


@for_jobs(name for name in SMALL if name not in PUBLISHING)
def test_tokenize_gives_the_same(trained):
    def tokenize(build):
        return build.run("tokenize", "released/model", trained.job.rows, "--offsets").split("\n")

    trained.compare(tokenize, "tokenize")


@for_jobs(["deepfm", "classify", "mrc_ernie_doc", "translate"])
def test_a_released_model_starts_a_new_job_the_same(trained):
    def train(build):
        shutil.rmtree("warm", ignore_errors=True)
        trained.train(build, "warm", {"model.init": "released/model", "train.max_steps": 2})
        return read_output("warm")

    trained.compare(train, "the job with model.init")


def test_the_first_release_refuses_quantized_rows_by_their_version():
    settings = "job.output=out", "data.train=synth:64", "data.test=", "publish.precision=int8"
    TODAY.run("-c", TODAY.configs / "ctr.conf", *settings)
    refused = RELEASES[0].attempt("predict", "out/published", "synth:1")
    assert refused.returncode and not refused.stdout
    assert "has format version 2, and this release reads up to 1" in refused.stderr


def test_the_first_release_refuses_a_sharded_checkpoint_and_scores_its_model():
    settings = "job.output=out", "data.train=synth:512", "data.test=", "dist.trainers=2"
    TODAY.run("-c", TODAY.configs / "ctr.conf", *settings)
    refused = RELEASES[0].attempt("-c", RELEASES[0].configs / "ctr.conf", *settings)
    assert "has format version 3, and this release reads up to 1" in refused.stderr
    assert refused.returncode == 2 and checkpoints_of("out")
    arguments = "predict", "out/model", "synth:9"
    assert RELEASES[0].run(*arguments) == TODAY.run(*arguments)
