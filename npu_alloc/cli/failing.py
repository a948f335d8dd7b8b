"""This module turns an error into a message, an exit status, and the reports that CI reads."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from contextlib import suppress

from ..records.findings import Failure
from ..support.errors import DoesNotFitError, InputError, NpuAllocError
from ..support.files import write_files
from .console import say, show
from .flags import make_parser
from .outputs import STANDARD_OUTPUT, is_same_file

DONE, OVER, BAD_INPUT, OUR_FAULT = range(4)
_SUFFIXES = {"markdown": ".md", "junit": ".xml"}


def told(failure: Failure) -> int:
    """Print a failure, and return its exit status."""
    is_over = isinstance(failure.error, DoesNotFitError)
    prefix = "" if failure.name in failure.message else f"{failure.name}: "
    say("failed" if is_over else "error", prefix + failure.message)
    return OVER if is_over else BAD_INPUT if isinstance(failure.error, InputError) else OUR_FAULT


def end_run(error: NpuAllocError, words: Sequence[str], is_understood: bool) -> int:
    """End a run with an error. --markdown and --junit get it too, so that neither goes stale.

    The paths come from the bare words, as the error may be in the command line. If it is, they may
    be slips, and so replace only an empty file or one of their own kind.
    """
    status = told(failure := Failure("", error))
    for flag, suffix in _SUFFIXES.items():
        if not (path := value_of(f"--{flag}", words)):
            continue
        from ..report.junit import junit_report
        from ..report.markdown import markdown_report

        write = markdown_report if flag == "markdown" else junit_report
        text = write((), failures=[failure])
        is_named_twice = sum(is_same_file(path, _bare(word)) for word in words) > 1
        is_empty = not os.path.isfile(path) or not os.path.getsize(path)
        with suppress(InputError, BrokenPipeError):  # The first error is the one to tell.
            if path == STANDARD_OUTPUT:
                show("" if is_named_twice else text)
            elif not is_named_twice and (is_understood or is_empty or path.endswith(suffix)):
                write_files({path: text.encode(errors="backslashreplace")})
    return status


def value_of(flag: str, words: Sequence[str]) -> str | None:
    """Return one flag's value from a command line that may be wrong in other ways."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    others = set(make_parser().flags) - {flag}
    starts = (flag[:length] for length in range(len("--"), len(flag) + 1))
    names = [start for start in starts if not any(other.startswith(start) for other in others)]
    parser.add_argument(*names, dest="value", nargs="?")
    value: str | None = parser.parse_known_args(words)[0].value
    return value


def _bare(word: str) -> str:
    return word.partition("=")[2] if word.startswith("--") else word
