"""The finite group that some transformations of the inputs generate."""

from collections.abc import Sequence

import numpy as np

from eqdisc.errors import InputError
from eqdisc.formulas.expression import substitute
from eqdisc.priors.box import Box
from eqdisc.priors.functionals import Change

# The symmetries of a cube. A prediction costs one evaluation for each.
MAX_ORDER = 48
# As a share of the range. A rotation that is typed to fewer digits does not close.
_SAME = 1e-9


def generate(generators: Sequence[Change], box: Box) -> tuple[Change, ...]:
    """Return all the elements, the identity first. They are told apart by what they do to a few points."""
    names = list(dict.fromkeys(name for one in generators for name in one.inputs))
    sites = box.sample(names, 40, np.random.default_rng(0))
    spans = np.array([[box.span(name)] for name in names])
    elements, images = [Change({})], [np.array(list(sites.values()))]
    for element in elements:
        for generator in generators:
            moved = {
                name: substitute(tree, dict(element.mapping)) for name, tree in generator.mapping.items()
            }
            product = Change({**element.mapping, **moved}, element.sign * generator.sign)
            image = np.array(list(product.moved(sites).values()))
            same = [i for i, seen in enumerate(images) if (np.abs(image - seen) <= _SAME * spans).all()]
            if same and elements[same[0]].sign != product.sign:
                raise InputError("they contradict each other: only a mean of zero has all these symmetries")
            if not same:
                elements.append(product)
                images.append(image)
            if len(elements) > MAX_ORDER or not np.isfinite(image).all():
                raise InputError(
                    f"the transformations make no group of at most {MAX_ORDER} elements. "
                    "Write angles exactly, as in cos(2*pi/3), and use Periodic for a shift"
                )
    return tuple(elements)
