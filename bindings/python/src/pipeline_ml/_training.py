"""`pipeline -c FILE`, as a function."""

import json
import os
from contextlib import closing
from pathlib import Path
from typing import Any

from ._errors import UsageError
from ._frames import Data, Inputs
from ._runner import Log, Runner, log_to_stderr
from ._settings import Config, Overrides, encode, override_list, request_with, set_config


def train(
    config: Config,
    frame: Data | None = None,
    *,
    dev: Data | None = None,
    test: Data | None = None,
    overrides: Overrides | None = None,
    fresh: bool = False,
    continue_: bool = False,
    from_checkpoint: str | os.PathLike[str] | None = None,
    log: Log | None = log_to_stderr,
) -> dict[str, Any]:
    """Trains a job, or resumes it from the newest checkpoint in its `job.output`.

    Args:
        config: A config file's path, its text, or a dict of its sections.
        frame: The training data. It replaces `data.train`; without it the config's inputs are read.
        dev: It replaces `data.dev`.
        test: It replaces `data.test`.
        overrides: Settings that replace the config's, such as `{"train.epochs": 2}`.
        fresh: Starts over, as `--fresh` does.
        continue_: Carries the model on into other data or fields, as `--continue` does.
        from_checkpoint: Rolls back to this checkpoint, as `--from` does.
        log: Takes each line of the log. `None` discards the log.

    Returns:
        The job's `summary.json`.

    Raises:
        UsageError: The config is wrong, or the output folder holds a job of other data.
        PipelineError: The job failed.
        KeyboardInterrupt: The job has stopped, and has saved a checkpoint to resume from.
    """
    if fresh and (continue_ or from_checkpoint):
        other = "continue_" if continue_ else "from_checkpoint"
        raise UsageError(f"fresh starts over, so it cannot go with {other}")
    settings = override_list(overrides)
    overridden = {setting.partition("=")[0].lower() for setting in settings}
    inputs = Inputs()
    for data, label, key in (
        (frame, "frame", "data.train"),
        (dev, "dev", "data.dev"),
        (test, "test", "data.test"),
    ):
        if data is None:
            continue
        if key in overridden:
            raise UsageError(f"both `{label}` and the overrides set {key}")
        if inputs.add(data, label, key):
            settings.append(f"{key}_target=")  # a frame holds both texts of a translation

    request = request_with(settings)
    set_config(request, config)
    inputs.attach(request)
    request.fresh, request.may_continue = fresh, continue_
    if from_checkpoint is not None:
        request.from_checkpoint = encode(from_checkpoint)
    with closing(Runner(log)) as runner:
        output = runner.call("train", request, inputs)
    summary: dict[str, Any] = json.loads(
        Path(os.fsdecode(bytes(output)), "summary.json").read_bytes()
    )
    return summary
