"""The command line's grammar."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from gdjax.cli import commands
from gdjax.formula import parse_numbers
from gdjax.problems import BY_NAME


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def _typed(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """argparse shows the text of this kind of error only."""

    def convert(text: str) -> Any:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None

    return convert


def _one_number(text: str) -> float:
    numbers = parse_numbers(text)
    if len(numbers) != 1:
        raise ValueError(f"{text.strip()!r:.40} is not one number. Write it as 0.5 or 1000")
    return numbers[0]


def _whole_number(text: str) -> int:
    if text.strip().replace("_", "").isdecimal():
        return int(text)
    if (number := _one_number(text)) % 1 or ("." in text and "e" not in text.lower()):
        raise ValueError(f"{text.strip()!r:.40} is not a whole number. Write it as 1000 or 1e6")
    return int(number)


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    number, numbers, whole = _typed(_one_number), _typed(parse_numbers), _typed(_whole_number)
    parser = _Parser(prog="gdjax", description="A study kit for gradient descent on JAX.")
    names = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")

    def command(run: Callable[..., Any], takes_objective: bool = True) -> Callable[..., Any]:
        own = names.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        own.set_defaults(command=run, gradient=None)
        add = own.add_argument
        if takes_objective:
            add(
                "objective",
                nargs="?",
                default="bowl",
                help=f'{", ".join(BY_NAME)}, a formula such as "x^2 + 3y^2", or '
                "file.py:function (default: bowl)",
            )
            add(
                "--start",
                "--at",
                type=numbers,
                help="such as -5,4; variables go in alphabetical order",
            )
        if run in (commands.check, commands.descend, commands.sweep):
            add(
                "--gradient",
                action="append",
                help='partial derivatives, such as "2x, 6y", or file.py:function',
            )
        if run is not commands.check:
            add("--steps", type=whole, default=1000, help="default: 1000")
        if takes_objective and run is not commands.check:
            add("--tol", type=number, help="the gradient norm that counts as converged")
        add("--json", action="store_true", help="print the result's fields as JSON")
        add(
            "--plot",
            type=lambda text: Path(text.strip()).expanduser(),
            metavar="FILE",
            help="save a figure: .png, .svg or .pdf",
        )
        add("--device", type=str.lower, choices=["cpu", "gpu"], help="default: JAX's choice")
        return add

    add = command(commands.lesson, takes_objective=False)
    add("--seed", type=whole, default=0, help="of the random start (default: 0)")
    add("--step-size", type=number, default=-0.01, help="negative descends (default: -0.01)")
    add("--dim", type=whole, default=3, help="default: 3")

    command(commands.check)

    add = command(commands.descend)
    add("--step-size", type=number, help="negative descends (default: -0.01)")
    add("--optimizer", help="an optax optimizer, such as sgd, adam or lbfgs")
    add("--learning-rate", type=number, help="positive, for the optimizer (default: 0.01)")
    add("--momentum", type=number, help="for an optimizer that takes it")

    add = command(commands.sweep)
    add("--step-size", help="a list, as -0.1,-0.01, or FROM:TO:COUNT in geometric steps")
    add("--optimizer", help="an optax optimizer (default with --learning-rate: sgd)")
    add("--learning-rate", help="a list, or FROM:TO:COUNT in geometric steps")
    add("--momentum", help="a list, or FROM:TO:COUNT in even steps")

    add = command(commands.compare)
    add(
        "--methods",
        help="such as step,adam,torch:Adam,scipy:BFGS (default: step, optax, torch, SciPy)",
    )
    add(
        "--learning-rate",
        type=number,
        help="for every method (default: 0.01, or less if that diverges)",
    )
    add("--tune", action="store_true", help="first find each method's best learning rate")

    # argparse takes -5,4 or -x^2 for an option. A leading space makes it a value.
    is_value = [a.startswith("-") and not a.startswith("--") and a != "-h" for a in arguments]
    return parser.parse_args(
        [" " * value + a for a, value in zip(arguments, is_value, strict=True)]
    )
