"""Relaxing and rounding: with fitted exponents one fit searches all products of the inputs at once."""

from collections.abc import Iterator, Sequence

from eqdisc.arrays import Array
from eqdisc.symbolic.fitting import compiled
from eqdisc.symbolic.fitting.programs import MULTIPLY, Code, as_array, fitted_power, load, raise_to

# A fitted exponent this near a multiple of ½ is rounded, when others are left for the next fit.
_NEARLY_SIMPLE = 0.06


def instructions(code: Code) -> list[Code]:
    width = compiled.INSTRUCTION.itemsize
    return [code[start : start + width] for start in range(0, len(code), width)]


def relaxed(code: Code, inputs: Sequence[int]) -> Code:
    """Give each term that has inputs a fitted power of each of these.

    A bracket's first term keeps its powers, as any change in them could be made outside instead.
    """
    program, parts = as_array(code), instructions(code)
    links = compiled.links_of(program)
    operations, firsts, parents = (
        program["operation"].tolist(),
        links["first"].tolist(),
        links["parent"].tolist(),
    )
    leading = {
        first
        for operation, first, parent in zip(operations, firsts, parents, strict=True)
        if operation == compiled.ADD and parent >= 0 and compiled.ADD < operations[parent] < compiled.EXP
    }
    powers = b"".join(fitted_power(index, 0.0) + MULTIPLY for index in inputs)
    for index, (operation, first, parent) in enumerate(zip(operations, firsts, parents, strict=True)):
        leads = first in leading and operations[parent] == compiled.ADD and firsts[parent] == first
        if (operation == compiled.SCALE and not leads) or len(parts) == 1:
            parts[index] += powers
    return b"".join(parts)


def roundings(code: Code, positive: Array) -> Iterator[Code]:
    """Yield the program with its fitted exponents whole, in halves, and rounded only where nearly so."""
    fitted = [
        (place, operation == compiled.INPUT_POWER, argument, value)
        for place, (operation, argument, value) in enumerate(as_array(code).tolist())
        if operation == compiled.INPUT_POWER or (operation == compiled.RAISE and argument == compiled.FITTED)
    ]
    if not fitted:
        return
    distances = sorted(abs(value - round(2 * value) / 2) for *_, value in fitted)
    for steps, reach in (1, 1.0), (2, 1.0), (2, max(_NEARLY_SIMPLE, distances[(len(distances) - 1) // 3])):
        parts = instructions(code)
        for place, is_input, index, value in fitted:
            nearest = round(value) if is_input and not positive[index] else round(steps * value) / steps
            if abs(nearest - value) <= reach and (is_input or nearest):
                parts[place] = (load(index) if is_input else b"") + raise_to(nearest)
        yield b"".join(parts)
