"""A release's model keeps the rules by which cells became values, where today's rules differ."""

import json
import shutil
from pathlib import Path

import pytest
from builds import TODAY, request
from outputs import read_tensors
from program import write

# Each has the role of the field x, the values of its cells, and the label's role.
CASES = {
    "exponents": ("category", ["1.8e+01", "18", "2.000000000000000000e+00", "2"], "label"),
    "numpy_lists": ("categories", ["['a' 'b c']", "['a', 'b']", "array([1, 2])", "a"], "label"),
    "postgres_lists": ("categories", ["{a,b}", "{a}", "(a, b)", "[[1, 2], [3]]", "a"], "label"),
    "stated_separator": ("categories |", ["[a|b]", "{a}", "a|b"], "label"),
    "backslash_separator": ("categories \\t", ["a\\tb", "a", "b\\tc"], "label"),
    "backslashes": ("category", ["a\\tb", "\\N", "C:\\\\new", '27\\"'], "label"),
    "literal_comparison": ("category", ["a", "b", "c"], "label >= 4"),
}


def write_job(name):
    role, cells, label = CASES[name]
    labels = ["0", "1"] if label == "label" else ["5", ">= 4"]
    rows = (f"{labels[i % len(cells) % 2]}\t{cells[i % len(cells)]}\n" for i in range(120))
    write("rows.tsv", "y\tx\n" + "".join(rows))
    sections = "[job]\ndevice = cpu\n[data]\ntrain = rows.tsv\n[train]\nbatch_size = 8\n"
    config = f"{sections}[model]\ntype = fm\n[fields]\ny = {label}\nx = {role}\n"
    return ["-c", write("job.conf", config)]


def weights(output):
    path = Path(output, "model/model.safetensors")
    return read_tensors(path, path)


def scores(build, output):
    result = json.loads(build.run("eval", output, "rows.tsv"))
    return build.run("predict", output, "rows.tsv"), result["examples"], result["auc"]


@pytest.mark.parametrize("name", CASES)
def test_a_released_model_scores_and_resumes_with_the_same_bits(release, name):
    job = write_job(name)
    release.run(*job, "job.output=released", "train.max_steps=4")
    shutil.copytree("released", "resumed")
    assert scores(TODAY, "released") == scores(release, "released")
    with TODAY.serving("released") as address:
        reply = request(address, "POST", "/score", Path("rows.tsv").read_bytes())
    assert reply.text == release.run("predict", "released", "rows.tsv")

    release.run(*job, "job.output=released")
    TODAY.run(*job, "job.output=resumed", "train.max_steps=9")
    TODAY.run(*job, "job.output=resumed")
    assert weights("resumed") == weights("released")
    assert scores(TODAY, "resumed") == scores(release, "released")

    TODAY.run(*job, "job.output=fresh")
    assert weights("fresh") != weights("released"), "the rules do not differ on these cells"


@pytest.mark.parametrize("name", CASES)
def test_a_model_that_starts_from_a_released_one_keeps_its_rules(release, name):
    job = write_job(name)
    release.run(*job, "job.output=first")
    release.run(*job, "job.output=released", "model.init=first/model")
    TODAY.run(*job, "job.output=today", "model.init=first/model")
    assert weights("today") == weights("released")
    assert scores(TODAY, "today") == scores(release, "released")
