"""The source tree keeps the rules of docs/architecture.md, and their checker finds each breach."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from program import ROOT

pytestmark = pytest.mark.no_asan


def check(folder):
    command = [sys.executable, ROOT / "tools/check_structure.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_tree_keeps_the_rules():
    result = check(ROOT)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("path", "line", "complaint"),
    [
        ("kernels/device.c", '#include "pipeline/config/config.h"', "kernels may include"),
        ("trainer/model/model.c", '#include "trainer/loop/job.h"', "trainer/model may include"),
        ("pipeline/base/error.c", '#include "pipeline/base/files.h"', "include each other"),
        ("trainer/loop/step.c", 'string_equals(config->job.task, "mrc")', "names the task mrc"),
        ("trainer/serve/server.c", "model->task == &task_ctr", "names the task ctr"),
    ],
)
def test_a_planted_breach_is_found(path, line, complaint):
    for folder in "pipeline", "kernels", "trainer":
        shutil.copytree(ROOT / folder, folder)
    with open(path, "a") as source:
        source.write(line + "\n")
    result = check(Path.cwd())
    assert result.returncode == 1 and complaint in result.stderr
