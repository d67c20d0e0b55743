"""The checks of agreement.py, for the text models. Dropout is on in all of them."""

import json
from dataclasses import replace
from pathlib import Path

import agreement
from agreement import (
    PRECISIONS,
    SEEDS,
    TOLERANCES,
    Check,
    Result,
    Rig,
    change_error,
    judge_precisions,
    judge_seeds,
    summary_of,
    weights_of,
    worst,
)

SMALL = ["model.layers=2", "model.width=32", "model.heads=2", "model.feed_forward=40", "data.dev="]
SMALL += ["train.epochs=1", "train.batch_tokens=", "train.batch_size=6", "train.average=1"]

# With a small epsilon, Adam turns the rounding error of a zero gradient into a full-sized step.
STEADY = [
    "train.epsilon=1e-4",
    "train.learning_rate=0.003",
    "train.warmup=0",
    "train.schedule=constant",
]
TEXT_MODELS = {
    "classify": ["classify.conf", "data.train=synth:900"],
    "multi_label_lora": [
        "classify.conf",
        "data.train=synth:900",
        "model.objective=multi_label",
        "model.lora_rank=4",
        "model.lora_targets=all-linear",
        "model.lora_dropout=0.1",
    ],
    "mrc": ["mrc.conf", "data.train=synth:900", "train.recompute=true", "train.accumulate=2"],
    "mpnet": ["classify.conf", "data.train=synth:900", "model.type=mpnet"],
    "modernbert": ["classify.conf", "data.train=synth:900", "model.type=modernbert"],
    # These contexts are longer than ModernBERT's window.
    "modernbert mrc": ["mrc.conf", "data.train=synth:900,before=40", "model.type=modernbert"],
    "ernie_doc": ["mrc-ernie-doc.conf", "data.train=synth:900,before=40", "model.dropout=0.1"],
    "tag": ["tag.conf", "data.train=synth:900"],
    "embed": ["embed.conf", "data.train=synth:900", "train.accumulate=2", "model.pooling=cls,mean"],
    "translate": ["wmt.conf", "data.train=synth:900", "answer.beam=2"],
}


def for_texts(rig: Rig, config: str) -> Rig:
    return replace(rig, config=rig.config.with_name(config))


def answer_in(line: str) -> str:
    """An embedding is no choice, so only its loss is compared."""
    if not line.startswith("{"):
        return line
    prediction = json.loads(line)
    if "labels" in prediction:
        return ",".join(prediction["labels"])
    if "tags" in prediction:
        return " ".join(prediction["tags"])
    return "" if "embedding" in prediction else str(prediction.get("text") or prediction["label"])


def dev_loss(rig: Rig, device: str, output: Path) -> tuple[float, str]:
    """The loss, and what the model answers."""
    arguments = output / "model", "synth:8,seed=2", *rig.on(device)
    answers = map(answer_in, rig.run("predict", *arguments).splitlines())
    return json.loads(rig.run("eval", *arguments))["loss"], "|".join(answers)


def errors_after_ten_steps(rig: Rig, config: str, *settings: str) -> Result:
    """How far the loss and each tensor's change are from the CPU's, and whether answers differ."""
    rig, short = for_texts(rig, config), (*SMALL, *STEADY, *settings, "train.max_steps=10")
    cpu, gpu = rig.train("cpu", *short), rig.train("cuda", *short)
    start = weights_of(rig.train("cpu", *short, "train.learning_rate=0"))
    change = change_error(start, weights_of(cpu), weights_of(gpu), 0.01)
    (truth, answers), (loss, given) = dev_loss(rig, "cpu", cpu), dev_loss(rig, "cuda", gpu)
    return {
        "output_error": abs(loss - truth),
        "change_error": change,
        "answers_differ": int(answers != given),
    }


def matches_cpu(rig: Rig, *settings: str) -> Result:
    """The answers must be the same under most seeds: a near tie can fall either way."""
    errors = [errors_after_ten_steps(rig, *settings, f"job.seed={seed}") for seed in SEEDS]
    return judge_seeds(errors, {**TOLERANCES, "answers_differ": 1})


def first_outputs_match(rig: Rig, config: str, *settings: str) -> Result:
    """Two losses in each precision: that of a job's first step, which has dropout and buckets, and
    that of scoring with weights that the CPU trained."""
    rig, short = for_texts(rig, config), (*SMALL, *STEADY, *settings)
    model = rig.train("cpu", *short, "train.max_steps=40") / "model"

    def losses(device: str, *more: str) -> list[float]:
        first = rig.train(device, *short, *more, "train.max_steps=1")
        scored = rig.run("eval", model, "synth:4,seed=2", *rig.on(device), *more)
        return [summary_of(first)["train"]["loss"], json.loads(scored)["loss"]]

    truth, errors = losses("cpu"), {}
    for precision in PRECISIONS:
        found = losses("cuda", f"train.precision={precision}")
        errors[precision] = worst([abs(a / b - 1) for a, b in zip(found, truth, strict=True)])
    return judge_precisions(errors)


def replays_exactly(rig: Rig, config: str, *settings: str) -> Result:
    short = *SMALL, *STEADY, *settings, "train.precision=bf16", "train.max_steps=16"
    return agreement.replays_exactly(for_texts(rig, config), *short)


def learns_as_well(rig: Rig, config: str, *settings: str) -> Result:
    """The mean loss of some steps, in each precision."""
    rig, losses = for_texts(rig, config), {}
    for device, precision in ("cpu", "fp32"), ("cuda", "tf32"), ("cuda", "bf16"), ("cuda", "fp16"):
        output = rig.train(
            device,
            *SMALL,
            *STEADY,
            *settings,
            f"train.precision={precision}",
            f"train.max_steps={min(rig.rows // 500, 100)}",
        )
        losses[precision] = summary_of(output)["train"]["loss"]
    return {
        "loss": losses,
        "passed": all(abs(loss / losses["fp32"] - 1) < 0.02 for loss in losses.values()),
    }


def resumes_exactly(rig: Rig, config: str, *settings: str) -> Result:
    rig, output = for_texts(rig, config), None
    whole = rig.train("cuda", *SMALL, *STEADY, *settings, "train.max_steps=7")
    for last in 2, 7:
        output = rig.train(
            "cuda", *SMALL, *STEADY, *settings, f"train.max_steps={last}", output=output
        )
    return {"passed": output is not None and weights_of(output) == weights_of(whole)}


WAYS: dict[str, Check] = {
    "has the cpu's first outputs": first_outputs_match,
    "replays exactly": replays_exactly,
    "matches the cpu": matches_cpu,
    "learns as well": learns_as_well,
    "resumes exactly": resumes_exactly,
}
TEXT_CHECKS = {
    f"{name} {way}": (WAYS[way], TEXT_MODELS[name]) for name in TEXT_MODELS for way in WAYS
}
