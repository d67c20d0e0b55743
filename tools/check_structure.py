"""Checks the rules of docs/architecture.md on the tree that it is run in.

- Includes point down the table of folders, never up.
- No modules include each other, directly or through others. A module is NAME.c with NAME.h.
- No code outside a task's own files names that task.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# A file falls under the first folder that holds it.
MAY_INCLUDE = {
    "pipeline/base": ["pipeline/base"],
    "pipeline/config": ["pipeline/config", "pipeline/base"],
    "pipeline": ["pipeline"],
    "kernels": ["kernels", "pipeline/base", "pipeline/config/choices.h"],
    "dist": ["dist", "kernels", "pipeline"],
    "readers": ["readers", "pipeline"],
    "trainer/model": [
        "trainer/model",
        "readers/formats",
        "readers/text",
        "readers/tokenizers",
        "kernels",
        "pipeline",
    ],
    "trainer/tasks": ["trainer/tasks", "trainer/model", "readers", "kernels", "pipeline"],
    "trainer": ["trainer", "readers", "dist", "kernels", "pipeline"],
    "bindings": ["bindings", "tools/cli", "trainer", "readers", "dist", "kernels", "pipeline"],
    "tools": ["tools", "trainer", "readers", "dist", "kernels", "pipeline"],
}
REGISTRY = Path("pipeline/config/registry.h")
# These tables have an entry for each task.
TASK_TABLES = [REGISTRY, Path("readers/sources/synth.c")]
COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


def sources() -> list[Path]:
    roots = {folder.split("/")[0] for folder in MAY_INCLUDE}
    found = (path for root in roots for path in Path(root).rglob("*"))
    return sorted(path for path in found if path.suffix in (".c", ".h", ".cu", ".cuh"))


def includes(path: Path) -> list[Path]:
    return [Path(name) for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)]


def check_folders(paths: list[Path]) -> Iterator[str]:
    for path in paths:
        folder = next(folder for folder in MAY_INCLUDE if path.is_relative_to(folder))
        allowed = MAY_INCLUDE[folder]
        for included in includes(path):
            if not any(included.is_relative_to(other) for other in allowed):
                yield f"{path}: includes {included}; {folder} may include {', '.join(allowed)}"


def check_cycles(paths: list[Path]) -> Iterator[str]:
    graph: dict[Path, set[Path]] = {}
    for path in paths:
        module = path.with_suffix("")
        others = {included.with_suffix("") for included in includes(path)} - {module}
        graph.setdefault(module, set()).update(others)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = " includes ".join(str(module) for module in reversed(error.args[1]))
        yield f"modules include each other: {cycle}"


def is_own_file(path: Path, task: str) -> bool:
    """A task's files lie in a folder of its name, or have names that start with its name."""
    return task in path.parts[:-1] or path.stem.split("_")[0] == task


def check_tasks(paths: list[Path]) -> Iterator[str]:
    (table,) = re.findall(r"#define ALL_TASKS\(X\)((?:.*\\\n)*.*)", REGISTRY.read_text())
    for task in re.findall(r"X\((\w+)\)", table):
        mention = re.compile(
            rf'"{task}"|\b(task|training)_{task}\b|\b{task}_\w+\(|\b{task.upper()}_[A-Z]'
            rf'|#include "[^"]*/{task}[/_.]'
        )
        for path in paths:
            if path in TASK_TABLES or is_own_file(path, task):
                continue
            if found := mention.search(COMMENT.sub("", path.read_text())):
                yield f"{path}: {found[0]} names the task {task}, outside that task's files"


def main() -> int:
    paths = sources()
    problems = [*check_folders(paths), *check_cycles(paths), *check_tasks(paths)]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
