"""The GPU check: kernel conformance, agreement with the CPU, speed beside PyTorch, the time of each
kernel, and compute-sanitizer. It runs from the folder that `make gpu-bundle` packs. It writes its
results as JSON after every check, and starts none once its time is up."""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from agreement import CHECKS, PRECISIONS, Result, Rig, matches_cpu, summary_of
from speed import benchmarks, jobs_of
from text_agreement import SMALL, TEXT_CHECKS, TEXT_MODELS
from text_agreement import matches_cpu as text_matches_cpu

HERE = Path(__file__).resolve().parent
Checks = dict[str, Callable[[], Result]]

# If there are benchmarks to run, correctness may take this share of the time before them. Its
# remaining checks come after them.
CORRECTNESS_SHARE = 0.3


def make_rig(scratch: Path, plugin: Path | None) -> Rig:
    """The bundle's libraries come first. cuBLAS is the toolkit's, or else PyTorch's."""
    subprocess.run(["tar", "xzf", HERE / "libraries.tar.gz", "-C", scratch], check=True)
    folders = [str(scratch), os.environ.get("LD_LIBRARY_PATH"), "/usr/local/cuda/lib64"]
    wheels = importlib.util.find_spec("nvidia")
    for root in (wheels and wheels.submodule_search_locations) or []:
        folders += [str(path.parent) for path in Path(root).glob("*/lib/libcublas.so*")]
    environment = {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}
    rows = 3_000 if plugin else 200_000
    plugin = plugin or HERE / "pipeline-cuda.so"
    return Rig(HERE / "pipeline", HERE / "ctr.conf", plugin.resolve(), scratch, rows, environment)


def succeeds(rig: Rig, *command: object) -> Result:
    rig.call(*command)
    return {"passed": True}


def sanitize(rig: Rig, tool: str) -> Result:
    """A few steps of jobs that between them use every kernel. The search for races breaks down on
    cuBLAS's tensor-core kernels, so it runs in fp32."""
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    precision = "fp32" if tool == "racecheck" else "fp16"
    jobs = [["ctr.conf", "data.train=synth:801", "data.test=", "train.batch_size=300"]]
    jobs += [[*jobs[0], "table.placement=host", "train.precision=fp32"]]
    jobs += [
        [*TEXT_MODELS[name], *SMALL, "train.max_steps=2"] for name in ("ernie_doc", "translate")
    ]
    for number, (config, *settings) in enumerate(jobs):
        succeeds(
            rig,
            *(sanitizer, f"--tool={tool}", "--error-exitcode=9", rig.program, "-c", HERE / config),
            *(
                f"job.output={rig.scratch / tool / str(number)}",
                *rig.on("cuda"),
                *([] if "train.precision=fp32" in settings else [f"train.precision={precision}"]),
                *settings,
            ),
        )
    return {"passed": True}


class Report:
    """The results so far. Any thread may run a check."""

    def __init__(self, path: Path, device: str, names: list[str]) -> None:
        self.path, self.device, self.names = path, device, names
        self.start = time.monotonic()
        self.results: dict[str, Result] = {}
        self.lock = threading.Lock()

    def summary(self) -> Result:
        return {
            "device": self.device,
            "cores": os.cpu_count(),
            "seconds": round(time.monotonic() - self.start),
            "passed": all(result["passed"] for result in self.results.values()),
            "not_run": [name for name in self.names if name not in self.results],
        }

    def write(self) -> None:
        draft = self.path.with_name(self.path.name + ".draft")
        draft.write_text(json.dumps(self.summary() | {"checks": self.results}, indent=2) + "\n")
        draft.replace(self.path)

    def attempt(self, name: str, check: Callable[[], Result], latest_start: float) -> None:
        """A check that the deadline interrupts counts as not run."""
        start = time.monotonic()
        if name in self.results or start >= latest_start:
            return
        try:
            result = check()
        except subprocess.TimeoutExpired:
            print("no time", name, flush=True)
            return
        except (OSError, RuntimeError) as failure:
            result = {"passed": False, "error": str(failure)[-1500:]}
        result["seconds"] = round(time.monotonic() - start, 1)
        with self.lock:
            print(
                "ok     " if result["passed"] else "FAILED ", name, json.dumps(result), flush=True
            )
            self.results[name] = result
            self.write()

    def run(self, checks: Checks, threads: int, latest_start: float) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(
                pool.map(partial(self.attempt, latest_start=latest_start), checks, checks.values())
            )


def correctness(rig: Rig, is_real: bool) -> Checks:
    """The quick checks come first. A comparison over ten steps takes five seeds."""
    checks: Checks = {}
    for precision in PRECISIONS:
        command = HERE / "test_kernels", rig.plugin, precision
        checks[f"kernels conform in {precision}"] = partial(succeeds, rig, *command)
    agreements = CHECKS | TEXT_CHECKS
    for name in sorted(
        agreements, key=lambda name: agreements[name][0] in (matches_cpu, text_matches_cpu)
    ):
        check, settings = agreements[name]
        checks[name] = partial(check, rig, *settings)
    checks["kernels conform on the cpu"] = partial(succeeds, rig, HERE / "test_kernels")
    for tool in ["memcheck", "synccheck", "initcheck", "racecheck"] if is_real else []:
        checks[tool] = partial(sanitize, rig, tool)
    return checks


def choose_checks(rig: Rig, options: argparse.Namespace) -> tuple[Checks, Checks]:
    """The checks of correctness, and the benchmarks."""
    checks = correctness(rig, not options.emulator)
    if options.check:
        if unknown := set(options.check) - set(checks):
            sys.exit(f"There is no check {min(unknown)!r}. The checks are: {', '.join(checks)}")
        return {name: checks[name] for name in options.check}, {}
    parts = options.only or (
        ["correctness"] if options.emulator else ["correctness", "clicks", "texts"]
    )
    jobs = jobs_of(options.data and options.data.resolve())
    chosen = {
        name: job for name, job in jobs.items() if ("texts" if job.is_text else "clicks") in parts
    }
    return checks if "correctness" in parts else {}, benchmarks(rig, chosen)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--seconds", type=float, default=460, help="the time that it may take")
    parser.add_argument("--data", type=Path, help="the data folder, for real texts")
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument("--only", choices=["correctness", "clicks", "texts"], action="append")
    selection.add_argument("--check", action="append", help="run only this correctness check")
    parser.add_argument(
        "--emulator", type=Path, help="use this plugin, and leave out the sanitizer and speed"
    )
    options = parser.parse_args()
    start = time.monotonic()
    deadline, threads = start + options.seconds, min(os.cpu_count() or 1, 12)
    with tempfile.TemporaryDirectory() as scratch:
        rig = make_rig(Path(scratch), options.emulator)
        device = summary_of(rig.train("cuda", "train.max_steps=1"))["device"]
        checks, speeds = choose_checks(replace(rig, deadline=deadline), options)
        report = Report(options.output, device, [*checks, *speeds])
        report.write()
        if speeds:
            report.run(checks, threads, start + CORRECTNESS_SHARE * options.seconds)
            report.run(speeds, 1, deadline)
        report.run(checks, threads, deadline)
        report.write()
    print(json.dumps(report.summary()))
    return not report.summary()["passed"]


if __name__ == "__main__":
    sys.exit(main())
