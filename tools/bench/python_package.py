"""The speed of the Python package's `predict` on frames, beside `pipeline predict` on a file."""

import importlib.util
import os
import sys
import time
from functools import partial
from typing import Any

from tools.bench.harness import (
    BUILD,
    OUTPUT,
    PIPELINE,
    WORK,
    alternate,
    cached,
    reference_log,
    report,
    run,
    train,
)

TARGET = 0.8
ROWS = 1_000_000
NAMES = ["click", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]


def install() -> Any:
    folder = WORK / "python"
    os.environ["PIPELINE_BUILD"] = str(BUILD)
    pip = sys.executable, "-m", "pip", "install", "--upgrade", "--no-deps", "--target", folder
    run(*pip, "./bindings/python")
    if not importlib.util.find_spec("polars"):
        run(*pip[:-3], "--target", folder, "polars")
    sys.path.append(str(folder))
    return importlib.import_module("pipeline_ml")


def read_frames(path: object) -> dict[str, Any]:
    import pandas
    import polars

    texts = dict.fromkeys(NAMES[14:], "str")
    frame = pandas.read_csv(path, sep="\t", names=NAMES, dtype=texts)
    return {
        "pandas": frame,
        "pandas, strings as objects": frame.astype(dict.fromkeys(texts, object)),
        "Polars": polars.from_pandas(frame),
        "Arrow": importlib.import_module("pyarrow").Table.from_pandas(frame),
    }


def scoring() -> None:
    """Both sides load the model in the measured time. The frames are already in memory."""
    package = install()
    path = cached("python.tsv", lambda draft: f"head -n {ROWS} {reference_log()} >{draft}")
    frames = read_frames(path)
    cpu_seconds: dict[str, float] = {}

    def command_rate() -> float:
        done = run(PIPELINE, "predict", OUTPUT, path, "job.device=cpu", keep_stdout=False)
        cpu_seconds["command"] = done.cpu_seconds
        return ROWS / done.seconds

    def frame_rate(name: str) -> float:
        start, cpu_start = time.perf_counter(), time.process_time()
        with package.load(OUTPUT, {"job.device": "cpu"}) as model:
            model.predict(frames[name])
        cpu_seconds[name] = time.process_time() - cpu_start
        return ROWS / (time.perf_counter() - start)

    for network in "wide_deep", "linear":
        train(f"data.train={path}", f"model.type={network}")
        command, *rates = alternate(command_rate, *(partial(frame_rate, name) for name in frames))
        report(f"{network}, pipeline predict", f"{command:>11,.0f} rows/s")
        for name, rate in zip(frames, rates, strict=True):
            verdict = "meets" if rate / command >= TARGET else "MISSES"
            report(
                f"  {name}",
                f"{rate:>11,.0f} rows/s  {rate / command:.2f}x ({verdict} {TARGET}x); "
                f"by CPU time {cpu_seconds['command'] / cpu_seconds[name]:.2f}x",
            )
