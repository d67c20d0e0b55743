"""Runs the same small job from Python and from the command line."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pipeline_ml
from columnar_files import criteo_table
from program import PATIENCE, clicks, job, run, summary, weights


def click_table(rows, *flags):
    return criteo_table(clicks(rows, *flags))


def fit(frame, *settings, output="frames", arguments=job, **options):
    """As program.train. `arguments` gives the command line whose config and settings are used."""
    _, config, *overrides = arguments(*settings, output=output)
    given = [f"data.{name}=" for name in ("dev", "test") if name in options]
    given += ["data.train="] * (frame is not None)
    overrides = [setting for setting in overrides if not setting.startswith(tuple(given))]
    return pipeline_ml.train(config, frame, overrides=overrides, **options)


def trained(output):
    """What two runs must share to count as identical."""
    report = summary(output)
    keys = "steps", "examples", "bad_records", "train", "dev", "test"
    return [report.get(key) for key in keys], weights(output)


def printed_scores(*arguments):
    lines = run("predict", *arguments, "job.device=cpu").stdout.splitlines()
    scores = np.array([line.split("\t") for line in lines], np.float32)
    return scores[:, 0] if scores.shape[1] == 1 else scores


def python(script, *arguments, env=None, interpreter=sys.executable):
    """Runs the script in an interpreter of its own, which must end well."""
    result = subprocess.run(
        [interpreter, "-c", textwrap.dedent(script), *map(str, arguments)],
        env={**os.environ, "LD_PRELOAD": os.environ["PYTHON_PRELOAD"], **(env or {})},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result
