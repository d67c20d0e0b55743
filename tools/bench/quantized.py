"""What publish.precision saves and costs, for wide_deep with embeddings of 16."""

import json
import shutil
from functools import partial
from pathlib import Path

from tools.bench.harness import (
    DATA,
    OUTPUT,
    PIPELINE,
    WORK,
    alternate,
    job,
    report,
    run,
    synthetic_log,
    train,
)

ROWS = 1_000_000


def models_of(source: Path) -> dict[str, Path]:
    """Trains once. A finished job that is run again only publishes."""
    settings = f"data.train={source}", "model.embedding_dim=16", "model.bucket_numbers=true"
    train(*settings)
    models = {"fp32": OUTPUT / "model"}
    for precision in "fp16", "int8":
        run(*job(*settings, f"publish.precision={precision}"))
        models[precision] = WORK / f"quantized_{precision}"
        shutil.rmtree(models[precision], ignore_errors=True)
        (OUTPUT / "published").rename(models[precision])
    return models


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def rows_per_cpu_second(model: Path) -> float:
    """Loading the model is not counted."""
    whole, loading = (
        run(PIPELINE, "predict", model, source, keep_stdout=False).cpu_seconds
        for source in (synthetic_log(rows=ROWS), "synth:1")
    )
    return ROWS / (whole - loading)


def quantized() -> None:
    models = models_of(DATA / "ctr/criteo_train.tsv.gz")
    for precision, model in models.items():
        size, ratio = size_of(model), size_of(models["fp32"]) / size_of(model)
        auc = json.loads(run(PIPELINE, "eval", model, DATA / "ctr/criteo_test.tsv.gz").stdout)[
            "auc"
        ]
        report(f"Criteo, {precision}", f"{size / 1e6:.2f} MB, {ratio:.2f}x smaller, AUC {auc:.6f}")

    models = models_of(synthetic_log(rows=ROWS))
    speeds = alternate(*(partial(rows_per_cpu_second, model) for model in models.values()))
    for (precision, model), speed in zip(models.items(), speeds, strict=True):
        peak = run(PIPELINE, "predict", model, "synth:1").peak_bytes
        report(
            f"generated, {precision}",
            f"{size_of(model) / 1e6:.0f} MB, and {peak / 1e6:.0f} MB in `predict`, "
            f"which scores {speed:,.0f} rows a CPU second",
        )
