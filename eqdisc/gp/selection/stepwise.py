"""Stepwise selection of a latent's terms and hyperparameters, by the exact evidence of its IRLS problem."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter

import numpy as np
from scipy import linalg

from eqdisc.arrays import Array
from eqdisc.gp.inference.irls import LatentIRLS
from eqdisc.gp.inference.latent import Latent
from eqdisc.gp.inference.matrices import cholesky
from eqdisc.gp.kernels.terms import Term, blocks
from eqdisc.gp.kernels.wave import frequencies
from eqdisc.gp.selection.evidence import (
    FEATURE_PENALTY,
    InclusionPrior,
    KnownNoise,
    Noise,
    TermEvidence,
    TunedTerm,
    UnknownNoise,
    WeightLikelihood,
)

# A pass costs the square of the number of features. Past this many, a latent takes no new terms.
_MAX_LATENT_FEATURES = 1200
# Other lengthscales are tried for a new term only if its first ones earn this share of its penalty.
_PROMISING = 0.3
# Directions that have this small a share of a term's information are rounding error.
_RESOLUTION = 1e-11
# Terms that may be added at a loss, in the hope that they pay together.
_LOOKAHEAD = 3
# A fresh start gives each input a nearly straight line, of a variance that leaves its slope free.
_START_LENGTHSCALE, _START_VARIANCE = 2.0, 30.0
# Degrees of freedom that the noise lacks. The intercept takes one. A prior that is uniform in the noise's sd
# takes the other, and without it a curve through every row would lose nothing by claiming to be exact.
_SPENT_FREEDOM = 2


def select(
    problems: Sequence[LatentIRLS], shortlists: Mapping[int, Sequence[Term]], look_ahead: bool = False
) -> tuple[list[Latent], float]:
    """Choose anew the terms of each latent that has a shortlist, which is given by the latent's index.

    Each present term is retuned or dropped, and those of the shortlist that beat their penalty are added.
    With `look_ahead`, terms that pay only together are tried too, where the noise is free.

    Returns:
        All the latents, and the nats by which their terms beat the old ones.
    """
    latents = [problem.latent for problem in problems]
    gain = 0.0
    for i, shortlist in shortlists.items():
        selection = _KernelSelection(problems[i], shortlist)
        selection.backward()
        if selection.forward():
            selection.backward()
        if look_ahead and problems[i].free_noise:
            selection.look_ahead()
        latents[i] = problems[i].project(selection.terms())
        gain += selection.gain
    return latents, gain


class _KernelSelection:
    """Which of the present and the shortlisted terms are in the model. Each is known by its index k.

    Variances are relative to the noise: they share its unknown factor, which only `terms` applies.

    Attributes:
        gain: The penalised log evidence, less that at the start.
    """

    def __init__(self, problem: LatentIRLS, shortlist: Sequence[Term]) -> None:
        latent = problem.latent
        self._problem = problem
        self._prior = InclusionPrior(len(problem.rows.axes), len(problem.rows))
        self._noise = _noise(problem)
        self._information = problem.total_information / problem.dispersion
        feature_penalty = FEATURE_PENALTY * len(problem.rows) / problem.dispersion
        terms = [*map(_with_next_features, latent.terms), *shortlist]
        self._candidates = [
            TermEvidence(term, self._information, latent.scale, feature_penalty, problem.free_noise)
            for term in terms
        ]
        self._model = _BlockModel(problem, terms)
        self._selected: dict[int, TunedTerm] = {}
        self.gain = 0.0
        self._model.set_prior(0, np.sqrt([[latent.terms[0].variance]]))
        for k, term in enumerate(latent.terms[1:], start=1):
            self._add(k, TunedTerm(term.bases, term.variance, 0.0))

    def backward(self) -> None:
        """Retune each term given the others, weakest first, and drop it unless it beats its penalty."""
        for k in reversed(list(self._selected)):
            bases = self._selected.pop(k).bases
            self._model.remove(k)
            likelihood, penalty = self._model.likelihood(k, self._noise), self._penalty(k)
            old = self._candidates[k].tune_variance(likelihood, bases)
            new = self._candidates[k].tune_lengthscales(likelihood, old)
            self.gain += max(new.log_evidence, penalty) - old.log_evidence
            if new.log_evidence > penalty:
                self._add(k, new)
        self._selected = dict(sorted(self._selected.items(), key=lambda item: -item[1].log_evidence))

    def forward(self) -> bool:
        """Add the best term for as long as one beats its penalty, and say whether any did."""
        count = len(self._selected)
        # Lazy greedy search: adding one term seldom raises another's gain, so a stale gain serves as a bound.
        queue = [(-np.inf, k, self._candidates[k].term.bases) for k in self._waiting()]
        while queue and self._model.size < _MAX_LATENT_FEATURES:
            _, k, bases = heapq.heappop(queue)
            likelihood, penalty = self._model.likelihood(k, self._noise), self._penalty(k)
            tuned = self._candidates[k].tune_variance(likelihood, bases)
            if tuned.log_evidence > _PROMISING * penalty:
                tuned = self._candidates[k].tune_lengthscales(likelihood, tuned)
            gain = tuned.log_evidence - penalty
            if gain > 0 and queue and gain < -queue[0][0]:
                heapq.heappush(queue, (-gain, k, tuned.bases))
            elif gain > 0:
                self._add(k, tuned)
                self.gain += gain
        return len(self._selected) > count

    def look_ahead(self) -> None:
        """Try models that no single step leads to, and keep the best."""
        start, gain = (self._score(), dict(self._selected)), self.gain
        trials = ((self._score(), dict(self._selected)) for _ in chain(self._additions(), self._removals()))
        score, best = max([start, *trials], key=itemgetter(0))
        self._reset(best)
        self.gain = gain + score - start[0]
        if best is not start[1]:
            self.backward()

    def _additions(self) -> Iterator[None]:
        """Add the next best terms, even at a loss, and pause after each."""
        for _ in range(_LOOKAHEAD):
            offers = {k: self._tune(k) for k in self._waiting()}
            gains = {
                k: new.log_evidence - self._penalty(k) for k, new in offers.items() if new.log_evidence > 0
            }
            if not gains:
                return
            k = max(gains, key=gains.__getitem__)
            self._add(k, offers[k])
            self._retune()
            yield

    def _removals(self) -> Iterator[None]:
        """Start again from every input at once, and pause each time before the weakest is dropped."""
        terms = {k: candidate.term for k, candidate in enumerate(self._candidates)}
        by_input = {
            term.inputs: k
            for k, term in terms.items()
            if len(term.inputs) == 1 and not frequencies(term.bases)
        }
        if len(by_input) < 2:
            return
        variance = _START_VARIANCE * self._problem.latent.scale**2
        axes = {k: terms[k].bases[0].axis for k in by_input.values()}
        self._reset(
            {k: TunedTerm((axis.basis(_START_LENGTHSCALE),), variance, 0.0) for k, axis in axes.items()}
        )
        self._retune()
        while len(self._selected) > 1:
            self._retune()
            yield
            weakest = min(self._selected, key=lambda k: self._selected[k].log_evidence)
            self._reset({k: tuned for k, tuned in self._selected.items() if k != weakest})

    def _reset(self, selected: Mapping[int, TunedTerm]) -> None:
        for k in self._selected:
            self._model.remove(k)
        self._selected = {}
        for k, tuned in selected.items():
            self._add(k, tuned)

    def terms(self) -> list[Term]:
        """Return the intercept and then the selected terms, strongest first."""
        factor, rows = self._noise.factor(self._model.squares), len(self._problem.rows)
        information = self._problem.total_information / factor
        ranked = sorted(self._selected.values(), key=lambda tuned: -tuned.log_evidence)
        terms = [Term.truncated(tuned.bases, factor * tuned.variance, information, rows) for tuned in ranked]
        return [self._problem.latent.terms[0], *terms]

    def _waiting(self) -> list[int]:
        return [k for k in range(1, len(self._candidates)) if k not in self._selected]

    def _tune(self, k: int) -> TunedTerm:
        """Tune a term that is not in the model, from the lengthscales that it last had."""
        candidate, likelihood = self._candidates[k], self._model.likelihood(k, self._noise)
        bases = self._selected[k].bases if k in self._selected else candidate.term.bases
        return candidate.tune_lengthscales(likelihood, candidate.tune_variance(likelihood, bases))

    def _retune(self) -> None:
        for k in self._selected:
            self._model.remove(k)
            self._add(k, self._tune(k))

    def _score(self) -> float:
        """Return the penalised log evidence, up to a constant."""
        terms = [self._candidates[k].term for k in self._selected]
        sizes = sum(self._candidates[k].penalty(tuned) for k, tuned in self._selected.items())
        return self._model.log_evidence(self._noise) - sizes - self._prior.total(terms)

    def _penalty(self, k: int) -> float:
        others = [self._candidates[j].term for j in self._selected]
        return self._prior.term_penalty(self._candidates[k].term, others)

    def _add(self, k: int, tuned: TunedTerm) -> None:
        self._selected[k] = tuned
        eigenvalues, eigenvectors = np.linalg.eigh(tuned.variance * self._candidates[k].prior(tuned.bases)[0])
        # Weaker directions could not move the log evidence by a hundredth of a nat.
        kept = eigenvalues * self._information > 0.01
        self._model.set_prior(k, eigenvectors[:, kept] * np.sqrt(eigenvalues[kept]))


class _BlockModel:
    """A linear Gaussian model with a block of orthonormal features for each term, and a prior on each block.

    A block's weights are root @ v with v ~ N(0, I), and its v take the first indices of the block. With G and
    b the normal equations and R all the roots, it keeps RᵀG, RᵀGR and Rᵀb up to date.
    """

    def __init__(self, problem: LatentIRLS, terms: Sequence[Term]) -> None:
        gram, moment = problem.normal_equations(terms)
        norms = np.sqrt(np.concatenate([term.eigenvalues for term in terms]))
        self._blocks = blocks(terms)
        self._gram = gram / np.outer(norms, norms) / problem.dispersion
        self._moment = moment / norms / problem.dispersion
        self._total_squares = problem.total_squares / problem.dispersion
        self._cross_gram, self._active_gram = np.zeros((2, *gram.shape))
        self._active_moment = np.zeros(len(gram))
        self._is_active = np.zeros(len(gram), dtype=bool)
        self._is_factorised = False

    @property
    def size(self) -> int:
        """How many v there are."""
        return int(self._is_active.sum())

    @property
    def squares(self) -> float:
        """zᵀC⁻¹z, where C is the covariance of the working response z under the active blocks."""
        self._factorise()
        return max(self._total_squares - float(self._explained @ self._explained), 0.0)

    def log_evidence(self, noise: Noise) -> float:
        """Return that of the active blocks, against none."""
        fit = noise.gain(self._total_squares, np.array(self._total_squares - self.squares))
        return float(fit - np.log(np.diag(self._cholesky)).sum())

    def set_prior(self, k: int, root: Array) -> None:
        """Give block k the prior covariance root @ rootᵀ."""
        block = self._blocks[k]
        active = slice(block.start, block.start + root.shape[1])
        self._is_active[block] = False
        self._is_active[active] = True
        self._cross_gram[active] = root.T @ self._gram[block]
        self._active_moment[active] = self._moment[block] @ root
        self._active_gram[:, active] = self._cross_gram[:, block] @ root
        self._active_gram[active] = self._active_gram[:, active].T
        self._is_factorised = False

    def remove(self, k: int) -> None:
        self._is_active[self._blocks[k]] = False
        self._is_factorised = False

    def likelihood(self, k: int, noise: Noise) -> WeightLikelihood:
        """Integrate the active blocks out of an inactive one's normal equations, by a Schur complement."""
        self._factorise()
        block = self._blocks[k]
        cross = self._cross_gram[self._active, block]
        shared = linalg.solve_triangular(self._cholesky, cross, lower=True, check_finite=False)
        eigenvalues, eigenvectors = np.linalg.eigh(self._gram[block, block] - shared.T @ shared)
        kept = eigenvalues > _RESOLUTION * np.trace(self._gram[block, block])
        norms, directions = np.sqrt(eigenvalues[kept]), eigenvectors[:, kept]
        residual = self._moment[block] - self._explained @ shared
        return WeightLikelihood(directions * norms, residual @ directions / norms, self.squares, noise)

    def _factorise(self) -> None:
        if self._is_factorised:
            return
        self._active = active = np.flatnonzero(self._is_active)
        self._cholesky = cholesky(self._active_gram[np.ix_(active, active)] + np.eye(len(active)))
        self._explained = linalg.solve_triangular(self._cholesky, self._active_moment[active], lower=True)
        self._is_factorised = True


def _noise(problem: LatentIRLS) -> Noise:
    freedom = problem.rows.local.weights.sum() - _SPENT_FREEDOM
    if not problem.free_noise or freedom <= 0:
        return KnownNoise()
    return UnknownNoise(freedom, problem.latent.nugget * problem.total_information / problem.dispersion)


def _with_next_features(term: Term) -> Term:
    """Return the term at unit variance with the next features too, to see whether it wants more detail."""
    order = len(term.bases)
    if not order:
        return Term.leading(())
    steps = np.arange(3)[:, None] if order == 1 else np.eye(order + 1, order, dtype=int)
    degrees = np.unique((term.degrees[:, None] + steps).reshape(-1, order), axis=0)
    exists = (degrees < [len(basis.eigenvalues) for basis in term.bases]).all(axis=1)
    return Term(term.bases, 1.0, degrees[exists])
