"""Turns Python's values into the words of derail's command line. No shell ever reads them."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Union

StrPath = Union[str, "os.PathLike[str]"]
Words = Union[str, Sequence[Union[StrPath, int, float]]]
"""A list of words, or one string that is split as a shell would, with nothing expanded."""
Duration = Union[float, str, timedelta]
"""Seconds, or a text such as "5m"."""


def words(given: Words) -> list[str]:
    if not isinstance(given, str):
        return [_word(each) for each in given]
    try:
        return shlex.split(given)
    except ValueError as error:
        raise ValueError(f"cannot split {given!r} into words: {error}") from None


def quoted(given: Words | None) -> str | None:
    """The text that derail splits into these words again."""
    if given is None or isinstance(given, str):
        return given
    # derail takes a backslash before a newline for a continued line, in quotes too.
    return shlex.join(words(given)).replace("\\\n", "\\''\n")


def listed(given: str | int | Iterable[str | int] | None) -> str | None:
    if given is None:
        return None
    return str(given) if isinstance(given, (str, int)) else ",".join(map(_word, given))


def options(values: Mapping[str, object]) -> list[str]:
    """Leaves out what is None or False, so that the defaults are the program's."""
    result = []
    for name, value in values.items():
        option = "--" + name.replace("_", "-")
        if value is True:
            result.append(option)
        elif value is not None and value is not False:
            result += [option, _word(value)]
    return result


def environment(changes: Mapping[str, str | None] | None) -> dict[str, str]:
    merged = {**os.environ, **(changes or {})}
    return {name: value for name, value in merged.items() if value is not None}


def _word(value: object) -> str:
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsdecode(value)
    if isinstance(value, (int, float)):
        return str(value)
    raise TypeError(f"expected a string, a path or a number, found {value!r}")
