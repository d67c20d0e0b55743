"""`make cuda`, the real CUDA plugin on any machine, and the GPU bundle."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from emulation import EMULATOR
from program import BUILD, ROOT, run, summary, train

pytestmark = [pytest.mark.packaging, pytest.mark.no_asan]

needs_plugin = pytest.mark.skipif(
    not (BUILD / "pipeline-cuda.so").exists(), reason="`make cuda` builds the real CUDA plugin"
)


def test_the_gpu_bundle_is_refused_without_the_cuda_plugin():
    command = ["make", "-C", ROOT, "gpu-bundle", "NVCC=", f"BUILD={Path('build').resolve()}"]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 2 and "Run `make cuda` first" in refused.stderr
    assert not Path("build").exists()


def test_without_micromamba_the_toolkit_installer_says_what_to_do():
    Path("bin").mkdir()
    os.symlink(shutil.which("cat"), "bin/cat")
    command = [ROOT / "tools/gpu/install_toolkit.sh", "cuda"]
    refused = subprocess.run(command, env={"PATH": "bin"}, capture_output=True, text=True)
    assert refused.returncode == 1 and "Put micromamba on the PATH" in refused.stderr
    assert not Path("cuda").exists()


@needs_plugin
def test_the_real_plugin_loads_and_without_a_gpu_the_cpu_trains():
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert "no cuda: CUDA cannot find a GPU" in run("--version", env=hidden).stdout
    log = train("data.train=synth:64", "job.device=auto", env=hidden).stderr
    assert "on cpu (" in log and summary()["examples"] == 64
    refused = train("data.train=synth:64", "job.device=cuda", "--fresh", env=hidden, status=1)
    assert "CUDA cannot find a GPU" in refused.stderr


@pytest.mark.slow
@pytest.mark.sample
@needs_plugin
def test_the_gpu_bundle_runs_its_checks_from_another_folder():
    """test_cuda.py runs each agreement check. This runs one check of each kind from the bundle."""
    subprocess.run(["make", "-s", "-C", ROOT, "gpu-bundle"], check=True)
    bundle = Path(shutil.copytree(BUILD / "gpu-bundle", "elsewhere"))
    assert (bundle / "pipeline-cuda.so").exists()
    assert sum(path.stat().st_size for path in bundle.iterdir()) < 60e6
    names = ["kernels conform in tf32", "linear matches the cpu", "classify resumes exactly"]
    flags = [f"--check={name}" for name in names]
    subprocess.run(
        [sys.executable, bundle / "check.py", "--emulator", EMULATOR, *flags], check=True
    )
    checks = json.loads(Path("gpu-check.json").read_text())["checks"]
    assert {name: check["passed"] for name, check in checks.items()} == dict.fromkeys(names, True)

    # With too little time for all its checks, it lists those that it did not run.
    command = [sys.executable, bundle / "check.py", "--emulator", EMULATOR, "--seconds=3"]
    subprocess.run(command, check=True, timeout=60)
    report = json.loads(Path("gpu-check.json").read_text())
    assert "translate matches the cpu" in report["not_run"]
    assert not set(report["not_run"]) & set(report["checks"])
