"""The log evidence for one term as a function of its variance and lengthscales, with no pass over rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from eqdisc.arrays import Array
from eqdisc.gp.kernels.axis import SMOOTH, Basis
from eqdisc.gp.kernels.terms import Term
from eqdisc.gp.kernels.wave import frequencies

# In nats. A term's variance and lengthscales are tuned to the data, which flatters it by about this much.
TUNING_PENALTY = 2.0
# In nats, for each rung of the ladder that is shorter than SMOOTH.
ROUGHNESS_PENALTY = 0.4
# In nats a row. A smaller gain changes no prediction that matters, however sure many rows make it.
_MIN_GAIN = 2e-5
# In nats a row. A pass costs the square of the features, so each has a small penalty.
FEATURE_PENALTY = 1e-5
# The variances on offer, in units of the latent's squared scale. Large ones give low-degree polynomials.
_VARIANCES = np.geomspace(1e-10, 1e3, 53)
# A feature with less than this ratio of signal to noise will be cut off.
_MIN_SIGNAL_TO_NOISE = 0.1
# In nats. A shorter lengthscale must gain this much, so that rounding does not choose it.
_MIN_STEP_GAIN = 0.05


def log_bayes_factors(squares: Array, ratios: Array) -> Array:
    """Return Σ (z² r / (1 + r) − log(1 + r)) / 2, the log evidence for z ~ N(0, 1 + r) against N(0, 1).

    Args:
        squares: The z² of independent features, shape (..., features).
        ratios: Each prior's ratios r of signal to noise, shape (priors, features).
    """
    return (squares @ (ratios / (1 + ratios)).T - np.log1p(ratios).sum(axis=1)) / 2


@dataclass(frozen=True)
class KnownNoise:
    """The rows scatter just as the likelihood says. `squares` are zᵀC⁻¹z, where C is z's covariance."""

    def gain(self, squares: float, explained: Array) -> Array:
        """Return the nats of fit that come of explaining this much of the squares."""
        return explained / 2

    def factor(self, squares: float) -> float:
        """Return the factor on C that these squares call for."""
        return 1.0


@dataclass(frozen=True)
class UnknownNoise:
    """C has an unknown factor, which is integrated out: the evidence goes as squares^(−freedom / 2).

    Held at its present size, the noise would include the very term that is being judged. No term could then
    gain more than half a nat a row.

    Attributes:
        floor: The squares that no term can explain.
    """

    freedom: float
    floor: float

    def gain(self, squares: float, explained: Array) -> Array:
        left = np.maximum(squares - explained, 0) + self.floor
        return self.freedom / 2 * np.log((squares + self.floor) / left)

    def factor(self, squares: float) -> float:
        return (squares + self.floor) / self.freedom


Noise = KnownNoise | UnknownNoise


@dataclass(frozen=True)
class InclusionPrior:
    """Each order has the same prior weight, shared among its subsets, as in the Newton–Girard kernel.

    An input that is already in the model is one choice among few, so it costs less than a new one.
    """

    inputs: int
    rows: float

    def penalty(self, inputs: tuple[int, ...], others: Iterable[tuple[int, ...]]) -> float:
        """Return the nats of log evidence that a term on these inputs must bring, beside the other terms."""
        in_use = {i for other in others for i in other}
        reused = len(in_use.intersection(inputs))
        choices = math.comb(len(in_use), reused) * math.comb(self.inputs - len(in_use), len(inputs) - reused)
        return math.log(choices) + TUNING_PENALTY + _MIN_GAIN * self.rows

    @property
    def frequency_penalty(self) -> float:
        """The further nats for a new wave. Its frequency is one of about as many as rows, and is tuned."""
        return math.log(self.rows) + TUNING_PENALTY

    def term_penalty(self, term: Term, others: Sequence[Term]) -> float:
        """Return the `penalty` for its inputs, with that for each frequency which no other term has."""
        new = frequencies(term.bases).difference(*(frequencies(other.bases) for other in others))
        return (
            self.penalty(term.inputs, (other.inputs for other in others)) + len(new) * self.frequency_penalty
        )

    def total(self, terms: Sequence[Term]) -> float:
        """Return the penalty for all these terms, each beside those before it."""
        return sum(self.term_penalty(term, terms[:k]) for k, term in enumerate(terms))


@dataclass(frozen=True, eq=False)
class TunedTerm:
    """A term's lengthscales, as its bases, and its variance, with the log evidence that it adds."""

    bases: tuple[Basis, ...]
    variance: float
    log_evidence: float


@dataclass(frozen=True, eq=False)
class WeightLikelihood:
    """What the rows say of a term's weights w, given the other terms: scores ~ N(rootᵀw, I).

    Attributes:
        squares: What the other terms leave, of which the scores' own squares are a part.
    """

    root: Array
    scores: Array
    squares: float
    noise: Noise

    def log_evidence(self, covariance: Array, variances: Array) -> Array:
        """Return what the prior w ~ N(0, variance · covariance) adds, for each of the variances."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.root.T @ covariance @ self.root)
        ratios = np.outer(variances, np.maximum(eigenvalues, 0))
        explained = ratios / (1 + ratios) @ (self.scores @ eigenvectors) ** 2
        return self.noise.gain(self.squares, explained) - np.log1p(ratios).sum(axis=1) / 2


class TermEvidence:
    """Tunes one term on its orthonormal features, in which the prior of any lengthscale can be written.

    Args:
        few_rows: Whether some lengthscale could fit the rows by chance, so that lengthscales need a prior.
    """

    def __init__(
        self, term: Term, information: float, scale: float, feature_penalty: float, few_rows: bool
    ) -> None:
        self._few_rows = few_rows
        self.term = term
        self._information = information
        self._feature_penalty = feature_penalty
        self._variances = _VARIANCES * scale**2
        self._priors: dict[tuple[Basis, ...], tuple[Array, Array]] = {}

    def prior(self, bases: tuple[Basis, ...]) -> tuple[Array, Array]:
        """Return the weights' covariance at unit variance, and the kernel's penalty at each variance."""
        if bases not in self._priors:
            self._priors[bases] = self._covariance(bases), self._penalties(bases)
        return self._priors[bases]

    def penalty(self, tuned: TunedTerm) -> float:
        """Return the part of its log evidence that is charged for the kernel's size and lengthscales."""
        return float(np.interp(tuned.variance, self._variances, self.prior(tuned.bases)[1]))

    def tune_variance(self, likelihood: WeightLikelihood, bases: tuple[Basis, ...]) -> TunedTerm:
        """Return these lengthscales with the variance that has the most evidence."""
        covariance, penalties = self.prior(bases)
        log_evidence = likelihood.log_evidence(covariance, self._variances) - penalties
        return TunedTerm(bases, float(self._variances[log_evidence.argmax()]), float(log_evidence.max()))

    def tune_lengthscales(self, likelihood: WeightLikelihood, best: TunedTerm) -> TunedTerm:
        """Move one input at a time along its ladder of lengthscales, for as long as that gains."""
        seen = {best.bases}
        while True:
            before = best
            for i in range(len(best.bases)):
                for step, margin in (-1, 0.0), (1, _MIN_STEP_GAIN):
                    while (bases := _step_lengthscale(best.bases, i, step)) not in seen:
                        seen.add(bases)
                        trial = self.tune_variance(likelihood, bases)
                        if trial.log_evidence > best.log_evidence + margin:
                            best = trial
            if best is before:
                return best

    def _covariance(self, bases: tuple[Basis, ...]) -> Array:
        """Project the kernel with these bases on the term's features."""
        factors = []
        for term_basis, basis, degree in zip(self.term.bases, bases, self.term.degrees.T, strict=True):
            orthonormal = term_basis.at_nodes[:, degree] / np.sqrt(term_basis.eigenvalues[degree])
            projection = orthonormal.T @ basis.at_nodes
            factors.append(projection @ projection.T)
        return reduce(np.multiply, factors)

    def _penalties(self, bases: tuple[Basis, ...]) -> Array:
        """Charge what the kernel has beyond the term's features as if it met only noise, and each feature."""
        eigenvalues = Term.leading(bases).eigenvalues
        signal = self._variances * self._information
        beyond = np.log1p(np.outer(signal, eigenvalues[len(self.term) :])).sum(axis=1)
        truncated = signal * max(1 - eigenvalues.sum(), 0)
        feature_counts = np.searchsorted(-eigenvalues, -_MIN_SIGNAL_TO_NOISE / signal)
        choice = _lengthscale_penalty(bases) if self._few_rows else 0.0
        return (beyond + truncated) / 2 + self._feature_penalty * feature_counts + choice


def _lengthscale_penalty(bases: tuple[Basis, ...]) -> float:
    """Charge for roughness, and for each lengthscale that is tuned beyond the first."""
    rungs = sum(max(basis.rung - basis.axis.basis(SMOOTH).rung, 0) for basis in bases)
    return ROUGHNESS_PENALTY * rungs + TUNING_PENALTY / 2 * (len(bases) - 1)


def _step_lengthscale(bases: tuple[Basis, ...], i: int, step: int) -> tuple[Basis, ...]:
    """Give one input the next longer (−1) or shorter (+1) lengthscale, if it has one."""
    return (*bases[:i], bases[i].stepped(step), *bases[i + 1 :])
