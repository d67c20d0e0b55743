"""What challengers find on a real log, and what one costs beside a job of its own."""

from functools import partial

from tools.bench.harness import DATA, alternate, reference_log, report, summary, train

SECTIONS = {
    "same": "enabled=true",
    "reseeded": "job.seed=2",
    "wider": "model.hidden=256,128",
    "linear": "model.type=linear",
    "crippled": "train.learning_rate=1e-6",
}


def verdicts() -> None:
    settings = [f"challenger.{name}.{setting}" for name, setting in SECTIONS.items()]
    train(f"data.train={DATA / 'ctr/criteo_train.tsv.gz'}", *settings)
    for name, found in summary()["challengers"].items():
        low, high = found["interval"]
        figures = f"{found['difference']:+.5f} [{low:+.5f}, {high:+.5f}], {found['verdict']}"
        report(f"{name}, on {found['compared_examples']:,} of Criteo", figures)


def cpu_seconds(*settings: str) -> float:
    return train(*settings).cpu_seconds


def cost() -> None:
    for model in ("wide_deep", "linear"):
        alone = partial(cpu_seconds, f"data.train={reference_log()}", f"model.type={model}")
        one, both = alternate(alone, partial(alone, "challenger.same.enabled=true"))
        report(f"{model} with a copy of itself", f"{both / one:.2f} times the CPU time of one")


def challengers() -> None:
    verdicts()
    cost()
