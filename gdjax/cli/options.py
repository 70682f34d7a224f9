"""The command line's grammar."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from gdjax.cli import commands
from gdjax.display.layout import printable
from gdjax.formula import parse_numbers
from gdjax.messages import say
from gdjax.problems import BY_NAME


def _translated(message: str) -> str:
    """argparse's common complaints, which it can only make in English."""
    if found := re.fullmatch(r"argument (\S+): (.*)", message):
        return say("argument {name}: {problem}", name=found[1], problem=_translated(found[2]))
    if found := re.fullmatch(r"invalid choice: (.*) \(choose from (.*)\)", message):
        return say("invalid choice: {name} (choose from {known})", name=found[1], known=found[2])
    if found := re.fullmatch("unrecognized arguments: (.*)", message):
        if re.fullmatch(r"[-\d. ]+", found[1]):
            return say("{names} stands alone. Join numbers with commas: 1,2.", names=found[1])
        return say("unrecognized arguments: {names}", names=found[1])
    if found := re.fullmatch("the following arguments are required: (.*)", message):
        return say("the following arguments are required: {names}", names=found[1])
    return say("expected one argument") if message == "expected one argument" else message


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        error = _translated(message)
        raise ValueError(say("{error}. See `{command} --help`.", error=error, command=self.prog))

    def format_help(self) -> str:
        return printable(super().format_help().replace("usage:", say("usage:"), 1))


def _typed(read: Callable[[str], object]) -> Callable[[str], object]:
    """argparse shows the text of this kind of error only."""

    def convert(text: str) -> object:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None

    return convert


def _one_number(text: str) -> float:
    numbers = parse_numbers(text)
    if len(numbers) != 1:
        raise ValueError(
            say("{text!r:.40} is not one number. Write it as 0.5 or 1000.", text=text.strip())
        )
    return numbers[0]


def _whole_number(text: str) -> int:
    if text.strip().replace("_", "").isdecimal():
        return int(text)
    if (number := _one_number(text)) % 1 or ("." in text and "e" not in text.lower()):
        raise ValueError(
            say("{text!r:.40} is not a whole number. Write it as 1000 or 1e6.", text=text.strip())
        )
    return int(number)


def split_language(arguments: Sequence[str]) -> tuple[str | None, list[str]]:
    """Takes out --lang, wherever it stands. It is needed first, since the help is translated."""
    parser = _Parser(prog="gdjax", add_help=False, allow_abbrev=False)
    parser.add_argument("--lang")
    found, rest = parser.parse_known_args(arguments)
    return found.lang, rest


def _adder(parser: argparse.ArgumentParser) -> Callable[..., object]:
    """A function that adds an option to the parser, after those that every parser has."""
    add = parser.add_argument_group(say("arguments")).add_argument
    add("-h", "--help", action="help", help=say("show this help"))
    add("--lang", help=say("the language of the messages: en or pt_BR"))
    return add


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    number, numbers, whole = _typed(_one_number), _typed(parse_numbers), _typed(_whole_number)
    about = say("A study kit for gradient descent on JAX.")
    parser = _Parser(prog="gdjax", description=about, add_help=False)
    names = parser.add_subparsers(title=say("commands"), required=True, metavar="COMMAND")
    _adder(parser)

    def default(value: object) -> str:
        return say("default: {value}", value=value)

    def command(run: Callable[..., object], summary: str) -> Callable[..., object]:
        own = names.add_parser(run.__name__, help=summary, description=summary, add_help=False)
        own.set_defaults(command=run, objective="bowl", gradient=None, nesterov=False)
        add = _adder(own)
        if run is not commands.lesson:
            add(
                "objective",
                nargs="?",
                help=say(
                    '{names}, a formula such as "x^2 + 3y^2", or file.py:function (default: bowl)',
                    names=", ".join(BY_NAME),
                ),
            )
            add(
                "--start",
                "--at",
                type=numbers,
                help=say("such as -5,4; variables go in alphabetical order"),
            )
            add(
                "--gradient",
                action="append",
                help=say('partial derivatives, such as "2x, 6y", or file.py:function'),
            )
        if run is not commands.check:
            add("--steps", type=whole, default=1000, help=default(1000))
        if run not in (commands.lesson, commands.check):
            add("--tol", type=number, help=say("the gradient norm that counts as converged"))
            add("--maximize", action="store_true", help=say("look for a maximum"))
        add("--json", action="store_true", help=say("print the result's fields as JSON"))
        add(
            "--plot",
            type=lambda text: Path(text.strip()).expanduser(),
            metavar="FILE",
            help=say("save a figure: .png, .svg or .pdf"),
        )
        add("--device", type=str.lower, choices=["cpu", "gpu"], help=say("default: JAX's choice"))
        return add

    add = command(
        commands.lesson,
        say("Compute the whole lesson: three gradients, the descent, optax and BFGS."),
    )
    add("--seed", type=whole, default=0, help=say("of the random start (default: 0)"))
    add("--step-size", type=number, default=-0.01, help=say("negative descends (default: -0.01)"))
    add("--dim", type=whole, default=3, help=default(3))

    command(commands.check, say("Check a gradient against finite differences and jax.grad."))

    add = command(
        commands.descend, say("Run one descent. If it does not converge, say why and what does.")
    )
    add(
        "--step-size",
        type=number,
        help=say("negative descends (default: -0.01, or 0.01 with --maximize)"),
    )
    add("--optimizer", help=say("newton, or an optax optimizer such as sgd, adam or lbfgs"))
    add("--learning-rate", type=number, help=say("positive, for the optimizer (default: 0.01)"))
    add("--momentum", type=number, help=say("for an optimizer that takes it"))
    add("--nesterov", action="store_true", help=say("use Nesterov's form of momentum"))

    add = command(
        commands.sweep, say("Try many step sizes, or learning rates and momenta, at once.")
    )
    add("--step-size", help=say("a list, as -0.1,-0.01, or FROM:TO:COUNT in geometric steps"))
    add("--optimizer", help=say("an optax optimizer (default with --learning-rate: sgd)"))
    add("--learning-rate", help=say("a list, or FROM:TO:COUNT in geometric steps"))
    add("--momentum", help=say("a list, or FROM:TO:COUNT in even steps"))

    add = command(
        commands.compare,
        say("Race the lesson's step against optax, torch, SciPy and Newton's method."),
    )
    add(
        "--methods",
        help=say(
            "such as step,adam,newton,torch:Adam,scipy:BFGS (default: step, optax, torch, SciPy)"
        ),
    )
    add(
        "--learning-rate",
        type=number,
        help=say("for every method (default: 0.01, or less if that diverges)"),
    )
    add("--tune", action="store_true", help=say("first find each method's best learning rate"))

    # argparse takes -5,4 or -x^2 for an option. A leading space makes it a value.
    is_value = [a.startswith("-") and not a.startswith("--") and a != "-h" for a in arguments]
    return parser.parse_args(
        [" " * value + a for a, value in zip(arguments, is_value, strict=True)]
    )
