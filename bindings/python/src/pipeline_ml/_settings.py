"""Configs and overrides, as Python values."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from numbers import Number
from typing import Any

from ._native import Request, text_list

Config = str | os.PathLike[str] | Mapping[str, Any]
"""A config file's path; its text, which has a newline; or a dict like that of `Overrides`."""

Overrides = Mapping[str, Any] | Iterable[str]
"""`{"train.epochs": 2}`, `{"train": {"epochs": 2}}` or `["train.epochs=2"]`."""

CHALLENGER = r"challenger[. ]([^.]+)\."


def encode(text: "str | os.PathLike[str]") -> bytes:
    encoded = text.encode(errors="surrogateescape") if isinstance(text, str) else os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} has a NUL character")
    return encoded


def _spell(name: str, value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str | Number):
        return str(value)
    raise TypeError(f"{name} cannot be a {type(value).__name__}")


def _spell_all(section: str, key: str, value: object) -> list[str]:
    """A list repeats its key, unless it holds numbers or a field's roles."""
    name = f"{section}.{key}"
    if not isinstance(value, list | tuple):
        return [_spell(name, value)]
    texts = [_spell(name, item) for item in value]
    if section == "fields" or all(isinstance(item, Number) for item in value):
        return [",".join(texts)]
    return texts


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """A challenger exists even if it has no setting, and then has an empty key."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
    if not values and re.fullmatch(CHALLENGER, prefix):
        yield prefix, None


def _settings(values: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for name, value in _flatten(values):
        section, dot, key = re.sub(f"^{CHALLENGER}", r"challenger \1.", name).partition(".")
        if not dot:
            raise ValueError(f"{name!r} is neither a section with a dict nor section.key")
        for text in _spell_all(section, key, value):
            yield section, key, text


def override_list(overrides: Overrides | None) -> list[str]:
    if isinstance(overrides, Mapping):
        return [f"{section}.{key}={value}" for section, key, value in _settings(overrides)]
    listed = [overrides] if isinstance(overrides, str) else list(overrides or ())
    if not all(isinstance(override, str) for override in listed):
        raise TypeError("overrides must be a dict, or a list of section.key=value")
    return listed


def request_with(overrides: list[str]) -> Request:
    return Request(overrides=text_list([encode(override) for override in overrides]))


def set_config(request: Request, config: Config) -> None:
    if isinstance(config, Mapping):
        request.settings = text_list([encode(text) for row in _settings(config) for text in row])
    elif isinstance(config, str) and "\n" in config:
        request.text = encode(config)
    elif isinstance(config, str | os.PathLike):
        request.path = encode(config)
    else:
        raise TypeError(f"config must be a path, a text or a dict, not {type(config).__name__}")
