"""Turns what was typed into an objective, its gradient and a start, as Python would pass them."""

import contextlib
import re
import runpy
import sys
import traceback
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gdjax._types import Function, Loss
from gdjax.formula import formula_function, order_remark, parse_objective
from gdjax.inputs import match_name
from gdjax.messages import say
from gdjax.objective import as_objective, errors
from gdjax.problems import BY_NAME


class UsersCodeError(Exception):
    """The code in a user's file raised an error."""


class Subject(NamedTuple):
    f: Loss
    start: list[float] | float  # a list suits list code, and becomes an array for array code
    gradient: Loss | None


def read_subject(options: Namespace) -> Subject:
    text, start, variables = options.objective.strip(), options.start, []
    f: Loss = text
    if names_a_file(text):
        f = _load(text)
    elif _names_a_problem(text):
        f = problem = BY_NAME[match_name(text, BY_NAME, say("problem"))]
        start = start or list(problem.start)
    else:
        variables = parse_objective(text).variables
    if start is None:
        example = ",".join(["1"] * (len(variables) or 2))
        raise ValueError(say("Say where to start, as with --start {example}.", example=example))
    typed = ",".join(options.gradient or ()).strip()
    gradient = _load(typed) if names_a_file(typed) else typed or None
    formula_function(text if variables else None, gradient, start)  # any error comes first
    if order_remark(f, start):  # the next line says it, so the results need not
        f = f"f({', '.join(variables)}) = {text.rpartition('=')[2]}"
    if len(variables) > 1 and not options.json:
        print(say("The components of x are, in order: {names}.", names=", ".join(variables)))
    may_be_a_number = len(start) == 1 and names_a_file(text)
    if may_be_a_number and not _takes(f, start, gradient) and _takes(f, start[0], gradient):
        start = start[0]
    return Subject(f, start, gradient)


def _takes(f: Loss, start: list[float] | float, gradient: Loss | None) -> bool:
    try:
        with warnings.catch_warnings():  # an older NumPy only warns of math.sin(array)
            warnings.filterwarnings("error", "Conversion of an array")
            as_objective(f, start, gradient)
    except Exception:  # the command itself will report it
        return False
    return True


def _names_a_problem(text: str) -> bool:
    """Any word counts, so that a misspelt name gets the list of names."""
    if not (re.fullmatch(r"[A-Za-z_ -]+", text) and re.search(r"[A-Za-z]{4}", text)):
        return False
    try:
        parse_objective(text)
    except ValueError:
        return True
    return False


def names_a_file(text: str) -> bool:
    return bool(re.search(r"\.py(:|\s*$)", text))


def _file_of(reference: str) -> Path:
    return Path(reference.strip().rpartition(":")[0]).expanduser()


def _load(reference: str) -> Function:
    path, name = _file_of(reference), reference.rpartition(":")[2]
    if path.suffix != ".py" or not name:
        raise ValueError(say("Name the function too, as in {file}:f.", file=reference.rstrip(":")))
    if not path.is_file():
        raise ValueError(say("There is no file {file!r}. Check the path.", file=str(path)))
    sys.path.insert(0, str(path.resolve().parent))  # so that it can import its neighbours
    try:
        function = runpy.run_path(str(path)).get(name)
    except SyntaxError as error:
        raise _blamed(error, error.filename, error.lineno) from None
    if not callable(function):
        raise ValueError(
            say("{file} has no function {name!r}. Check the name.", file=path, name=name)
        )
    return function  # type: ignore[no-any-return]


def _blamed(error: BaseException, file: object, line: int | None) -> UsersCodeError:
    return UsersCodeError(
        say(
            "{file} failed at line {line}. {kind}: {error}",
            file=file,
            line=line,
            kind=type(error).__name__,
            error=str(error).partition("\n")[0],
        )
    )


@contextlib.contextmanager
def blaming_users_files(options: Namespace) -> Iterator[None]:
    """Tells an error that came up through a user's file from any other, and says where it was."""
    typed = [options.objective, *(options.gradient or ())]
    files = {str(_file_of(text)) for text in typed if names_a_file(text)}
    try:
        yield
    except (UsersCodeError, *errors.SLIPS):
        raise
    except (Exception, SystemExit) as error:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.filename in files:
                raise _blamed(error, frame.filename, frame.lineno) from None
        raise
