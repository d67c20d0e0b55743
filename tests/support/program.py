"""Runs the program under test."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

from tools.gpu.agreement import read_tensors

ROOT = Path(__file__).resolve().parents[2]
PIPELINE = Path(os.environ.get("PIPELINE", ROOT / "build/pipeline")).resolve()
BUILD = PIPELINE.parent
CTR = ROOT / "conf/ctr.conf"
NAMES = ["click", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
PATIENCE = float(os.environ.get("PATIENCE", 120))

# A small model, which trains quickly.
SMALL = ["model.embedding_dim=4", "model.hidden=12,5", "train.batch_size=32", "job.threads=2"]


def run(*arguments, status=0, stdin=b"", env=None):
    """Runs pipeline, checks any status that is given, and returns its stdout and stderr as text."""
    result = subprocess.run(
        [PIPELINE, *map(str, arguments)],
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env={**os.environ, **(env or {})},
        timeout=PATIENCE,
        check=False,
    )
    result.stdout = result.stdout.decode(errors="replace")
    result.stderr = result.stderr.decode(errors="replace")
    assert status in (None, result.returncode), result.stderr
    return result


def job(*settings, output="out", config=CTR):
    """The arguments of a small job. Later settings replace the usual ones."""
    given = {str(setting).split("=")[0] for setting in settings}
    usual = [f"job.output={output}", "job.device=cpu", "data.test=", *SMALL]
    return ["-c", config, *(s for s in usual if s.split("=")[0] not in given), *settings]


def train(*settings, output="out", config=CTR, **options):
    return run(*job(*settings, output=output, config=config), **options)


def flip_last_bit(path):
    content = path.read_bytes()
    write(path, content[:-1] + bytes([content[-1] ^ 1]))


def summary(output="out"):
    return json.loads(Path(output, "summary.json").read_text())


def weights(output="out"):
    return read_tensors(Path(output, "model/model.safetensors"))


def outcome(output="out"):
    """What two runs must share to count as identical."""
    report = summary(output)
    scores = run("predict", f"{output}/model", "synth:200,seed=9,ids=200", "job.device=cpu").stdout
    return report["steps"], report["examples"], report["train"], scores, weights(output)


@cache
def clicks(rows, *flags):
    """Synthetic rows in Criteo's layout."""
    return run("synth", "--rows", rows, "--ids", 200, *flags).stdout


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def checkpoints(output="out"):
    folder = Path(output, "checkpoints")
    names = os.listdir(folder) if folder.exists() else []
    return sorted(int(name[5:]) for name in names if name.startswith("step_"))


def wait_for(condition, pause=0.005):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {PATIENCE} s"
        time.sleep(pause)
    return value


class Running:
    """The program in the background. Leaving the `with` kills it."""

    def __init__(self, *arguments, launcher=(), **options):
        self.errors = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*launcher, PIPELINE, *map(str, arguments)], stderr=self.errors, **options
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.errors.close()

    @property
    def log(self):
        return Path(self.errors.name).read_text(errors="replace")

    def until(self, condition, pause=0.005):
        """Waits for the condition, and fails at once if the program ends first."""

        def checked():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, self.log
            return value

        return wait_for(checked, pause)

    def says(self, pattern):
        return self.until(lambda: re.search(pattern, self.log))

    def ends(self, status):
        assert self.process.wait(PATIENCE) == status, self.log

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.ends(128 + number)
