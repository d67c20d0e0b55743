"""A job that publishes bases and deltas in out/published."""

from pathlib import Path

from program import Running, clicks, job, write

EVICTING = ["publish.every=10ms", "table.evict_after=15", "data.flush_after=5ms"]


def links(kind="*"):
    return sorted(int(path.name.split("_")[1]) for path in Path("out/published").glob(f"{kind}_*"))


def link(version):
    return next(Path("out/published").glob(f"*_{version}"))


def publish_in_turns(turns, *settings, seed=0, rows=None):
    """Trains on files that appear one by one, each after the one before has been published.
    `rows` may give the text of some turns' files."""
    Path("inbox").mkdir(exist_ok=True)
    following = ["data.train=inbox", "data.follow=true", "data.done_marker=.done", *EVICTING]
    with Running(*job(*following, *settings)) as trainer:
        trainer.says("training")
        for turn in range(seed, seed + turns):
            before = links()[-1:]
            write(f"inbox/{turn}", (rows or {}).get(turn) or clicks(320, "--seed", turn + 1))
            write(f"inbox/{turn}.done", "")
            trainer.until(lambda before=before: links()[-1:] > before)
        trainer.stop()
