"""The CUDA plugin, run on the emulator, and planted faults that the emulator must catch."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from cases import slow_cases
from emulation import EMULATOR, ON_CUDA, guards_in, mutant_of, needs_emulator
from killing import kill_repeatedly
from program import BUILD, CTR, PIPELINE, ROOT, job, outcome, run, train, weights
from text_agreement import TEXT_CHECKS

from tools.gpu.agreement import CHECKS, MODELS, TOLERANCES, Rig, judge_seeds, matches_cpu

pytestmark = [pytest.mark.cuda, needs_emulator]


def conformance(plugin, precision="fp32", seed=0):
    return subprocess.run(
        [BUILD / "tests/test_kernels", plugin, precision],
        env={**os.environ, "EMULATOR_SEED": str(seed), "CMOCKA_TEST_ABORT": "1"},
        capture_output=True,
        text=True,
    )


def rig(plugin=EMULATOR):
    return Rig(PIPELINE, CTR, plugin, Path.cwd(), 3000, dict(os.environ))


@pytest.mark.parametrize(
    ("seed", "precision"),
    slow_cases(
        enumerate(["fp32", "tf32", "bf16", "fp16", "fp32"]),
        quick=["0-fp32"],
        sample=["2-bf16", "3-fp16"],
    ),
)
def test_kernels_pass_the_conformance_suite(seed, precision):
    result = conformance(EMULATOR, precision, seed)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "settings",
    slow_cases(
        {**MODELS, "host table": ["table.placement=host"]}, quick=["linear"], sample=["host table"]
    ),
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


@pytest.mark.kills
@pytest.mark.parametrize("settings", slow_cases(MODELS, sample=["wide_deep"]))
def test_kills_change_no_bit(settings):
    settings = [*ON_CUDA, "data.train=synth:2500,ids=99", "train.shuffle=true", *settings]
    train(*settings, output="whole")
    kills = kill_repeatedly(job(*settings), 6)
    train(*settings)
    assert len(kills.steps) == 6 and kills.mid_save and kills.mid_window
    assert outcome() == outcome("whole")


@pytest.mark.slow
def test_a_table_that_outgrows_the_device_moves_to_the_host():
    settings = [*ON_CUDA, "data.train=synth:3000", "model.embedding_dim=64"]
    tight = {"EMULATOR_MEMORY": str(14 << 20)}
    assert "stays on the host" in train(*settings, env=tight).stderr
    train(*settings, output="roomy")
    assert weights()["table.keys"] == weights("roomy")["table.keys"]
    assert weights()["table.wide"] == pytest.approx(weights("roomy")["table.wide"], abs=1e-4)
    refused = train(*settings, "table.placement=device", "--fresh", env=tight, status=1)
    assert "table.placement = host" in refused.stderr


def test_only_device_auto_falls_back_to_the_cpu():
    absent = {"EMULATOR_MEMORY": "0"}
    settings = ["data.train=synth:64", "--fresh", ON_CUDA[1]]
    assert "on cuda (emulator" in train(*settings, "job.device=auto").stderr
    log = train(*settings, "job.device=auto", env=absent).stderr
    assert "using the cpu" in log and "on cpu (" in log
    assert "job.device = cpu" in train(*settings, "job.device=cuda", env=absent, status=1).stderr
    missing = train("data.train=synth:64", "job.device=cuda", "job.device_plugin=no.so", status=1)
    assert "no.so" in missing.stderr


def test_too_little_gpu_memory_names_the_setting_to_lower():
    settings = [*ON_CUDA, "data.train=synth:64", "train.batch_size=100000"]
    failed = run(*job(*settings), env={"EMULATOR_MEMORY": str(64 << 20)}, status=2)
    assert re.search(r"Lower train.batch_size to \d+", failed.stderr)


PLUGIN_FILES = ROOT / "kernels/cuda"

# What a race leaves behind: a value that differs from the reference, or a report of the emulator's.
RACE_EVIDENCE = (
    r"ERROR: .* is \S+, and should be|\d+ bytes of \S+ and \S+ differ"
    r"|emulator: .*(reached outside its memory|has been freed|never come to it|different barriers)"
)

# Each fault is a file, some text in it, what replaces the text, and the evidence that it must give.
FAULTS = {
    **{
        name: (path.name, guard, ";", RACE_EVIDENCE)
        for path in sorted(PLUGIN_FILES.iterdir())
        for name, guard in guards_in(path).items()
    },
    "a read past the end": (
        "columns.cu",
        "(i, job.rows * job.columns) {\n        size_t row",
        "(i, job.rows * job.columns + 1) {\n        size_t row",
        "emulator: copy_columns reached outside its memory",
    ),
    "a write past the end": (
        "embedding_bag.cu",
        "if (column < bags.columns)",
        "if (column <= bags.columns)",
        "emulator: something was written past the end of an allocation",
    ),
    "a wrong stride": (
        "gemm.c",
        "(int)a.stride",
        "(int)a.stride - 1",
        "cuBLAS cannot multiply .* unsupported value or parameter",
    ),
    "a kernel ignores the step descriptor": (
        "columns.cu",
        "arithmetic_logistic_scale(&job)",
        "job.scale",
        r"logistic_gradient\) is 0.5, and should be 1\b",
    ),
    "the host writes device memory": (
        "gpu.c",
        "cudaMemsetAsync(memory, 0, bytes, gpu->compute)",
        "(memset(memory, 0, bytes), 0)",
        "emulator: the host touched device memory",
    ),
}


@pytest.mark.parametrize(
    ("name", "old", "new", "evidence"),
    slow_cases(
        FAULTS,
        quick=["the host writes device memory"],
        sample=["a write past the end", "wait: after a transfer", "every warp has read"],
    ),
)
def test_a_planted_fault_fails_the_conformance_suite(name, old, new, evidence):
    """A race shows only under some schedules, so up to ten are tried."""
    plugin = mutant_of(PLUGIN_FILES / name, old, new)
    for seed in range(10):
        result = conformance(plugin, seed=seed)
        if result.returncode:
            break
    assert result.returncode == -signal.SIGABRT, result.stdout + result.stderr
    assert re.search(evidence, result.stderr), result.stderr


@pytest.mark.parametrize(
    "name", slow_cases(["gpu.c", "embedding_bag.cu", "common.cuh"], sample=["common.cuh"])
)
def test_a_plugin_rebuilt_without_a_fault_passes_the_conformance_suite(name):
    result = conformance(mutant_of(PLUGIN_FILES / name, "#include", "#include"))
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("check", "settings"),
    slow_cases(
        CHECKS | TEXT_CHECKS,
        quick=["wide_deep matches the cpu", "fp16 resumes exactly"],
        sample=[
            "dcn2 matches the cpu",
            "dlrm matches the cpu",
            "deepfm matches the cpu",
            "linear learns as well",
            "an evicting table resumes exactly",
            "checkpoints move between devices",
            "ernie_doc resumes exactly",
            "translate matches the cpu",
        ],
    ),
)
def test_an_agreement_check_of_the_gpu_bundle_passes(check, settings):
    result = check(rig(), *settings)
    assert result["passed"], result


@pytest.mark.slow
@pytest.mark.sample
def test_the_agreement_check_notices_a_gradient_that_is_one_percent_off():
    plugin = mutant_of(PLUGIN_FILES / "embedding_bag.cu", "terms[i] : 0", "1.01F * terms[i] : 0")
    result = matches_cpu(rig(plugin), "model.type=linear")
    assert not result["passed"] and min(result["change_error"]) > TOLERANCES["change_error"]


@pytest.mark.parametrize(
    ("errors", "passes"),
    [
        ([0, 0, 0, 0, 0], True),
        ([9, 0, 0, 0, 0], True),
        ([9, 9, 0, 0, 9], False),
        ([0, 0, 0, 0, 999], False),
        ([0, 0, 0, 0, float("nan")], False),
    ],
)
def test_the_agreement_check_bounds_the_median_seed_and_the_worst_seed(errors, passes):
    assert judge_seeds([{"error": error} for error in errors], {"error": 1})["passed"] == passes
