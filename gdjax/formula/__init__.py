"""Formulas and lists of numbers, as people type or paste them. None is run as code."""

from gdjax.formula.parser import (
    formula_function,
    order_remark,
    parse_formula,
    parse_numbers,
    parse_objective,
)

__all__ = ["formula_function", "order_remark", "parse_formula", "parse_numbers", "parse_objective"]
