"""How much more search a target deserves, given the best formula so far."""

import numpy as np

from eqdisc.symbolic.builtin.residual import leaves_a_pattern
from eqdisc.symbolic.engine import Candidate, SearchTarget
from eqdisc.symbolic.length import description_length

# In nats: the cost of a formula that no other is likely to beat, and how much more leaves the field open.
_PLAIN, _PLAIN_PER_INPUT, _ROOMY = 14.0, 3.0, 25.0
# Even after such a formula, the shortest forms get a try.
_LEAST_SHARE = 0.05


def share(target: SearchTarget, best: Candidate) -> float:
    """Return the share of the budget to spend: the least after a short, close formula, and at most 1."""
    if target.noisy and leaves_a_pattern(best.expression, target):
        return 1.0
    cost = description_length(best.expression) if target.noisy else best.cost
    return float(np.clip((cost - _PLAIN - _PLAIN_PER_INPUT * len(target.inputs)) / _ROOMY, _LEAST_SHARE, 1))
