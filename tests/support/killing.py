"""Kills a job many times, and counts the kills that fell during a save or a shuffle window."""

import json
import random
import time
from dataclasses import dataclass, field
from pathlib import Path

from program import Running, checkpoints


@dataclass
class Kills:
    steps: set = field(default_factory=set)
    mid_save: int = 0
    mid_window: int = 0


def kill_repeatedly(arguments, times, output="out", seed=0, between=lambda: None):
    """Each run saves every third step, and dies a random moment after its first checkpoint."""
    chance, kills = random.Random(seed), Kills()
    draft = Path(output, "checkpoints/.draft")
    for turn in range(times):
        before = checkpoints(output)[-1:]
        with Running(*arguments, "train.save_every=3") as running:
            between()
            running.until(lambda before=before: checkpoints(output)[-1:] > before, pause=0.0002)
            time.sleep(chance.random() / 500)
            if turn % 2:
                running.until(draft.exists, pause=0)
        step = checkpoints(output)[-1]
        state = json.loads(Path(output, f"checkpoints/step_{step}/state.json").read_text())
        kills.steps.add(step)
        kills.mid_save += draft.exists()
        kills.mid_window += state["position"].get("window", {}).get("emitted", 0) > 0
    return kills
