"""Whether training on a CUDA plugin agrees with the CPU, and with itself.

Each check returns what it measured, with `passed`. They need only the standard library, so they run
both on a bare GPU host and, against the emulator, in the test suite.
"""

import json
import math
import statistics
import subprocess
import tempfile
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

Result = dict[str, Any]
Check = Callable[..., Result]

MODELS = {
    "linear": ["model.type=linear", "model.cross=C6*C14"],
    "wide_deep": ["model.hidden=48,17", "model.wide_only=C3", "model.deep_only=C4"],
    "paddle_ctr": [
        "model.type=paddle_ctr",
        "model.hidden=32,16",
        "fields.I1..I13=ignore",
        "train.optimizer=sgd",
    ],
    "fm": ["model.type=fm", "model.field_dim=C1..C3:6", "train.l2=0.01"],
    "deepfm": [
        "model.type=deepfm",
        "model.hidden=20,9",
        "model.dropout=0.2",
        "model.embedding_dropout=0.1",
    ],
    "dcn2": ["model.type=dcn2", "model.hidden=20", "model.cross_rank=7"],
    "dlrm": ["model.type=dlrm", "model.hidden=20", "model.bucket_numbers=false"],
}
OUTPUT_TOLERANCE, CHANGE_TOLERANCE, AUC_TOLERANCE = 1e-4, 1e-3, 0.002
TOLERANCES = {"output_error": OUTPUT_TOLERANCE, "change_error": CHANGE_TOLERANCE}
PRECISIONS = "fp32", "tf32", "bf16", "fp16"
# For one forward pass from the same weights: of a probability, and of a loss relative to its size.
FORWARD_TOLERANCES = {"fp32": 1e-5, "tf32": 2e-3, "bf16": 1.5e-2, "fp16": 2e-3}
OPTIMIZATIONS = {
    "16_bit_activations",
    "gemm_epilogues",
    "tensor_core_attention",
    "fused_embeddings",
    "fused_optimizer",
    "graphs",
}
SEEDS = range(1, 6)
# How many times its tolerance the error of a single seed may be. See `judge_seeds`.
OUTLIER_FACTOR = 100
# The fewer ReLU inputs a comparison has, the less often one of them is within rounding of zero.
SMALL_BATCH = "train.batch_size=50"


@dataclass
class Rig:
    """How to run the program, and how many rows a long run has."""

    program: Path
    config: Path
    plugin: Path
    scratch: Path
    rows: int
    environment: dict[str, str] = field(default_factory=dict)
    deadline: float | None = None  # by time.monotonic; a command that passes it is killed

    def call(self, *command: object) -> str:
        done = subprocess.run(
            [str(word) for word in command],
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=self.deadline and self.deadline - time.monotonic(),
        )
        if done.returncode:
            raise RuntimeError(done.stdout[-1000:] + done.stderr)
        return done.stdout

    def run(self, *arguments: object) -> str:
        return self.call(self.program, *arguments)

    def on(self, device: str) -> list[str]:
        return [f"job.device={device}", f"job.device_plugin={self.plugin}"]

    def train(self, device: str, *settings: str, output: Path | None = None) -> Path:
        output = output or Path(tempfile.mkdtemp(dir=self.scratch))
        usual = [f"data.train=synth:{self.rows},ids=300", "data.test=", "job.threads=1"]
        named = {setting.split("=")[0]: setting for setting in (*usual, *settings)}
        self.run("-c", self.config, f"job.output={output}", *self.on(device), *named.values())
        return output

    def predict(self, device: str, output: Path, *settings: str) -> list[float]:
        text = self.run(
            "predict", output / "model", "synth:300,seed=2,ids=400", *self.on(device), *settings
        )
        return [float(line) for line in text.split()]


def with_shards(path: Path) -> list[Path]:
    """A tensor file, and in a sharded checkpoint each shard's file of that kind."""
    manifest = path.with_name("manifest.json")
    shards = json.loads(manifest.read_text())["shards"] if manifest.exists() else []
    return [path, *(path.with_name(f"shard_{n}.{path.name}") for n in range(len(shards)))]


def read_tensors(path: Path) -> dict[str, Any]:
    """A safetensors file's tensors with those of its shards, flat. A table's rows are put in order
    of key."""
    tensors: dict[str, Any] = {}
    for part in with_shards(path):
        content = part.read_bytes()
        start = 8 + int.from_bytes(content[:8], "little")
        for name, entry in json.loads(content[8:start]).items():
            if name != "__metadata__":
                first, end = entry["data_offsets"]
                code = {"F32": "f", "F64": "d", "I32": "i", "I64": "q"}[entry["dtype"]]
                tensors.setdefault(name, array(code)).frombytes(
                    content[start + first : start + end]
                )
    for table in [name.removesuffix("keys") for name in tensors if name.endswith(".keys")]:
        keys = tensors[table + "keys"]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        for name in [name for name in tensors if name.startswith(table)]:
            flat, width = tensors[name], len(tensors[name]) // len(keys)
            rows = (flat[row * width : (row + 1) * width] for row in order)
            tensors[name] = list(chain.from_iterable(rows))
    return tensors


def weights_of(output: Path) -> dict[str, Any]:
    return read_tensors(output / "model/model.safetensors")


def summary_of(output: Path) -> Any:
    return json.loads((output / "summary.json").read_text())


def auc_of(output: Path) -> float:
    return float(summary_of(output)["train"]["auc"])


def worst(errors: list[float]) -> float:
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def change_error(
    start: dict[str, Any], expected: dict[str, Any], found: dict[str, Any], least: float = 0
) -> float:
    """The worst tensor's error, relative to how far it has moved from the start. A tensor whose
    true gradient is zero moves only by rounding, so it counts as having moved by `least`."""
    return worst(
        [
            math.dist(found[name], expected[name])
            / (max(math.dist(expected[name], start[name]), least) or 1)
            for name in expected
            if not name.endswith((".keys", ".moments")) and expected[name]
        ]
    )


def judge_seeds(errors: list[Result], tolerances: dict[str, float]) -> Result:
    """Judges the errors of one comparison under all seeds. Each kind of error must be within its
    tolerance at the median, and within OUTLIER_FACTOR times its tolerance under every seed.

    Now and then a ReLU's input is within rounding of zero, so the unit is on for one device and off
    for the other. That changes one example's gradient, which can exceed the tolerance."""
    columns = {name: [each[name] for each in errors] for name in tolerances}
    passed = all(
        worst(columns[name]) < OUTLIER_FACTOR * tolerance
        and statistics.median(columns[name]) < tolerance
        for name, tolerance in tolerances.items()
    )
    return {**columns, "passed": passed}


def judge_precisions(errors: dict[str, float]) -> Result:
    passed = all(error < FORWARD_TOLERANCES[name] for name, error in errors.items())
    return {"error": errors, "passed": passed}


def first_outputs_match(rig: Rig, *settings: str) -> Result:
    """The probabilities of one forward pass in each precision, from the same weights."""
    trained = rig.train("cpu", *settings)
    truth, errors = rig.predict("cpu", trained), {}
    for precision in PRECISIONS:
        found = rig.predict("cuda", trained, f"train.precision={precision}")
        errors[precision] = worst([abs(a - b) for a, b in zip(found, truth, strict=True)])
    return judge_precisions(errors)


def uses_every_optimization(rig: Rig, *settings: str) -> Result:
    """Each has passed its check at the start."""
    used = summary_of(rig.train("cuda", *settings, "train.max_steps=3"))["gpu"]["optimizations"]
    return {"unused": sorted(OPTIMIZATIONS - set(used)), "passed": set(used) == OPTIMIZATIONS}


def replays_exactly(rig: Rig, *settings: str) -> Result:
    """Replayed steps give the bits of eager ones, in few launches and with no wait."""
    replayed = rig.train("cuda", *settings)
    eager = rig.train("cuda", *settings, "job.cuda_graphs=false")
    counts, eager_counts = summary_of(replayed)["gpu"], summary_of(eager)["gpu"]
    is_same = weights_of(replayed) == weights_of(eager)
    is_replayed = counts["launches_per_step"] <= 4 < eager_counts["launches_per_step"]
    return {
        "is_same": is_same,
        **counts,
        "passed": is_same and is_replayed and counts["waits_per_step"] == 0,
    }


def errors_after_ten_steps(rig: Rig, *settings: str) -> Result:
    """How far the outputs, and each tensor's change, are from the CPU's."""
    short = (SMALL_BATCH, *settings, "train.max_steps=10")
    cpu, gpu = rig.train("cpu", *short), rig.train("cuda", *short)
    start = weights_of(rig.train("cpu", *short, "train.learning_rate=0"))
    change = change_error(start, weights_of(cpu), weights_of(gpu))
    truth = rig.predict("cpu", cpu)
    outputs = [
        abs(one - other)
        for device in ("cpu", "cuda")
        for one, other in zip(rig.predict(device, gpu), truth, strict=True)
    ]
    return {"output_error": worst(outputs), "change_error": change}


def matches_cpu(rig: Rig, *settings: str) -> Result:
    errors = [errors_after_ten_steps(rig, *settings, f"job.seed={seed}") for seed in SEEDS]
    return judge_seeds(errors, TOLERANCES)


def learns_as_well(rig: Rig, *settings: str) -> Result:
    """The AUC of a whole run, in each precision."""
    aucs = {"cpu": auc_of(rig.train("cpu", *settings))}
    for precision in PRECISIONS:
        aucs[precision] = auc_of(rig.train("cuda", *settings, f"train.precision={precision}"))
    error = worst([abs(auc - aucs["cpu"]) for auc in aucs.values()])
    return {"auc": aucs, "passed": error < AUC_TOLERANCE}


def resumes_exactly(rig: Rig, *settings: str) -> Result:
    """A run that is stopped and resumed twice must end with the same bits as an unbroken run."""
    whole, output = rig.train("cuda", *settings), None
    for last in "3", str(rig.rows // 512), "":
        output = rig.train("cuda", *settings, f"train.max_steps={last}", output=output)
    return {"passed": output is not None and weights_of(output) == weights_of(whole)}


def error_after_changing_device(rig: Rig, *settings: str) -> Result:
    """A job that changes device every three steps, against one that stays on the CPU."""
    settings = (SMALL_BATCH, *settings)
    truth = rig.predict("cpu", rig.train("cpu", *settings, "train.max_steps=9"))
    output = rig.train("cuda", *settings, "train.max_steps=3")
    rig.train("cpu", *settings, "train.max_steps=6", output=output)
    rig.train("cuda", *settings, "train.max_steps=9", output=output)
    error = worst([abs(a - b) for a, b in zip(rig.predict("cpu", output), truth, strict=True)])
    return {"output_error": error}


def moves_between_devices(rig: Rig, *settings: str) -> Result:
    errors = [error_after_changing_device(rig, *settings, f"job.seed={seed}") for seed in SEEDS]
    return judge_seeds(errors, {"output_error": OUTPUT_TOLERANCE})


REPLAYED = ["data.train=synth:1600,ids=300", SMALL_BATCH]
CHECKS = {
    "every optimization is used in bf16": (uses_every_optimization, ["train.precision=bf16"]),
    "every optimization is used in fp16": (uses_every_optimization, ["train.precision=fp16"]),
    **{
        f"{name} has the cpu's first outputs": (first_outputs_match, MODELS[name])
        for name in MODELS
    },
    **{f"{name} replays exactly": (replays_exactly, [*MODELS[name], *REPLAYED]) for name in MODELS},
    "a host table replays exactly": (
        replays_exactly,
        ["table.placement=host", "train.precision=fp16", *REPLAYED],
    ),
    **{f"{name} matches the cpu": (matches_cpu, MODELS[name]) for name in MODELS},
    **{
        f"{name} learns as well": (learns_as_well, MODELS[name])
        for name in ("linear", "wide_deep", "paddle_ctr", "dlrm")
    },
    **{f"{name} resumes exactly": (resumes_exactly, MODELS[name]) for name in MODELS},
    # `fm` has no ReLU, so a large batch does it no harm.
    "large batches match the cpu": (matches_cpu, ["model.type=fm", "train.batch_size=300"]),
    "a host table matches the cpu": (matches_cpu, ["table.placement=host"]),
    "ftrl matches the cpu": (matches_cpu, ["train.optimizer=ftrl"]),
    "adam matches the cpu": (matches_cpu, ["train.optimizer=adam"]),
    "fp16 resumes exactly": (resumes_exactly, ["train.precision=fp16"]),
    "an evicting table resumes exactly": (
        resumes_exactly,
        ["table.evict_after=3", "table.admit_after=2"],
    ),
    "checkpoints move between devices": (moves_between_devices, []),
}
