"""The check can fail. Each case alters one file of the first release, links a program with it, and
runs a part of the check with that program as today's build. The release's files never change, so
these cases outlast any rewrite of today's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from builds import RELEASES
from program import ROOT, write

FIRST = RELEASES[0]
JOBS = f"tests/release/test_jobs.py::test_{{}}[{FIRST.name}-{{}}]"
INTERFACE = f"tests/release/test_interface.py::test_{{}}[{FIRST.name}]"

# The file to compile, the file to alter, the old and new text, the test, and what it must report.
CASES = {
    "a_member_of_state_json_is_renamed": (
        "pipeline/position.c",
        "pipeline/position.c",
        ('"emitted"', '"given"'),
        JOBS.format("a_released_checkpoint_resumes_to_the_same_bits", "linear"),
        "/model.safetensors/wide_table.wide was",
    ),
    "the_hash_of_long_keys_changes": (
        "readers/formats/key.c",
        "readers/formats/key.c",
        ("text.size, seed);", "text.size, seed + 1);"),
        JOBS.format("a_released_model_scores_the_same", "linear"),
        "/model/predict/",
    ),
    "two_tensors_of_recordio_change_places": (
        "readers/formats/converted.c",
        "readers/formats/converted.c",
        ("VALUES, WEIGHTS, CONTEXTS, TENSORS", "WEIGHTS, VALUES, CONTEXTS, TENSORS"),
        JOBS.format("released_recordio_trains_to_the_same_bits", "linear"),
        "today's build fails at",
    ),
    "a_config_key_is_removed": (
        "pipeline/config.c",
        "pipeline/keys.def",
        ("KEY(table, admit_after,", "KEY(table, admitted_after,"),
        INTERFACE.format("config_keys_keep_their_defaults_and_choices"),
        "/table.admit_after is missing",
    ),
    "a_metric_is_renamed": (
        "trainer/server.c",
        "trainer/server.c",
        ('"chain_broken"', '"chain_is_broken"'),
        INTERFACE.format("serve_keeps_its_routes_and_metrics"),
        "/pipeline_chain_broken is missing",
    ),
}


def link_with(compiled, altered, change):
    folder = Path("planted").resolve()
    text = (FIRST.source / altered).read_text()
    assert change[0] in text
    write(folder / altered, text.replace(*change))
    shutil.copy(folder / compiled if compiled == altered else FIRST.source / compiled, folder)
    rules = ["-f", "Makefile", "-f", Path(__file__).with_name("plant.mk")]
    subprocess.run(
        ["make", "-s", "-C", FIRST.source, *rules, f"PLANTED={folder}", folder / "program"],
        env={"PATH": os.environ["PATH"]},
        check=True,
    )
    return folder / "program"


def check(program, *tests):
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={Path.cwd()}/inner"]
    return subprocess.run(
        [sys.executable, "-m", "pytest", *options, *tests],
        cwd=ROOT,
        env={**os.environ, "PIPELINE": str(program)},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("case", CASES)
def test_the_check_fails_when(case):
    compiled, altered, change, test, complaint = CASES[case]
    result = check(link_with(compiled, altered, change), test)
    assert "1 failed" in result.stdout and complaint in result.stdout, result.stdout


def test_the_same_parts_of_the_check_pass_when_nothing_is_altered():
    program = link_with("pipeline/position.c", "pipeline/position.c", ("", ""))
    result = check(program, *(test for *_, test, _ in CASES.values()))
    assert result.returncode == 0 and f"{len(CASES)} passed" in result.stdout, result.stdout
