"""The GPU check: kernel conformance, compute-sanitizer, agreement with the CPU, and speed beside
PyTorch. It runs from the folder that `make gpu-bundle` packs, and writes its results as JSON."""

import argparse
import importlib.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from agreement import CHECKS, Result, Rig
from text_agreement import SMALL, TEXT_CHECKS, TEXT_MODELS, for_texts

HERE = Path(__file__).resolve().parent
BENCHMARK_ROWS = 8_000_000
SHAPES = [(8, "128,64", 256), (16, "400,400,400", 256), (16, "400,400,400", 4096)]


BASE = "model.layers=12", "model.width=768", "model.heads=12", "train.batch_size=32"
TEXT_SHAPES = {
    "the small translator": ["wmt.conf", "data.train=synth:200000"],
    "a translator of width 512": [
        "wmt.conf",
        "data.train=synth:200000",
        "model.layers=6",
        "model.width=512",
        "model.heads=8",
        "model.feed_forward=1024",
    ],
    "bert-base on 16 tokens": ["classify.conf", "data.train=synth:9000", *BASE],
    "bert-base on 384 tokens": ["mrc.conf", "data.train=synth:9000,before=370", *BASE],
}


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
    done = subprocess.run(
        [str(word) for word in command], env=rig.environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return {"passed": True}


def sanitize(rig: Rig, tool: str) -> Result:
    """A few steps of jobs that between them use every kernel. The search for races breaks down on
    cuBLAS's tensor-core kernels, so it runs in fp32."""
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    precision = "fp32" if tool == "racecheck" else "fp16"
    jobs = [["ctr.conf", "data.train=synth:801", "data.test=", "train.batch_size=300"]]
    jobs += [
        [*TEXT_MODELS[name], *SMALL, "train.max_steps=2"] for name in ("ernie_doc", "translate")
    ]
    for config, *settings in jobs:
        succeeds(
            rig,
            *(sanitizer, f"--tool={tool}", "--error-exitcode=9", rig.program, "-c", HERE / config),
            *(
                f"job.output={rig.scratch / tool / config}",
                *rig.on("cuda"),
                *settings,
                f"train.precision={precision}",
            ),
        )
    return {"passed": True}


def attempt(name: str, check: Callable[[], Result]) -> Result:
    start = time.monotonic()
    try:
        result = check()
    except (OSError, RuntimeError) as failure:
        result = {"passed": False, "error": str(failure)[-1500:]}
    result["seconds"] = round(time.monotonic() - start, 1)
    print("ok    " if result["passed"] else "FAILED", name, json.dumps(result), flush=True)
    return result


def check_correctness(rig: Rig, is_real: bool, names: list[str] | None) -> dict[str, Result]:
    checks: dict[str, Callable[[], Result]] = {}
    for tool in ["memcheck", "racecheck", "synccheck", "initcheck"] if is_real else []:
        checks[tool] = partial(sanitize, rig, tool)
    checks["kernels conform on the cpu"] = partial(succeeds, rig, HERE / "test_kernels")
    for precision in "fp32", "tf32", "bf16", "fp16":
        command = HERE / "test_kernels", rig.plugin, precision
        checks[f"kernels conform in {precision}"] = partial(succeeds, rig, *command)
    for name, (check, settings) in (CHECKS | TEXT_CHECKS).items():
        checks[name] = partial(check, rig, *settings)
    if names:
        if unknown := set(names) - set(checks):
            sys.exit(f"There is no check {min(unknown)!r}. The checks are: {', '.join(checks)}")
        checks = {name: checks[name] for name in names}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return dict(zip(checks, pool.map(attempt, checks, checks.values()), strict=True))


def busy_share(samples: Sequence[str]) -> float | None:
    """The median of nvidia-smi's samples from when the GPU was at work."""
    busy = [int(sample) for sample in samples if sample.isdigit() and int(sample)]
    return statistics.median(busy) / 100 if busy else None


def time_pipeline(rig: Rig, *settings: str) -> Result:
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id=0", "-lms=50"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as watcher:
        start = time.monotonic()
        try:
            output = rig.train("cuda", "job.threads=auto", *settings)
        finally:
            seconds = time.monotonic() - start
            watcher.terminate()
        samples = watcher.communicate()[0].split()
    summary = json.loads((output / "summary.json").read_text())
    shutil.rmtree(output)
    return {
        "rows_per_second": summary["examples_per_second"],
        "whole_process_rows_per_second": round(summary["examples"] / seconds),
        "gpu_busy": busy_share(samples),
        "time": summary["time"],
    }


def time_torch(arrays: Path, *flags: object) -> float:
    command = [sys.executable, HERE / "torch_peer.py", arrays, "--device=cuda", "--seconds=2"]
    done = subprocess.run([*map(str, command), *map(str, flags)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return float(json.loads(done.stdout)["rows_per_second"])


def compare_speed(rig: Rig, dim: int, hidden: str, batch: int) -> Result:
    """pipeline runs before, between and after PyTorch's two modes, and its median run counts."""
    settings = [
        *(f"data.train={rig.scratch / 'log.tsv'}", "model.bucket_numbers=false"),
        *(f"model.embedding_dim={dim}", f"model.hidden={hidden}", f"train.batch_size={batch}"),
        "train.precision=bf16",
    ]
    flags = rig.scratch / "log.arrays", f"--dim={dim}", f"--hidden={hidden}", f"--batch={batch}"
    runs, torch = [time_pipeline(rig, *settings)], {}
    for mode, more in ("eager", []), ("compiled", ["--compiled"]):
        torch[mode] = round(time_torch(*flags, *more))
        runs.append(time_pipeline(rig, *settings))
    ours = sorted(runs, key=lambda run: run["rows_per_second"])[1]
    ratio = round(ours["rows_per_second"] / max(torch.values()), 2)
    return {"pipeline": ours, "torch": torch, "ratio": ratio, "passed": True}


def compare_text_speed(rig: Rig, config: str, *settings: str) -> Result:
    """The peer gets our windows and our model's shape, and trains in bf16 too."""
    rig = for_texts(rig, config)
    settings = (*settings, "data.dev=", "train.epochs=1", "train.average=1", "job.threads=auto")
    output = rig.train(
        "cuda", *settings, "train.precision=bf16", "train.max_steps=150", "train.log_every=50"
    )
    lines = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    ours = statistics.median(line["tokens_per_second"] for line in lines)
    windows = output / "windows.jsonl"
    windows.write_text(rig.run("inspect", "-c", rig.config, *settings, "-n", 30_000))
    peer = [
        sys.executable,
        HERE / "text_peer.py",
        windows,
        output / "model",
        "--device=cuda",
        "--grouped",
        "--steps=25",
    ]
    done = subprocess.run(list(map(str, peer)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    theirs = json.loads(done.stdout)["tokens_per_second"]
    return {
        "pipeline": round(ours),
        "torch": round(theirs),
        "ratio": round(ours / theirs, 2),
        "passed": True,
    }


def write_log(rig: Rig) -> None:
    script = '"$1"/pipeline synth --rows "$2" | tee log.tsv | "$1"/respell arrays >log.arrays'
    command = ["bash", "-o", "pipefail", "-c", script, "-", str(HERE), str(BENCHMARK_ROWS)]
    subprocess.run(command, cwd=rig.scratch, env=rig.environment, check=True)


def check_speed(rig: Rig) -> dict[str, Result]:
    write_log(rig)
    names = {"wide_deep, dim {}, {}, batch {}".format(*shape): shape for shape in SHAPES}
    return {name: attempt(name, partial(compare_speed, rig, *names[name])) for name in names}


def check_text_speed(rig: Rig) -> dict[str, Result]:
    return {
        name: attempt(name, partial(compare_text_speed, rig, *shape))
        for name, shape in TEXT_SHAPES.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument("--only", choices=["correctness", "clicks", "texts"], action="append")
    selection.add_argument("--check", action="append", help="run only this correctness check")
    parser.add_argument(
        "--emulator", type=Path, help="use this plugin, and leave out the sanitizer and speed"
    )
    options = parser.parse_args()
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        rig = make_rig(Path(scratch), options.emulator)
        first = rig.train("cuda", "train.max_steps=1") / "summary.json"
        device = json.loads(first.read_text())["device"]
        checks: dict[str, Result] = {}
        parts = ["correctness", "clicks", "texts"]
        if options.only:
            parts = options.only
        elif options.emulator or options.check:
            parts = ["correctness"]
        if "correctness" in parts:
            checks |= check_correctness(rig, not options.emulator, options.check)
        if "clicks" in parts:
            checks |= check_speed(rig)
        if "texts" in parts:
            checks |= check_text_speed(rig)
    passed = all(result["passed"] for result in checks.values())
    seconds = round(time.monotonic() - start)
    report = {"device": device, "cores": os.cpu_count(), "seconds": seconds, "passed": passed}
    options.output.write_text(json.dumps({**report, "checks": checks}, indent=2) + "\n")
    print(json.dumps(report))
    return not passed


if __name__ == "__main__":
    sys.exit(main())
