"""What the tracks say of each prior, as a log Bayes factor against it."""

from collections.abc import Sequence
from dataclasses import replace

from eqdisc.particles.binding import Bound
from eqdisc.particles.blocks import Block, summarise
from eqdisc.particles.evidence import maximise
from eqdisc.particles.fitting import Fit
from eqdisc.particles.judging import ABSORBED
from eqdisc.particles.knowledge import reaches_of
from eqdisc.particles.law import Law
from eqdisc.particles.posterior import Posterior
from eqdisc.particles.significance import DECISIVE, allowance
from eqdisc.priors import Prior, ZeroBeyond

# A kernel rougher than this may have a kink or a jump, where splines ring by this share of the signal.
SMOOTH, RINGING_SHARE = 2.0, 0.04


def evidence_against(law: Law, pilot: Block, fit: Fit) -> tuple[float, ...]:
    """Judge each prior alone. If only their combination fails, judge each by what its removal gains."""
    shaping = [prior for prior in law.known if not isinstance(prior, ZeroBeyond)]
    free, bound = law.posterior, law.bound.posterior

    def given(priors: Sequence[Prior]) -> Posterior:
        return bound if priors == shaping else Bound.learn(free, law.demands(priors)).posterior

    nats = [_gain(free, given([prior]), law.differenced) for prior in shaping]
    if max(nats, default=0) < DECISIVE < _gain(free, bound, law.differenced):
        others = ([each for each in shaping if each is not prior] for prior in shaping)
        nats = [_gain(given(rest), bound, law.differenced) for rest in others]
    found = iter(nats)
    return tuple(
        _against_reach(prior, law, pilot, fit) if isinstance(prior, ZeroBeyond) else next(found)
        for prior in law.known
    )


def _against_reach(prior: Prior, law: Law, pilot: Block, fit: Fit) -> float:
    """Fit the pilot block with the pairs beyond the distance and without them, under the same errors."""
    others = reaches_of([each for each in law.known if each is not prior], law.roster.types)
    free, bound = (
        maximise(summarise([pilot], structure, fit.estimate, fit.errors), fit.posterior.priors, explore=True)
        for structure in (replace(fit.structure, reaches=others), fit.structure)
    )
    return _gain(free, bound, law.differenced)


def _gain(free: Posterior, bound: Posterior, differenced: bool) -> float:
    """Return the difference in log evidence, less what the method's own errors can account for."""
    gain = free.log_evidence - bound.log_evidence
    forgiven = allowance(free.summary, free.sigma, differenced)
    if min(prior.smoothness for prior in free.priors) < SMOOTH:
        count = free.summary.count
        forgiven = max(
            forgiven, count * min(ABSORBED, RINGING_SHARE**2 / free.summary.noise_share(free.sigma))
        )
    return gain - min(max(gain, 0), forgiven / 2)
