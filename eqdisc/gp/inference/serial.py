"""A latent's IRLS problem by generalised least squares, for errors that are alike along the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data.autoregression import Autoregression
from eqdisc.gp.inference.irls import LatentIRLS
from eqdisc.gp.inference.latent import Latent
from eqdisc.gp.inference.matrices import cholesky, cholesky_solve
from eqdisc.gp.kernels.terms import Term, features

# Of Cochrane and Orcutt's iteration, which stops when a round gains less than a nat.
_MAX_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class SerialIRLS(LatentIRLS):
    """The rows are in one piece and in sequence. The errors have the variance `dispersion`.

    Attributes:
        log_evidence: That of the latent's terms and the process, up to a constant of the expansion.
    """

    process: Autoregression
    log_evidence: float

    @classmethod
    def of(cls, problem: LatentIRLS, latent: Latent) -> "SerialIRLS":
        """Fit a latent's weights and the process of its errors in turn, so that the process is its own."""
        white = Autoregression(np.arange(len(problem.rows)))
        start = cls(**vars(replace(problem, latent=latent)), process=white, log_evidence=-np.inf)
        serial = start._at(latent.mean, np.inf)
        for _ in range(_MAX_ROUNDS):
            gram, moment = serial.normal_equations(latent.terms)
            precision = gram / serial.dispersion + np.eye(len(gram))
            mean = cholesky_solve(precision, moment / serial.dispersion)
            occam = mean @ mean / 2 + np.log(np.diag(cholesky(precision))).sum()
            before, serial = serial, serial._at(mean, occam)
            if serial.log_evidence < before.log_evidence + 1:
                break
        return serial

    def normal_equations(
        self, terms: Sequence[Term], damping: float = 0.0, step: float = 1.0
    ) -> tuple[Array, Array]:
        """A damped step only starts the solver, which takes the rows as independent."""
        if damping:
            return super().normal_equations(terms, damping, step)
        size = sum(map(len, terms))
        gram, moment = np.zeros((size, size)), np.zeros(size)
        for process, design, response in self._standardised(terms):
            white = process.whiten(design)
            gram += white @ white.T
            moment += white @ process.whiten(response)
        return gram, moment

    def widened(self) -> Latent:
        """Return the latent with the sandwich covariance P⁻¹(I + ΦRΦᵀ)P⁻¹ of its independent fit."""
        latent = self.latent
        sums = sum(process.covariance(design) for process, design, _ in self._standardised(latent.terms))
        meat = np.eye(len(latent.mean)) + self.dispersion * sums
        precision = latent.precision @ cholesky_solve(meat, latent.precision)
        return replace(latent, precision=(precision + precision.T) / 2)

    def _standardised(self, terms: Sequence[Term]) -> Iterator[tuple[Autoregression, Array, Array]]:
        """Yield chunks of the process, the features and the working response, each row over its sd."""
        expansion = self.expansion
        root = np.sqrt(expansion.information + 1e-300)
        response = root * expansion.f + expansion.gradient / root
        for chunk, points in self.rows.local.batches():
            yield self.process[chunk], features(terms, points) * root[chunk], response[chunk]

    def _at(self, mean: Array, occam: float) -> "SerialIRLS":
        """Return the problem under the process of the errors that these weights leave."""
        chunks = [(z, z - mean @ design) for _, design, z in self._standardised(self.latent.terms)]
        response, errors = np.concatenate(chunks, axis=1)
        keys = self.rows.local.sequence
        assert keys is not None
        process = Autoregression.fit(errors, keys).restricted(
            errors, np.sqrt(self.expansion.information)[None]
        )
        fit = process.log_evidence - len(errors) / 2 * np.log(errors @ errors + 1e-300)
        return replace(
            self,
            process=process,
            dispersion=float(np.mean(process.whiten(errors) ** 2)) + 1e-300,
            total_squares=float((process.whiten(response) ** 2).sum()),
            log_evidence=float(fit - occam),
        )
