"""Puts pytest markers on single cases of a parametrized test. pyproject.toml lists the markers."""

import pytest


def marked_cases(cases, **markers):
    """Parameters for `pytest.mark.parametrize`. Each keyword is a marker, with the ids that get it.

    `cases` is a dict from id to case, or a list of cases that are their own ids. A case that is a
    tuple fills several arguments, and its own id is its items joined by hyphens."""
    cases = by_id(cases)
    for marker, ids in markers.items():
        if unknown := set(ids) - set(cases):
            raise ValueError(f"{marker} names {sorted(unknown)}, but the cases are {list(cases)}")
    return [
        pytest.param(
            *values_of(case),
            id=name,
            marks=[getattr(pytest.mark, marker) for marker, ids in markers.items() if name in ids],
        )
        for name, case in cases.items()
    ]


def slow_cases(cases, quick=(), **markers):
    """As `marked_cases`, with `slow` on all cases but those in `quick`, which `make test` runs."""
    cases = by_id(cases)
    if unknown := set(quick) - set(cases):
        raise ValueError(f"quick names {sorted(unknown)}, but the cases are {list(cases)}")
    return marked_cases(cases, slow=set(cases) - set(quick), **markers)


def by_id(cases):
    if isinstance(cases, dict):
        return cases
    return {"-".join(map(str, values_of(case))): case for case in cases}


def values_of(case):
    return case if isinstance(case, tuple) else (case,)
