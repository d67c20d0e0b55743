"""Faults planted in the CUDA plugin, which the emulator or the check at the start must catch."""

import re
import signal

import pytest
from cases import slow_cases
from emulation import EMULATOR, PLUGIN_FILES, conformance, guards_in, mutant_of, needs_emulator
from program import summary, train, weights

from tools.gpu.agreement import OPTIMIZATIONS

pytestmark = [pytest.mark.cuda, needs_emulator]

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
    "a value is frozen at capture": (
        "launcher.c",
        "!memcmp(graph->recording.bytes, wanted->bytes, wanted->size)",
        "true",
        r"\d+ bytes of \S+ and \S+ differ",
    ),
    "an allocation during a capture": (
        "gemm.c",
        "cublasSetWorkspace(gpu->blas, workspace->memory, workspace->size)",
        "CUBLAS_STATUS_SUCCESS",
        "emulator: an allocation .* during a capture",
    ),
    "a wait during a capture": (
        "transfers.c",
        "const Clearing *call = arguments;",
        "const Clearing *call = arguments; cudaStreamSynchronize(stream);",
        "emulator: a wait was called during a capture",
    ),
    "a transfer overtakes a recording": (
        "transfers.c",
        "launcher_flush(&gpu->launcher);\n    if (bytes &&",
        "if (bytes &&",
        r"ERROR: .* is \S+, and should be",
    ),
    "cuBLASLt is not told of the alignment": (
        "gemm_epilogue.c",
        "alignment = ALIGNMENT",
        "alignment = 4096",
        "emulator: a GEMM's . is not aligned",
    ),
    "a pack is not aligned": (
        "gather.cu",
        "y = {gather.y, gather.y_type}",
        "y = {gather.y + (N == PACK), gather.y_type}",
        "emulator: .* used an address that is not aligned",
    ),
    "the host writes device memory": (
        "transfers.c",
        "cudaMemsetAsync(memory, 0, bytes, gpu->launcher.stream)",
        "(memset(memory, 0, bytes), 0)",
        "emulator: the host touched device memory",
    ),
}


@pytest.mark.parametrize(
    ("name", "old", "new", "evidence"),
    slow_cases(
        FAULTS,
        quick=["the host writes device memory"],
        sample=[
            "a write past the end",
            "wait: it is done",
            "every warp has read",
            "a value is frozen at capture",
        ],
    ),
)
def test_a_planted_fault_fails_the_conformance_suite(name, old, new, evidence):
    """A race shows only under some schedules, so up to ten are tried."""
    plugin = mutant_of(PLUGIN_FILES / name, old, new)
    for seed in range(10):
        result = conformance(plugin, "bf16" if "tensor_cores" in name else "fp32", seed)
        if result.returncode:
            break
    assert result.returncode == -signal.SIGABRT, result.stdout + result.stderr
    assert re.search(evidence, result.stderr), result.stderr


@pytest.mark.parametrize(
    "name", slow_cases(["transfers.c", "embedding_bag.cu", "common.cuh"], sample=["common.cuh"])
)
def test_a_plugin_rebuilt_without_a_fault_passes_the_conformance_suite(name):
    result = conformance(mutant_of(PLUGIN_FILES / name, "#include", "#include"))
    assert result.returncode == 0, result.stdout + result.stderr


def train_with(plugin, *settings, **options):
    usual = "data.train=synth:320,ids=99", "job.device=cuda", "train.precision=bf16"
    return train(*usual, f"job.device_plugin={plugin}", *settings, **options)


WRONG_OPTIMIZATIONS = {
    "16_bit_activations": ("update.cu", "weights.load<PACK>(at)", "weights.load<PACK>(0)"),
    "gemm_epilogues": ("gemm_epilogue.c", "call->has_relu ? CUBLASLT", "false ? CUBLASLT"),
    "tensor_core_attention": (
        "attention_tensor_cores.cu",
        "other.words[half + 2]",
        "other.words[half ^ 3]",
    ),
    "fused_embeddings": ("embedding_bag.cu", "row * bags.row_floats", "row * bags.stride"),
    "fused_optimizer": ("update.cu", "job.rate_factor = tensor.rate_factor", "job.rate_factor = 2"),
    "graphs": (
        "launcher.c",
        "launch_each(&launcher->recording, launcher->stream);\n        result",
        "result",
    ),
}


@pytest.mark.parametrize(
    ("optimization", "fault"),
    slow_cases(
        {name: (name, fault) for name, fault in WRONG_OPTIMIZATIONS.items()},
        quick=["gemm_epilogues"],
        sample=["graphs"],
    ),
)
def test_an_optimization_that_is_wrong_is_not_used(optimization, fault):
    name, old, new = fault
    log = train_with(mutant_of(PLUGIN_FILES / name, old, new)).stderr
    assert f"the optimization {optimization} failed its check" in log
    unused = {optimization, "tensor_core_attention"} if "16" in optimization else {optimization}
    assert set(summary()["gpu"]["optimizations"]) == OPTIMIZATIONS - unused


@pytest.mark.slow
@pytest.mark.sample
def test_a_graph_that_cuda_refuses_is_launched_kernel_by_kernel():
    """The planted refusal spares the check at the start, whose graph is small."""
    refusal = "is_whole && launcher->recording.launches < 12 &&"
    log = train_with(mutant_of(PLUGIN_FILES / "launcher.c", "is_whole &&", refusal)).stderr
    train_with(EMULATOR, output="sound")
    assert log.count("CUDA has refused a graph") == 1
    assert summary()["gpu"]["launches_per_step"] > 12 and weights() == weights("sound")
