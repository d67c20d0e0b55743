"""The CUDA emulator, and copies of it with a fault planted."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from program import BUILD, ROOT

EMULATOR = ROOT / "build/cuda-emulator.so"
PLUGIN_FILES = ROOT / "kernels/cuda"
ON_CUDA = ["job.device=cuda", f"job.device_plugin={EMULATOR}"]

needs_emulator = pytest.mark.skipif(
    BUILD != ROOT / "build", reason="sanitizers cannot follow fibers"
)


def guards_in(path):
    """Maps the comment after each wait or barrier in a file to the text of that statement."""
    pattern = r"(?:__syncthreads\(\);|(?:gpu_check|check_cuda|settle)\([^;]*;)\s*// (.*)"
    return {match[1]: match[0] for match in re.finditer(pattern, path.read_text())}


def mutant_of(path, old, new):
    """The emulator, built with one change to one file."""
    source = path.read_text()
    assert old in source
    if path.suffix == ".cuh":  # the changed header is pasted into one file that includes it
        path, header = path.with_name("columns.cu"), source.replace("#pragma once", "")
        numbers = path.with_name("numbers.cuh").read_text().replace("#pragma once", "")
        header = numbers.replace('#include "kernels/cuda/common.cuh"', header)
        source = path.read_text().replace('#include "kernels/cuda/numbers.cuh"', header)
    copy = Path(path.name).resolve()
    copy.write_text(source.replace(old, new))
    subprocess.run(["make", "-s", "-C", ROOT, "mutant", f"MUTANT={copy}"], check=True)
    return Path(f"{copy}.so")


def conformance(plugin, precision="fp32", seed=0):
    return subprocess.run(
        [BUILD / "tests/test_kernels", plugin, precision],
        env={**os.environ, "EMULATOR_SEED": str(seed), "CMOCKA_TEST_ABORT": "1"},
        capture_output=True,
        text=True,
    )
