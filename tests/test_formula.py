import math
import random

import pytest

import gdjax as gd
from gdjax.formula import parse_formula, parse_numbers


def value(text, **point):
    formula = parse_formula(text)
    return float(formula.values([point[name] for name in formula.variables], formula.variables)[0])


X, Y = 1.5, -2.0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((t, 14.25) for t in ("x**2 + 3*y**2", "x^2 + 3*y^2", "x² + 3y²", "f(x, y) = x^{2}+3·y²")),
        ("x\u00a0x + 3(y+2)", 2.25),
        ("−x²", -2.25),
        ("2^-x", 2**-1.5),
        ("x^3^2", X**9),
        ("x - y - 1", 2.5),
        ("x / y / 2", -0.375),
        ("(x+1)(y-1)", -7.5),
        ("x(y+1)", -1.5),
        ("2x^2y", -9),
        ("x⁻¹", 1 / X),
        ("ln(x) + LOG(x) + np.log10(x)", 2 * math.log(X) + math.log10(X)),
        ("2πx + e^x", 3 * math.pi + math.exp(X)),
        ("1e-3x + .5", 0.5015),
        ("2|y| + |x - |y||", 4.5),
        ("√x + sqrt(4)", math.sqrt(X) + 2),
        ("sin(x)^2 + max(x, y)", math.sin(X) ** 2 + X),
        ("+".join(["x"] * 900), 1350),
        ("2ˣ + eˣ⁺ʸ + x²ʸ", 2**X + math.exp(X + Y) + X ** (2 * Y)),
        ("½x² + 𝑦² + 𝜋", X**2 / 2 + 4 + math.pi),
        ("z = x² − y", 4.25),
        (r"$f(x, y) = \frac{1}{2}x^{2} + 3\,y^2$", 13.125),
        (r"\[ \dfrac{x}{1 + \frac12 y^2} \]", 0.5),
        (r"100\left(y - x^2\right)^2 + \left[1 - x\right]^2", 1806.5),
        (r"\sqrt{x^2 + y^2} \cdot \sqrt[3]{4y} \times \sqrt[4]{16}", -10),
        (r"\mathrm{e}^{-\frac{x^2}{2}} / \sqrt{2\pi}", math.exp(-1.125) / (2 * math.pi) ** 0.5),
        (r"\ln\left(1+e^{2x}\right) + \log_{2}{x}", math.log(1 + math.exp(3)) + math.log2(X)),
        (r"\left|y\right| + \lvert x \rvert + \max\{x, y\} + \operatorname{relu}(y)", 5),
        (r"x/\frac{y}{4} + 2\frac{x}{3}", -2),
    ],
)
def test_formulas_as_people_type_them(text, expected):
    assert value(text, x=X, y=Y) == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        "x_{1}^2 x_{2}",
        "x_1^2x_2",
        "x₁²x₂",
        "x[1]**2 * x[2]",
        r"\theta_{0}^{2}\theta_1",
        "x_9^2 x_{10}",
    ],
)
def test_an_index_is_never_a_factor(text):
    assert gd.descend(text, [3, 5], step_size=-1, steps=0).values[0] == 45


def test_powers_that_were_lost_in_pasting():
    with pytest.raises(ValueError, match=r"x\^2"):
        gd.descend("x2 + y2", [3, 5], step_size=-1)
    for meant in ("x1 + x2", "x_2 + y_2", "f(x2, y2) = x2 + y2"):
        assert gd.descend(meant, [3, 5], step_size=-1, steps=0).values[0] == 8


@pytest.mark.parametrize("text", ["0,1", "0,9", "1,5", "-0,1,-0,2", "0,5,0,9", "2,5e-3", "0,01"])
def test_a_decimal_comma_is_not_a_list_of_settings(text):
    with pytest.raises(ValueError, match="with a point"):
        parse_numbers(text, are_settings=True)


@pytest.mark.parametrize(
    "text", ["0,0.9", "1,0.1", "1e-3,1e-2", "1,10,100", "1, 5", "-1,-2", "0.1,1"]
)
def test_lists_of_settings(text):
    assert parse_numbers(text, are_settings=True) == [float(part) for part in text.split(",")]


def test_variables_are_in_natural_order():
    assert parse_formula("L(w, b) = b + w").variables == ["w", "b"]
    assert parse_formula("x10 + x[2] + x_1 + x₃ + a").variables == ["a", "x1", "x2", "x3", "x10"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("xy", "'xy'.*x\\*y"),
        ("1/2x", "ambiguous"),
        ("e^2x", "ambiguous"),
        ("f(x) = x + y", "y is not among"),
        ("x2 + x", "ambiguous"),
        ("sin x", "brackets"),
        *(
            (text, "ambiguous")
            for text in ("x(1)^2", "e⁻ˣ²", "2½x", "√2x", "xᵀx", r"2\frac{1}{2}x")
        ),
        *((text, "index") for text in ("x_{i}^2", "xᵢ", "x[-1]", "x_{1,2}")),
        (r"\sum_{i} x", "unknown"),
        (r"\frac{x}", "braces"),
        ("0{,}5x", "unexpected"),
        ("x = x^2", "equation"),
        ("gamma2x(x)", "unknown"),
        ("x +", "ends too soon"),
        ("(x", "ends too soon"),
        ("x 2", "unexpected '2'"),
        ("(0,5)x", "with a point"),
        ("__import__('os').system('true')", "unknown"),
        ("x.real", "unexpected"),
        ("9**9**9**9", "too large"),
        ("x + 1/0", "undefined"),
        ("(" * 500 + "x" + ")" * 500, "nests at most"),
        ("-" * 1500 + "x", "nests at most"),
        ("x+" * 10**6, "at most 2,000"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_unclear_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        parse_formula(text)


@pytest.mark.parametrize(
    "text", ["-5,4", "[-5, 4]", "(−5; 4)", " -5 4 ", "-5.0, 8/2", "-5e0,4,", "-5π/π,2²"]
)
def test_lists_of_numbers(text):
    assert parse_numbers(text) == [-5, 4]


@pytest.mark.parametrize(
    "text", ["", "nan", "inf", "1,,2", "1,5; 2,5", "1,5 2,5", "2x", "1e999", "1,000", "-0,5"]
)
def test_unclear_lists(text):
    with pytest.raises(ValueError, match=r"number|ambiguous|too large"):
        parse_numbers(text)


def test_generated_formulas_mean_what_python_means():
    draw = random.Random(0)

    def expression(depth):
        if depth == 0:
            return draw.choice(["x", "y", "2.5", "3.0"])
        a, b = expression(depth - 1), expression(draw.randrange(depth))
        return draw.choice(
            [f"{a}+{b}", f"{a}-{b}", f"{a}*{b}", f"({a})/x", f"-{a}", f"({a})**2", f"sin({a})"]
        )

    for text in (expression(4) for _ in range(150)):
        expected = eval(text, {"x": X, "y": Y, "sin": math.sin})
        assert value(text, x=X, y=Y) == pytest.approx(expected, rel=1e-9, abs=1e-12), text


def test_fuzzed_text_is_read_or_refused():
    draw, read = random.Random(0), 0
    pieces = [
        *"xy29.e+-*/^()|,;[]²⁻√π_'\\\n\0٣½ {}ˣ₁",
        r"\frac",
        r"\sqrt",
        "**",
        "sin(",
        "max(",
        "1e308",
        "x",
        "x",
        "f(x)=",
    ]
    for _ in range(20_000):
        text = "".join(draw.choices(pieces, k=draw.randint(0, 9)))
        try:
            formula = parse_formula(text)
        except ValueError as error:
            assert str(error).endswith("."), text  # ours, not one that slipped through
            continue
        read += 1
        assert formula.values([X] * len(formula.variables), formula.variables).shape == (
            len(formula.terms),
        )
    assert read > 300


@pytest.mark.parametrize("f", ["f(w, b) = (w-3)^2 + (b+1)^2", "(w-3)^2 + (b+1)^2"])
def test_a_dict_is_matched_by_its_keys(f):
    run = gd.descend(f, {"w": 0, "b": 0}, step_size=-0.1)
    assert (run.x["w"], run.x["b"]) == pytest.approx((3, -1))
    with pytest.raises(ValueError, match="keys of the start"):
        gd.descend(f, {"w": 0, "c": 0}, step_size=-0.1)


def test_a_gradient_formula_follows_the_order_that_was_typed():
    assert gd.check_gradient("f(w, b) = w^2 + 3b^2", {"b": 2, "w": 1}, "2w, 6b")
    assert gd.check_gradient(lambda p: p["w"] ** 2 + 3 * p["b"] ** 2, {"w": 1, "b": 2}, "2w, 6b")


def test_a_surprising_order_of_variables_is_shown():
    assert "in order: b, w" in gd.check_gradient("w^2 + 3b^2", [1, 2], "2w, 6b").hint
    assert "in order: b, w" in gd.descend("w^2 + 3b^2", [1, 2], step_size=-0.1).note
    assert not gd.descend("y^2 + 3x^2", [1, 2], step_size=-0.1).note
