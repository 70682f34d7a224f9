"""Seeded random functions with hand gradients and planted mistakes. mpmath labels them."""

import random
from dataclasses import dataclass

import mpmath
import numpy as np

# name: (the function, its derivative), for a library m
UNARY = {
    "sin": (lambda m, u: m.sin(u), lambda m, u: m.cos(u)),
    "cos": (lambda m, u: m.cos(u), lambda m, u: -m.sin(u)),
    "tanh": (lambda m, u: m.tanh(u), lambda m, u: 1 - m.tanh(u) ** 2),
    "bump": (lambda m, u: m.exp(-u * u), lambda m, u: -2 * u * m.exp(-u * u)),
    "log": (lambda m, u: m.log(1 + u * u), lambda m, u: 2 * u / (1 + u * u)),
    "root": (lambda m, u: m.sqrt(1 + u * u), lambda m, u: u / m.sqrt(1 + u * u)),
    "square": (lambda m, u: u * u, lambda m, u: 2 * u),
    "cube": (lambda m, u: u * u * u, lambda m, u: 3 * u * u),
    "ratio": (lambda m, u: 1 / (2 + u * u), lambda m, u: -2 * u / (2 + u * u) ** 2),
}
GROUNDS = ["plain", "tiny", "huge", "offset", "cancelling", "rapid", "edge", "near kink", "minimum"]
MISTAKES = ["sign", "factor", "one component", "swap", "missing term", "one percent"]


def _tree(draw, size, depth):
    if depth == 0:
        return ("x", draw.randrange(size), draw.uniform(0.3, 2))
    if draw.random() < 0.5:
        return (draw.choice(list(UNARY)), _tree(draw, size, depth - 1))
    return (draw.choice("+*"), _tree(draw, size, depth - 1), _tree(draw, size, depth - 1))


def _evaluate(tree, x, m):
    """The value, and the partial derivatives by the chain rule."""
    if tree[0] == "x":
        return tree[2] * x[tree[1]], [tree[2] * (i == tree[1]) for i in range(len(x))]
    u, du = _evaluate(tree[1], x, m)
    if tree[0] in UNARY:
        function, derivative = UNARY[tree[0]]
        slope = derivative(m, u)
        return function(m, u), [slope * a for a in du]
    v, dv = _evaluate(tree[2], x, m)
    if tree[0] == "+":
        return u + v, [a + b for a, b in zip(du, dv, strict=True)]
    return u * v, [a * v + u * b for a, b in zip(du, dv, strict=True)]


@dataclass
class Case:
    """`f`, `grad` and `true_grad` take a point and a library: numpy or jax.numpy."""

    name: str
    f: object
    grad: object
    true_grad: object
    x: np.ndarray
    exact: np.ndarray
    correct: bool


def make_case(seed, correct, grounds=GROUNDS):
    draw = random.Random(seed)
    size, ground = draw.randint(2, 4), grounds[seed % len(grounds)]
    tree = _tree(draw, size, draw.randint(1, 3))
    x = [draw.uniform(-2, 2) for _ in range(size)]
    weights = [draw.uniform(0.5, 2) for _ in range(size)]
    scale, gap = 10 ** draw.uniform(-12, 12), 10 ** draw.uniform(-8, -3)
    offset, rate, corner = 10 ** draw.uniform(3, 10), 10 ** draw.uniform(2, 5), x[0]
    if ground in ("tiny", "huge"):
        x = [a * (gap if ground == "tiny" else 10 ** draw.uniform(0, 1.5)) for a in x]
    if ground in ("edge", "near kink"):
        x[0] += gap
    start = list(x)

    def both(x, m):
        value, slopes = _evaluate(tree, x, m)
        if ground == "minimum":
            moves = [x[i] - start[i] for i in range(size)]
            squares = sum(w * d * d for w, d in zip(weights, moves, strict=True))
            height = 2 + m.tanh(value)
            chain = (1 - m.tanh(value) ** 2) * squares
            parts = zip(weights, moves, slopes, strict=True)
            return squares * height, [2 * w * d * height + chain * s for w, d, s in parts]
        value += sum(w * x[i] * x[i] for i, w in enumerate(weights))
        slopes = [s + 2 * weights[i] * x[i] for i, s in enumerate(slopes)]
        if ground == "offset":
            value += offset
        elif ground == "cancelling":
            value = (value + offset) / 3 - offset / 3
            slopes = [s / 3 for s in slopes]
        elif ground == "rapid":
            value, slopes[0] = value + m.sin(rate * x[0]), slopes[0] + rate * m.cos(rate * x[0])
        elif ground == "edge":
            value, slopes[0] = value + m.log(x[0] - corner), slopes[0] + 1 / (x[0] - corner)
        elif ground == "near kink":
            value, slopes[0] = value + abs(x[0] - corner), slopes[0] + m.sign(x[0] - corner)
        return scale * value, [scale * s for s in slopes]

    def f(x, m):
        return both(x, m)[0]

    def true_grad(x, m):
        return m.stack(both(x, m)[1])

    with mpmath.workdps(60):
        orders = np.eye(size, dtype=int).tolist()
        exact = np.array([float(mpmath.diff(lambda *p: f(p, mpmath), x, n)) for n in orders])

    mistake, index = draw.choice(MISTAKES), draw.randrange(size)
    lone = np.arange(size) == index

    def wrong_grad(x, m):
        g = true_grad(x, m)
        return {
            "sign": lambda: -g,
            "factor": lambda: g / 2,
            "one component": lambda: m.where(lone, 0, g),
            "swap": lambda: g[::-1],
            "missing term": lambda: g - 0.1 * scale * x,
            "one percent": lambda: m.where(lone, 1.01 * g, g),
        }[mistake]()

    name = f"{seed} {ground}" + ("" if correct else f", {mistake}")
    return Case(
        name, f, true_grad if correct else wrong_grad, true_grad, np.array(x), exact, correct
    )
