"""A small problem for each kind of prior, in which the rows alone say too little."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import integrate

import eqdisc
from eqdisc import priors as p


@dataclass(frozen=True)
class Case:
    """Rows are drawn evenly from `seen`, and the error is that of the mean over `ranges`.

    With `slope`, a column holds noisy derivatives. With `proxy`, v follows u in the rows but not the test.
    """

    priors: list
    truth: Callable
    ranges: dict
    rows: int
    noise: float
    seen: dict = field(default_factory=dict)
    slope: Callable | None = None
    proxy: bool = False

    def inputs(self, count, rng, ranges=None):
        return pd.DataFrame(
            {name: rng.uniform(*ends, count) for name, ends in (ranges or self.ranges).items()}
        )

    def table(self, seed):
        rng = np.random.default_rng(seed)
        x = self.inputs(self.rows, rng, self.ranges | self.seen)
        x = x.assign(v=x.u + 0.1 * rng.normal(size=self.rows)) if self.proxy else x
        extra = {"slope": self.slope(**x) + self.noise * rng.normal(size=self.rows)} if self.slope else {}
        return x.assign(y=self.truth(**x) + self.noise * rng.normal(size=self.rows), **extra)

    def fits(self, seed):
        """Return the result without the priors, and with them."""
        table, settings = (
            self.table(seed),
            {"likelihood": "gaussian", "engine": "builtin", "validation": None},
        )
        return [
            eqdisc.discover(table, "y", list(self.ranges), priors=one, **settings)
            for one in ([], self.priors)
        ]

    def errors(self, seed):
        """Return the test RMSE of the GP without and with the priors, and then of the equation."""
        test, fits = self.inputs(1000, np.random.default_rng(1000 + seed)), self.fits(seed)
        return [_rms(one.predict(test) - self.truth(**test)) for one in (*(f.model for f in fits), *fits)]

    def idle_error(self, seed):
        """Return the GP's test RMSE under a prior that says nothing, but brings the priors' kernel search."""
        table, test = self.table(seed), self.inputs(1000, np.random.default_rng(1000 + seed))
        targets = [name for name in table if name in ("y", "p", "q")]
        idle = eqdisc.AdditiveGP("gaussian", priors=[p.Bounds(lower=-1e6)])
        return _rms(
            [idle.fit(table[list(test)], table[name]).predict(test) for name in targets]
            - np.atleast_2d(self.truth(**test))
        )


@dataclass(frozen=True)
class FieldCase(Case):
    """The truth is the pair (p, q). Without the prior, each is fitted alone."""

    def table(self, seed):
        rng = np.random.default_rng(seed)
        x = self.inputs(self.rows, rng)
        return x.assign(
            **dict(zip("pq", self.truth(**x) + self.noise * rng.normal(size=(2, self.rows)), strict=True))
        )

    def fits(self, seed):
        table, settings = (
            self.table(seed),
            {"likelihood": "gaussian", "engine": "builtin", "validation": None},
        )
        alone = [eqdisc.discover(table, target, list(self.ranges), **settings) for target in "pq"]
        return alone, eqdisc.discover_field(table, self.priors, engine="builtin")

    def predictions(self, seed, x):
        """Return the field in the order of `errors`, each of shape (2, rows)."""
        alone, field = self.fits(seed)
        apart = [np.array([one.predict(x) for one in pair]) for pair in ([one.model for one in alone], alone)]
        return apart[0], field.model.predict(x).to_numpy().T, apart[1], field.predict(x).to_numpy().T

    def errors(self, seed):
        test = self.inputs(1000, np.random.default_rng(1000 + seed))
        return [_rms(one - self.truth(**test)) for one in self.predictions(seed, test)]


def _rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def _swing(t):
    def motion(_, state):
        return [state[1], -0.3 * state[1] - 4 * np.sin(state[0])]

    return integrate.solve_ivp(motion, (0, 10), [1.5, 0], dense_output=True, rtol=1e-9).sol(np.asarray(t))[0]


_TURN = {"u": "cos(2*pi/3)*u - sin(2*pi/3)*v", "v": "sin(2*pi/3)*u + cos(2*pi/3)*v"}
_SQUARE = {"u": (-1, 1), "v": (-1, 1)}

CASES = {
    "value": Case(
        [p.Value({"x": 0}, 0)], lambda x: 1 - np.exp(-2 * x), {"x": (0, 3)}, 10, 0.05, {"x": (0.7, 3)}
    ),
    "integral": Case(
        [p.Integral({"x": (0, 1)}, 1)], lambda x: 3 * x**2, {"x": (0, 1)}, 10, 0.15, {"x": (0, 0.7)}
    ),
    "derivative": Case(
        [p.Derivative("x", {"x": [0, np.pi]}, 0)],
        lambda x: np.cos(x),
        {"x": (0, np.pi)},
        10,
        0.05,
        {"x": (0.6, 2.5)},
    ),
    "observed derivative": Case(
        [p.ObservedDerivative("x", "slope")],
        lambda x: np.sin(x),
        {"x": (0, 10)},
        10,
        0.1,
        slope=lambda x: np.cos(x),
    ),
    "operator": Case(
        [p.Operator("d(y, x, x) + 4*y = 0", over={"x": (0, 6)})],
        lambda x: np.sin(2 * x + 1),
        {"x": (0, 6)},
        10,
        0.2,
    ),
    "monotonic": Case(
        [p.Monotonic("x", over={"x": (0, 1)})], lambda x: np.tanh(15 * (x - 0.5)), {"x": (0, 1)}, 20, 0.1
    ),
    "convex": Case(
        [p.Convex("x", over={"x": (-1, 1)})], lambda x: np.maximum(3 * x, 0), {"x": (-1, 1)}, 15, 0.1
    ),
    "bounds": Case(
        [p.Bounds(0, 1, over={"x": (0, 8)})], lambda x: np.clip(0.5 + np.sin(x), 0, 1), {"x": (0, 8)}, 20, 0.1
    ),
    "divergence-free": FieldCase(
        [p.DivergenceFree({"p": "u", "q": "v"})],
        lambda u, v: np.array([np.sin(2.5 * u) * np.cos(2.5 * v), -np.cos(2.5 * u) * np.sin(2.5 * v)]),
        _SQUARE,
        20,
        0.1,
    ),
    "curl-free": FieldCase(
        [p.CurlFree({"p": "u", "q": "v"})],
        lambda u, v: np.array([-4 * x * np.exp(-3 * (u**2 + v**2)) for x in (u, v)]),
        _SQUARE,
        20,
        0.1,
    ),
    "residual": Case(
        [p.Residual("d(y, t, t) + c*d(y, t) + k*sin(y) = 0", over={"t": (0, 10)})],
        _swing,
        {"t": (0, 10)},
        15,
        0.1,
    ),
    "periodic": Case(
        [p.Periodic("t", 12)], lambda t: np.exp(np.sin(np.pi * t / 6)), {"t": (0, 72)}, 25, 0.15
    ),
    "learned period": Case(
        [p.Periodic("t")], lambda t: np.exp(np.sin(np.pi * t / 6)), {"t": (0, 72)}, 25, 0.15
    ),
    "even": Case([p.Even("x")], lambda x: np.cos(5 * x) + x**2, {"x": (-2, 2)}, 15, 0.1),
    "odd": Case([p.Odd("x")], lambda x: np.sin(4 * x) + x, {"x": (-2, 2)}, 15, 0.1),
    "exchange": Case(
        [p.Exchange("u", "v")], lambda u, v: np.sin(4 * u) + np.sin(4 * v) + u * v, _SQUARE, 20, 0.1
    ),
    "group": Case([p.Invariant(_TURN)], lambda u, v: u**3 - 3 * u * v**2 + u**2 + v**2, _SQUARE, 20, 0.1),
    "known": Case([p.Known("a*sin(9*x)")], lambda x: 2 * np.sin(9 * x) + x**2, {"x": (-2, 2)}, 20, 0.2),
    "required": Case(
        [p.Required(["u", "v"])],
        lambda u, v, **_: u + u * v,
        _SQUARE | dict.fromkeys("abcd", (0, 1)),
        20,
        0.4,
    ),
    "forbidden": Case([p.Forbidden("v")], lambda u, v: u, _SQUARE, 20, 0.3, proxy=True),
}
