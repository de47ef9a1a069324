"""The scores that modellers use, for the equation and the GP side by side."""

from eqdisc.discovery.scores.forecast import Forecast
from eqdisc.discovery.scores.sheet import Scores, compare, score

__all__ = ["Forecast", "Scores", "compare", "score"]
