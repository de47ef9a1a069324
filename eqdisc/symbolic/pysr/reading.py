"""Read a formula as PySR prints it. The text is parsed, never evaluated."""

import ast
import operator
from collections.abc import Callable, Mapping

from eqdisc.formulas.expression import Constant, Expression, call

_BINARY: dict[type, Callable[[Expression, Expression], Expression]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_SAME_NAME = ("exp", "log", "sqrt", "sin", "cos", "tanh", "atan", "abs")


def read_formula(text: str, inputs: Mapping[str, Expression]) -> Expression | None:
    """Return the tree, with `inputs` in place of x0, x1, …, or None if the text is anything else."""

    def tree(node: ast.expr) -> Expression:
        match node:
            case ast.Constant(value=int() | float() as value):
                return Constant(float(value))
            case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as value)):
                return Constant(-float(value))
            case ast.UnaryOp(ast.USub(), operand):
                return -tree(operand)
            case ast.Name(name):
                return inputs[name]
            case ast.BinOp(left, sign, right):
                return _BINARY[type(sign)](tree(left), tree(right))
            case ast.Call(ast.Name("square"), [argument]):
                return tree(argument) ** 2
            case ast.Call(ast.Name("relu"), [argument]):
                return call("hinge", tree(argument))
            case ast.Call(ast.Name(name), [argument]) if name in _SAME_NAME:
                return call(name, tree(argument))
        raise ValueError(text)

    try:
        return tree(ast.parse(text.strip().replace("^", "**"), mode="eval").body)
    except (KeyError, SyntaxError, ValueError):
        return None
