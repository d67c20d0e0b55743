"""The test commands and markers themselves: no test or suite is left out by accident."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cases import slow_cases
from program import ROOT, write

pytestmark = pytest.mark.no_asan

SUITES = re.search(r"^SUITES := (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
LIST_MARKERS = """import json, pathlib
def pytest_collection_finish(session):
    markers = {item.nodeid: [mark.name for mark in item.iter_markers()] for item in session.items}
    pathlib.Path("markers.json").write_text(json.dumps(markers))
"""


def run_pytest(*arguments, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_every_slow_test_is_in_a_suite_and_ci_samples_every_suite():
    write("list_markers.py", LIST_MARKERS)
    collected = run_pytest("--collect-only", "-p", "list_markers", ROOT / "tests/e2e")
    assert collected.returncode == 0, collected.stdout
    tests = {
        name: set(marks) for name, marks in json.loads(Path("markers.json").read_text()).items()
    }
    slow = {name: marks for name, marks in tests.items() if "slow" in marks}
    assert [name for name, marks in slow.items() if marks.isdisjoint(SUITES)] == []
    samples = {name: marks for name, marks in tests.items() if "sample" in marks}
    assert set(samples) - set(slow) == set(), "`make test` runs these already"
    assert set(SUITES) - set().union(*samples.values()) == set()


@pytest.mark.parametrize(("ci", "status", "result"), [("", 0, "1 skipped"), ("true", 1, "1 error")])
def test_missing_data_is_a_skip_but_fails_in_ci(ci, status, result):
    write("conftest.py", (ROOT / "tests/conftest.py").read_text())
    write("test_data.py", "def test_data(data): pass")
    finished = run_pytest("-c", ROOT / "pyproject.toml", "test_data.py", CI=ci, DATA="absent")
    assert finished.returncode == status and result in finished.stdout, finished.stdout
    assert "DATA does not name the data folder" in finished.stdout


@pytest.mark.parametrize("keyword", ["quick", "sample"])
def test_a_marker_for_a_case_that_does_not_exist_is_an_error(keyword):
    with pytest.raises(ValueError, match=f"{keyword} names .*zipp"):
        slow_cases(["zip", "tar"], **{keyword: ["zipp"]})
