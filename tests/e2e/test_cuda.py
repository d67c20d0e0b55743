"""The CUDA plugin, run on the emulator."""

import os
import re
from pathlib import Path

import pytest
from cases import slow_cases
from emulation import EMULATOR, ON_CUDA, PLUGIN_FILES, conformance, mutant_of, needs_emulator
from killing import kill_repeatedly
from program import CTR, PIPELINE, job, outcome, run, summary, train, weights
from text_agreement import TEXT_CHECKS

from tools.gpu.agreement import CHECKS, MODELS, TOLERANCES, Rig, judge_seeds, matches_cpu

pytestmark = [pytest.mark.cuda, needs_emulator]


def rig(plugin=EMULATOR):
    return Rig(PIPELINE, CTR, plugin, Path.cwd(), 3000, dict(os.environ))


@pytest.mark.parametrize(
    ("seed", "precision"),
    slow_cases(
        enumerate(["fp32", "tf32", "bf16", "fp16", "fp32"]),
        quick=["0-fp32"],
        sample=["2-bf16"],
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
@pytest.mark.parametrize(
    "settings",
    slow_cases({**MODELS, "host table": ["table.placement=host"]}, sample=["host table"]),
)
def test_kills_change_no_bit(settings):
    """The job that is killed replays its steps, and the other does not. The table keeps growing."""
    settings = [*ON_CUDA, "data.train=synth:2500", "train.shuffle=true", *settings]
    train(*settings, "job.cuda_graphs=false", output="whole")
    assert summary("whole")["ids"] > 10_000
    kills = kill_repeatedly(job(*settings), 6)
    train(*settings)
    assert len(kills.steps) == 6 and kills.mid_save and kills.mid_window
    assert outcome() == outcome("whole")


@pytest.mark.slow
def test_a_table_that_outgrows_the_device_moves_to_the_host():
    settings = [*ON_CUDA, "data.train=synth:3000", "model.embedding_dim=64"]
    tight = {"EMULATOR_MEMORY": str(19 << 20)}
    assert "stays on the host" in train(*settings, env=tight).stderr
    train(*settings, output="roomy")
    assert weights() == weights("roomy")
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


@pytest.mark.parametrize(
    ("check", "settings"),
    slow_cases(
        CHECKS | TEXT_CHECKS,
        quick=[
            "wide_deep matches the cpu",
            "fp16 resumes exactly",
            "every optimization is used in bf16",
            "wide_deep replays exactly",
            "classify replays exactly",
        ],
        sample=[
            "a host table replays exactly",
            "translate replays exactly",
            "dlrm has the cpu's first outputs",
            "ernie_doc has the cpu's first outputs",
            "modernbert mrc has the cpu's first outputs",
            "dcn2 matches the cpu",
            "deepfm matches the cpu",
            "linear learns as well",
            "an evicting table resumes exactly",
            "checkpoints move between devices",
            "ernie_doc resumes exactly",
            "tag matches the cpu",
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
