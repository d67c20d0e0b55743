"""What the benchmarks share: their data, and how a process is timed."""

import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

BUILD = Path(os.environ.get("BUILD", "build"))
DATA = Path(os.environ.get("DATA") or "data")
WORK = BUILD / "bench/work"
OUTPUT = WORK / "out"
PIPELINE = BUILD / "pipeline"
TABLE = WORK / "table.md"
ROWS = 4_000_000
REFERENCE_ROWS = 2_000_000


@dataclass
class Options:
    """What the command line chose."""

    rounds: int = 3
    rows: list[str] = field(default_factory=list)


options = Options()


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    stdout: str


def run(*command: object, keep_stdout: bool = True) -> Run:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            [str(word) for word in command],
            stdout=out if keep_stdout else subprocess.DEVNULL,
            stderr=errors,
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(errors.read())
        return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, out.read())


def cached(name: str, command: Callable[[str], str]) -> Path:
    """A file that is made on first use and kept. `command` gives the shell line that writes it."""
    path, draft = WORK / name, WORK / f"draft.{name}"
    if not path.exists():
        run("bash", "-o", "pipefail", "-c", command(shlex.quote(str(draft))))
        draft.rename(path)
        os.sync()
    return path


def synthetic_log(format: str = "tsv", rows: int = ROWS, ids: int = 0) -> Path:
    """A log from `pipeline synth`, in Criteo's layout. `ids` bounds each field's values."""
    convert = "cat" if format == "tsv" else f"{BUILD}/bench/respell {format}"
    synth = f"{PIPELINE} synth --rows {rows} --ids {ids}"
    return cached(f"{rows}_{ids}.{format}", lambda path: f"{synth} | {convert} >{path}")


def reference_log(format: str = "tsv") -> Path:
    """The log that click_log.py grows from Criteo's sample, as `tsv`, `vw` or `arrays`."""
    if format == "arrays":
        convert = f"{BUILD}/bench/respell arrays <{reference_log()}"
        return cached("reference.arrays", lambda path: f"{convert} >{path}")
    sample = str(DATA / "ctr/criteo_raw.tsv.gz")
    grow = shlex.join([sys.executable, "-m", "tools.bench.click_log", sample, str(REFERENCE_ROWS)])
    return cached(f"reference.{format}", lambda path: f"{grow} {path}")


def job(*settings: str, config: str = "conf/ctr.conf") -> list[str]:
    usual = f"job.output={OUTPUT}", "job.device=cpu", "data.test=", "model.bucket_numbers=false"
    return [str(PIPELINE), "-c", config, *usual, *settings]


def train(*settings: str) -> Run:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    return run(*job(*settings))


def summary() -> Any:
    return json.loads((OUTPUT / "summary.json").read_text())


def rows_per_second(*settings: str) -> float:
    """Of the whole process: starting, parsing, training and saving."""
    seconds = train(*settings).seconds
    return float(summary()["examples"] / seconds)


def alternate(*measures: Callable[[], float]) -> list[float]:
    """Runs the measures one after another, in each of several rounds. Returns their medians."""
    rounds = [[measure() for measure in measures] for _ in range(options.rounds)]
    return [statistics.median(results) for results in zip(*rounds, strict=True)]


def report(what: str, figures: str) -> None:
    print(f"  {what:<36}{figures}", flush=True)


@cache
def limits(threads: int = 0) -> tuple[float, float]:
    """The machine's operations a second in FMAs, and its bytes a second from memory."""
    cores = threads or len(os.sched_getaffinity(0))
    operations, bytes_read = map(float, run(BUILD / "bench/limits", cores).stdout.split())
    return operations, bytes_read


def of_peak(operations: float, threads: int = 0) -> str:
    return f"{operations / limits(threads)[0]:.0%} FMA"


def of_bandwidth(bytes_read: float, threads: int = 0) -> str:
    return f"{bytes_read / limits(threads)[1]:.0%} memory"


def gemm_share(rate: float, unit: str = "examples") -> str:
    """The share of the FMA peak that the last job's GEMMs take, at `rate` units a second."""
    return of_peak(rate * summary()["cpu"]["operations"] / summary()[unit])


def compare(
    what: str, ours: float, peer: str, theirs: float, unit: str = "rows/s", limit: str = ""
) -> None:
    report(what, f"{ours:>11,.0f} {unit}  {ours / theirs:5.2f}x  {peer}: {theirs:,.0f}  {limit}")
    cells = what, f"{ours:,.0f} {unit}", f"{peer}: {theirs:,.0f}", f"{ours / theirs:.2f}×", limit
    with TABLE.open("a") as table:
        print("|", " | ".join(cells), "|", file=table)


def report_delays(what: str, seconds: list[float]) -> None:
    cuts = statistics.quantiles(seconds, n=100)
    report(what, f"p50 {cuts[49] * 1e3:.3g} ms, p99 {cuts[98] * 1e3:.3g} ms")
