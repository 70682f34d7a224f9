"""Parses formulas such as `x^2 + 3y^2`, `3(y+2)` and `ln(x)` into functions of a point."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from gdjax._types import Array, Function, Loss, Point
from gdjax.formula.notation import GREEK, plain_notation
from gdjax.lesson import pure
from gdjax.messages import say, say_count
from gdjax.points import as_point, count_components, flatten, leaf_slices, unflatten

MOST_CHARACTERS, MOST_NESTING = 2000, 30

_SAME_NAME = "sin cos tan sinh cosh tanh arcsin arccos arctan exp log log2 log10 sqrt cbrt abs sign"
_FUNCTIONS: dict[str, Function] = {name: getattr(jnp, name) for name in _SAME_NAME.split()} | {
    "ln": jnp.log,
    "asin": jnp.arcsin,
    "acos": jnp.arccos,
    "atan": jnp.arctan,
    "relu": lambda u: jnp.where(u > 0, u, 0.0),
    "max": jnp.maximum,
    "min": jnp.minimum,
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_VARIABLE = re.compile(rf"([^\W\d_]|{GREEK})_?([0-9]*)")
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<name>[^\W\d]\w*)|(?P<sign>\S))"
)
_DECLARATION = re.compile(r"\s*([^\W\d]\w*)\s*(?:\(([\w\s,]*)\)\s*)?=")  # f(x, y) =

# A part of a formula: a number already worked out, or a function of the variables' values.
Term = float | Callable[[Mapping[str, Array]], Array]


class Formula(NamedTuple):
    terms: list[Term]  # one for each comma-separated part
    variables: list[str]  # as declared, or else alphabetical, with x2 before x10

    def values(self, point: Array, variables: Sequence[str]) -> Array:
        named = dict(zip(variables, jnp.asarray(point), strict=True))
        return jnp.stack([_value(term, named) for term in self.terms])


def parse_formula(text: str) -> Formula:
    """
    >>> formula = parse_formula("x² + 3y²")
    >>> formula.variables, formula.values([1.0, 2.0], formula.variables).tolist()
    (['x', 'y'], [13.0])
    """
    if len(text) > MOST_CHARACTERS:
        raise ValueError(
            say(
                "A formula has at most {most:,} characters. Write a longer one as a function.",
                most=MOST_CHARACTERS,
            )
        )
    text = plain_notation(text)
    declared = _DECLARATION.match(text)
    reader = _Reader(text[declared.end() :] if declared else text)
    terms = reader.listed()
    if reader.next:
        raise reader.unexpected()
    variables = sorted(
        reader.variables, key=lambda name: (name.rstrip("0123456789"), len(name), name)
    )
    for name in variables:
        if (stem := name.rstrip("0123456789")) != name and stem in variables:
            raise _power_or_index(stem, name[len(stem) :])
    if declared and declared[1] in variables:
        raise ValueError(
            say(
                "{name} is on both sides of the `=`. Give a formula, not an equation.",
                name=declared[1],
            )
        )
    if declared and declared[2]:
        named = [parse_formula(name).variables for name in declared[2].split(",")]
        order = [name for names in named for name in names]
        if missing := [name for name in variables if name not in order]:
            raise ValueError(
                say(
                    "{name} is not among the variables before the `=`. Add it there.",
                    name=missing[0],
                )
            )
        variables = list(dict.fromkeys(order))
    return Formula(terms, variables)


def _power_or_index(stem: str, digits: str) -> ValueError:
    return ValueError(
        say(
            "{x}{n} is ambiguous. Write {x}^{n} for a power or {n}*{x} for a product, or number "
            "every variable from 0 or 1.",
            x=stem,
            n=digits,
        )
    )


def parse_objective(text: str) -> Formula:
    """One formula, with at least one variable."""
    formula = parse_formula(text)
    if len(formula.terms) != 1 or not formula.variables:
        raise ValueError(
            say("Give one formula with at least one variable, and decimals with a point: 0.5*x^2.")
        )
    # Text copied from a page often loses its raised digits, so that x² + y² arrives as x2 + y2.
    numbered = [re.fullmatch(r"(\D+)(\d+)", name) for name in formula.variables]
    indexes = [(int(found[2]), found[1]) for found in numbered if found]
    if indexes and min(indexes)[0] > 1 and not re.search(r"[_^=\[]|\*\*|[^ -~]", text):
        raise _power_or_index(min(indexes)[1], str(min(indexes)[0]))
    return formula


def formula_function(text: str | None, gradient: Loss | None, x0: Point) -> tuple[Any, Any]:
    """A formula, and its gradient if that is one too, as functions of a point like x0."""
    x = as_point(x0)
    size, formula = count_components(x), None
    keys = list(leaf_slices(x)) if isinstance(x, Mapping) and len(leaf_slices(x)) == size else []
    variables = list("xyz"[:size]) if size <= 3 else [f"x{i + 1}" for i in range(size)]
    if text is not None:
        formula = parse_objective(text)
        variables = formula.variables
        if len(variables) != size:
            raise ValueError(
                say_count(
                    "The start has {count} number. Give one for each variable of the formula: "
                    "{variables}.",
                    "The start has {count} numbers. Give one for each variable of the formula: "
                    "{variables}.",
                    size,
                    variables=", ".join(variables),
                )
            )
        if size > 1 and isinstance(x, Mapping) and len(x) > 1 and sorted(keys) != sorted(variables):
            raise ValueError(
                say(
                    "The keys of the start must be the variables of the formula: {variables}.",
                    variables=", ".join(variables),
                )
            )
    elif keys:
        variables = list(map(str, x0))
    # The variables as they lie in a flat point, where a dict's keys are sorted.
    order = keys if sorted(keys) == sorted(variables) else variables
    f = formula and pure(lambda x: formula.values(flatten(as_point(x), xp=jnp), order)[0])
    if isinstance(gradient, str):
        gradient = _gradient_function(gradient, variables, order)
    return f, gradient


def order_remark(f: Loss, x: Point) -> str:
    """Says which number is which variable, if the formula f suggests another order."""
    if not isinstance(f, str) or isinstance(x, Mapping):
        return ""
    variables = parse_objective(f).variables
    is_plain = (
        set(variables) <= set("xyz") or len({name.rstrip("0123456789") for name in variables}) == 1
    )
    if is_plain or sorted(variables, key=plain_notation(f).find) == variables:
        return ""
    return say(
        "The components of x are, in order: {names}. For another order, begin the formula with "
        "f({other}) =.",
        names=", ".join(variables),
        other=", ".join(sorted(variables, key=plain_notation(f).find)),
    )


def _gradient_function(text: str, variables: list[str], order: list[str]) -> Function:
    try:
        formula = parse_formula(text)
    except ValueError:
        if not (listed := re.fullmatch(r"\s*\((.*,.*)\)\s*", plain_notation(text), re.DOTALL)):
            raise
        formula = parse_formula(listed[1])
    names = ", ".join(variables)
    if unknown := ", ".join(sorted(set(formula.variables) - set(variables))):
        raise ValueError(
            say(
                "The gradient uses {unknown}, but the variables are {variables}.",
                unknown=unknown,
                variables=names,
            )
        )
    if len(formula.terms) != len(variables):
        raise ValueError(
            say_count(
                "The gradient has {count} part. Give one for each variable, with commas between: "
                "{variables}.",
                "The gradient has {count} parts. Give one for each variable, with commas between: "
                "{variables}.",
                len(formula.terms),
                variables=names,
            )
        )

    formula = formula._replace(terms=[formula.terms[variables.index(name)] for name in order])

    def gradient(x: Point) -> Point:
        x = as_point(x)
        return unflatten(formula.values(flatten(x, xp=jnp), order), x)

    return pure(gradient)


def parse_numbers(text: str, are_settings: bool = False) -> list[float]:
    """A list such as `-5,4`, `[-5, 4]`, `-5 4` or `pi/2; 1e-3`.

    Rates and momenta are seldom whole numbers, so with `are_settings`, 0,1 and 1,5 are refused.
    """
    inner = plain_notation(text).strip()
    if re.fullmatch(r"\([^()]*\)", inner):
        inner = inner[1:-1].strip()
    beside_other_separators = r"(?=.*\d,\d).*(;|\d\s+-?\d|, )"
    odd_as_two_numbers = r".*(\d,0\d|(?<![\w.])-0,\d)"
    one_decimal = r"[-+]?\d+,\d+(e[-+]?\d+)?$|(.*,)?\+?0,\d+(?![\d.])"
    signs = [beside_other_separators, odd_as_two_numbers, *[one_decimal] * are_settings]
    if any(re.match(sign, inner, re.IGNORECASE) for sign in signs):
        raise ValueError(
            say(
                "The commas in {text!r:.40} are ambiguous. Write one number with a point, as 0.5, "
                "and a list as 1.0,5.0.",
                text=text.strip(),
            )
        )
    spaced = re.search(r"\s", text.strip())  # and not only where the notation has been spelled out
    parts = re.split(
        r"[,;]" if not spaced or re.search(r"[,;]", inner) else r"\s+", inner.rstrip(",;")
    )
    numbers = []
    for part in parts:
        if (
            "=" in part
            or not re.search(r"[0-9]|pi|^\s*-?e\s*$", part)
            or (formula := parse_formula(part)).variables
        ):
            raise ValueError(
                say(
                    "{text!r:.40} is not a finite number. Give numbers such as -5,4.",
                    text=part.strip(),
                )
            )
        numbers.append(float(_value(formula.terms[0], {})))
    return numbers


def _value(term: Term, named: Mapping[str, Array]) -> Array:
    return term(named) if callable(term) else term


def _apply(function: Function, *terms: Term) -> Term:
    if any(map(callable, terms)):
        return lambda named: function(*(_value(term, named) for term in terms))
    with np.errstate(all="ignore"):  # in floats, so that 9^9^9^9 overflows at once
        return _finite(float(function(*(np.float64(_value(term, {})) for term in terms))))


def _finite(number: float) -> float:
    if not math.isfinite(number):
        raise ValueError(
            say(
                "A constant in the formula is too large or undefined. Check its powers and "
                "divisions."
            )
        )
    return number


def _chain(first: Term, rest: list[tuple[Function, Term]]) -> Term:
    """Left to right in a loop, so that a long sum does not nest."""
    if not any(callable(term) for term in (first, *(term for _, term in rest))):
        for function, term in rest:
            first = _apply(function, first, term)
        return first

    def evaluate(named: Mapping[str, Array]) -> Array:
        total = _value(first, named)
        for function, term in rest:
            total = function(jnp.asarray(total), _value(term, named))
        return total

    return evaluate if rest else first


class _Reader:
    """Recursive descent, with one method for each level of precedence."""

    def __init__(self, text: str) -> None:
        self._tokens = [(m.lastgroup, m[m.lastgroup or 0]) for m in _TOKEN.finditer(text)][::-1]
        self.variables: set[str] = set()
        self._depth, self._in_bars = 0, False

    @property
    def next(self) -> str:
        return self._tokens[-1][1] if self._tokens else ""

    @property
    def _kind(self) -> str | None:
        return self._tokens[-1][0] if self._tokens else None

    def _take(self) -> str:
        return self._tokens.pop()[1]

    def unexpected(self) -> ValueError:
        if not self.next:
            return ValueError(say("The formula ends too soon. Look for a missing term or bracket."))
        return ValueError(
            say(
                "The formula has an unexpected {sign!r:.30}. Write it as in x^2 + 3*sin(y).",
                sign=self.next,
            )
        )

    def listed(self) -> list[Term]:
        terms = [self._sum()]
        while self.next in (",", ";"):
            self._take()
            terms.append(self._sum())
        return terms

    def _sum(self) -> Term:
        first, rest = self._product(), []
        while self.next in ("+", "-"):
            rest.append((_OPERATORS[self._take()], self._product()))
        return _chain(first, rest)

    def _product(self) -> Term:
        first, rest = self._signed(), list[tuple[Function, Term]]()
        while True:
            opens = self.next in ("(", "√") or (self.next == "|" and not self._in_bars)
            if self.next in ("*", "/"):
                rest.append((_OPERATORS[self._take()], self._signed()))
            elif self._kind == "name" or opens:
                if rest and rest[-1][0] is operator.truediv:
                    raise ValueError(
                        say(
                            "A product after a division, as in 1/2x, is ambiguous. Write (1/2)*x "
                            "or 1/(2*x)."
                        )
                    )
                rest.append((operator.mul, self._signed()))
            else:
                return _chain(first, rest)

    def _signed(self) -> Term:
        self._depth += 1
        if self._depth > MOST_NESTING:
            raise ValueError(
                say(
                    "A formula nests at most {most} deep. Write a deeper one as a function.",
                    most=MOST_NESTING,
                )
            )
        if self.next in ("+", "-"):
            term = _apply(operator.neg if self._take() == "-" else operator.pos, self._signed())
        else:
            term = self._atom()
            if self.next == "^":
                self._take()
                base, is_bare = term, self.next != "("
                term = _power(base, self._signed())
                if is_bare and not callable(base) and self._kind == "name":
                    raise ValueError(
                        say("A power such as e^2x is ambiguous. Write e^(2x) or e^2*x.")
                    )
        self._depth -= 1
        return term

    def _inside(self, closer: str, count: int = 1) -> list[Term]:
        outer, self._in_bars = self._in_bars, closer == "|"
        terms = self.listed()
        if self.next != closer:
            raise self.unexpected()
        if len(terms) != count:
            raise ValueError(
                say(
                    "A bracket holds {found} values, not {wanted}. Write decimals with a point.",
                    found=len(terms),
                    wanted=count,
                )
            )
        self._take()
        self._in_bars = outer
        return terms

    def _atom(self) -> Term:
        if self._kind == "number":
            return _finite(float(self._take()))
        if self._kind == "name":
            return self._named(self._take())
        if self.next not in ("(", "|", "√"):
            raise self.unexpected()
        opener = self._take()
        if opener == "√":
            is_bare, root = self.next != "(", _apply(jnp.sqrt, self._signed())
            if is_bare and self._kind == "name":
                raise ValueError(say("A root such as √2x is ambiguous. Write √(2x) or √2*x."))
            return root
        return self._inside(")")[0] if opener == "(" else _apply(jnp.abs, *self._inside("|"))

    def _named(self, name: str) -> Term:
        if (function := name.lower()) in _FUNCTIONS:
            if self.next != "(":
                raise ValueError(
                    say(
                        "{name} needs brackets around its input: {name}(x), or {name}(x)^2.",
                        name=name,
                    )
                )
            self._take()
            return _apply(
                _FUNCTIONS[function], *self._inside(")", 1 + (function in ("max", "min")))
            )
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if (spelled := _VARIABLE.fullmatch(name)) and spelled[1].lower() != spelled[1].upper():
            after = "".join(sign for _, sign in self._tokens[:-4:-1])
            if index := re.fullmatch(r"\(([0-9]+)\)", after):
                raise ValueError(
                    say(
                        "{x}({n}) is ambiguous. Write {x}_{n} for a variable, or {n}*{x}.",
                        x=name,
                        n=index[1],
                    )
                )
            self.variables.add(variable := spelled[1] + spelled[2])
            return operator.itemgetter(variable)
        if self.next == "(" and len(name) > 2:
            raise ValueError(
                say(
                    "The function {name!r:.30} is unknown. There are {known}.",
                    name=name,
                    known=", ".join(_FUNCTIONS),
                )
            )
        raise ValueError(
            say(
                "The name {name!r:.30} is unknown. A variable is one letter, as x or x1, and a "
                "product is x*y.",
                name=name,
            )
        )


def _power(base: Term, exponent: Any) -> Term:
    if callable(base) and not callable(exponent) and exponent.is_integer() and abs(exponent) < 1000:
        exponent = int(exponent)  # exact, and defined for a negative base
    return _apply(operator.pow, base, exponent)
