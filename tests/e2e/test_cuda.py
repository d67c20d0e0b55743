"""The CUDA plugin's own files, run on the emulator; and the emulator, shown to catch faults."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from emulation import EMULATOR, ON_CUDA, guards_in, mutant_of, needs_emulator
from killing import kill_repeatedly
from program import BUILD, CTR, PIPELINE, ROOT, job, outcome, run, train, weights

from tools.gpu.agreement import CHECKS, MODELS, Rig, matches_cpu

pytestmark = needs_emulator


def conformance(plugin, precision="fp32", seed=0):
    return subprocess.run(
        [BUILD / "tests/test_kernels", plugin, precision],
        env={**os.environ, "EMULATOR_SEED": str(seed), "CMOCKA_TEST_ABORT": "1"},
        capture_output=True,
        text=True,
    )


def rig(plugin=EMULATOR):
    return Rig(PIPELINE, CTR, plugin, Path.cwd(), 3000, dict(os.environ))


@pytest.mark.parametrize(("seed", "precision"), enumerate(["fp32", "tf32", "bf16", "fp16", "fp32"]))
def test_kernels_conform(seed, precision):
    result = conformance(EMULATOR, precision, seed)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "settings", [*MODELS.values(), ["table.placement=host"]], ids=lambda s: s[0]
)
def test_any_order_of_the_streams_gives_the_same_bits(settings):
    """All models use the streams alike, so only two cases try many orders."""
    models = []
    for seed in range(20 if settings in (MODELS["wide_deep"], ["table.placement=host"]) else 4):
        train(
            *ON_CUDA,
            "data.train=synth:330,ids=99",
            *settings,
            "--fresh",
            env={"EMULATOR_SEED": str(seed)},
        )
        models.append(weights())
    assert all(model == models[0] for model in models)


@pytest.mark.parametrize("settings", MODELS.values(), ids=MODELS)
def test_kills_change_no_bit(settings):
    settings = [*ON_CUDA, "data.train=synth:2500,ids=99", "train.shuffle=true", *settings]
    train(*settings, output="whole")
    kills = kill_repeatedly(job(*settings), 6)
    train(*settings)
    assert len(kills.steps) == 6 and kills.mid_save and kills.mid_window
    assert outcome() == outcome("whole")


def test_a_table_that_outgrows_the_device_moves_to_the_host():
    settings = [*ON_CUDA, "data.train=synth:3000", "model.embedding_dim=64"]
    tight = {"EMULATOR_MEMORY": str(14 << 20)}
    assert "stays on the host" in train(*settings, env=tight).stderr
    train(*settings, output="roomy")
    assert weights()["table.keys"] == weights("roomy")["table.keys"]
    assert weights()["table.wide"] == pytest.approx(weights("roomy")["table.wide"], abs=1e-4)
    refused = train(*settings, "table.placement=device", "--fresh", env=tight, status=1)
    assert "table.placement = host" in refused.stderr


def test_only_auto_falls_back():
    absent = {"EMULATOR_MEMORY": "0"}
    settings = ["data.train=synth:64", "--fresh", ON_CUDA[1]]
    assert "on cuda (emulator" in train(*settings, "job.device=auto").stderr
    log = train(*settings, "job.device=auto", env=absent).stderr
    assert "using the cpu" in log and "on cpu (" in log
    assert "job.device = cpu" in train(*settings, "job.device=cuda", env=absent, status=1).stderr
    missing = train("data.train=synth:64", "job.device=cuda", "job.device_plugin=no.so", status=1)
    assert "no.so" in missing.stderr


def test_too_little_memory_names_the_key():
    settings = [*ON_CUDA, "data.train=synth:64", "train.batch_size=100000"]
    failed = run(*job(*settings), env={"EMULATOR_MEMORY": str(64 << 20)}, status=2)
    assert re.search(r"Lower train.batch_size to \d+", failed.stderr)


def guards():
    """Every wait and every barrier of the plugin, each with the line that removes it."""
    for path in sorted((ROOT / "kernels/cuda").iterdir()):
        for name, guard in guards_in(path).items():
            yield pytest.param(path, guard, ";", id=name)


OVERRUNS = [
    (
        "columns.cu",
        "(i, job.rows * job.columns) {\n        size_t row",
        "(i, job.rows * job.columns + 1) {\n        size_t row",
    ),
    ("embedding_bag.cu", "if (column < bags.columns)", "if (column <= bags.columns)"),
    ("gemm.c", "(int)a.stride", "(int)a.stride - 1"),
    ("gpu.c", "cudaMemsetAsync(memory, 0, bytes, gpu->compute)", "(memset(memory, 0, bytes), 0)"),
]


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [*guards(), *(pytest.param(ROOT / "kernels/cuda" / n, a, b, id=n) for n, a, b in OVERRUNS)],
)
def test_a_planted_fault_is_caught(path, old, new):
    plugin = mutant_of(path, old, new)
    assert any(conformance(plugin, seed=seed).returncode for seed in range(10))


def test_the_agreement_check_notices_a_wrong_gradient():
    path = ROOT / "kernels/cuda/embedding_bag.cu"
    plugin = mutant_of(path, "terms[i] : 0", "1.01F * terms[i] : 0")
    assert not matches_cpu(rig(plugin), "model.type=linear")["passed"]


@pytest.mark.parametrize("name", ["gpu.c", "embedding_bag.cu", "common.cuh"])
def test_planting_nothing_breaks_nothing(name):
    assert (
        conformance(mutant_of(ROOT / "kernels/cuda" / name, "#include", "#include")).returncode == 0
    )


def test_every_model_agrees_with_the_cpu_in_a_rehearsal_of_the_gpu_check():
    subprocess.run(["make", "-s", "-C", ROOT, "gpu-bundle"], check=True)
    bundle = shutil.copytree(BUILD / "gpu-bundle", "elsewhere")
    assert sum(path.stat().st_size for path in Path(bundle).iterdir()) < 60e6
    subprocess.run([sys.executable, f"{bundle}/check.py", "--emulator", EMULATOR], check=True)
    checks = json.loads(Path("gpu-check.json").read_text())["checks"]
    assert {*CHECKS, "translate matches the cpu"} < set(checks) and all(
        check["passed"] for check in checks.values()
    )
