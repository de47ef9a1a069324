"""The prior odds against a term."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

# In nats. A term's variance and lengthscales are tuned to the data, which flatters it by about this much.
TUNING = 2.0
# In nats a row. A smaller gain changes no prediction that matters, however sure many rows make it.
_MIN_GAIN = 2e-5
# In nats a row. A pass costs the square of the features, so each must pay a little for its place.
FEATURE_PRICE = 1e-5


@dataclass(frozen=True)
class InclusionPrior:
    """Each order has the same prior weight, shared among its subsets, as in the Newton–Girard kernel.

    An input that is already in the model is one choice among few, so it costs less than a new one.
    """

    inputs: int
    rows: float

    def price(self, inputs: tuple[int, ...], others: Iterable[tuple[int, ...]]) -> float:
        """Return the nats of evidence that a term on these inputs must bring, beside the other terms."""
        known = {i for other in others for i in other}
        old = len(known.intersection(inputs))
        choices = math.comb(len(known), old) * math.comb(self.inputs - len(known), len(inputs) - old)
        return math.log(choices) + TUNING + _MIN_GAIN * self.rows
