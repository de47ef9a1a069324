"""The routines that exported code carries with it. Each export copies those that it needs.

They are written once, in the part of Python that `translation` can put into C and Fortran: every variable
is a float, and the only statements are assignment, `if`, `while` and `return`.

Each quantile is Newton's method on the logarithm of a tail, in a variable whose density is log-concave, so
it converges from any start.
"""

from math import erfc, lgamma, log1p

from eqdisc.formulas.export.ieee import exp, floor, log, sqrt


def clip(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


def hinge(x: float) -> float:
    if x < 0.0:
        return 0.0
    return x


def logistic(x: float) -> float:
    if x < -709.782712893384:
        return 0.0
    return 1.0 / (1.0 + exp(-x))


def bounded_exp(x: float) -> float:
    return exp(clip(x, -300.0, 300.0))


def bounded_logistic(x: float) -> float:
    return 1.0 / (1.0 + bounded_exp(-x))


def is_level(code: float, level: float) -> float:
    if abs(code - level) < 0.5:
        return 1.0
    return 0.0


def softplus(x: float) -> float:
    return max(x, 0.0) + log1p(exp(-abs(x)))


def log_complement(log_p: float) -> float:
    return log1p(-min(exp(log_p), 0.9999999999999999))


def standard_normal(u: float) -> float:
    """The quantile of the standard normal distribution."""
    goal = log(min(u, 1.0 - u))
    z = -sqrt(-2.0 * goal - 1.0)
    step = 1.0
    while abs(step) > 1e-9:
        tail = log(erfc(-z / sqrt(2.0)) / 2.0)
        step = (goal - tail) * exp(tail + z * z / 2.0 + 0.9189385332046727)
        z = z + step
    if u > 0.5:
        return -z
    return z


def log_gamma_tail(a: float, t: float, side: float) -> float:
    """log P(X < exp(t)) for side = 1, and log P(X > exp(t)) for side = -1, where X ~ Gamma(a)."""
    x = exp(t)
    n = 0.0
    if x < a + 1.0:
        term = 1.0 / a
        total = term
        while term > 1e-17 * total:
            n = n + 1.0
            term = term * x / (a + n)
            total = total + term
        natural = 1.0
    else:
        b = x + 1.0 - a
        c = 1e300
        d = 1.0 / b
        total = d
        while abs(c * d - 1.0) > 1e-15 and n < 1e5:
            n = n + 1.0
            b = b + 2.0
            c = b + n * (a - n) / c
            d = 1.0 / (b + n * (a - n) * d)
            total = total * c * d
        natural = -1.0
    tail = a * t - x - lgamma(a) + log(total)
    if side * natural > 0.0:
        return tail
    return log_complement(tail)


def invert_gamma(u: float, mean: float, shape: float) -> float:
    a = max(shape, 1e-10)
    if a > 1e6:
        root = 1.0 - 1.0 / (9.0 * a) + standard_normal(u) / (3.0 * sqrt(a))
        return mean * root * root * root
    side = 1.0
    if u > 0.5:
        side = -1.0
    goal = log(min(u, 1.0 - u))
    t = log(a)
    step = 1.0
    n = 0.0
    while abs(step) > 1e-10 and n < 200.0:
        n = n + 1.0
        tail = log_gamma_tail(a, t, side)
        step = min(side * (goal - tail) * bounded_exp(tail - a * t + exp(t) + lgamma(a)), 1.0)
        t = t + step
    return max(exp(t) * mean / a, 2.2250738585072014e-308)


def gamma_quantile(u: float, mean: float, shape: float) -> float:
    """The shape is capped where the likelihood caps it."""
    return invert_gamma(u, mean, min(shape, exp(23.0)))


def beta_fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of the incomplete beta function, for x < (a + 1) / (a + b + 2)."""
    c = 1.0
    d = 1.0 / (1.0 - (a + b) * x / (a + 1.0))
    total = d
    n = 0.0
    while n < 1.0 or (abs(c * d - 1.0) > 1e-15 and n < 1e5):
        n = n + 1.0
        term = n * (b - n) * x / ((a + 2.0 * n - 1.0) * (a + 2.0 * n))
        c = 1.0 + term / c
        d = 1.0 / (1.0 + term * d)
        total = total * c * d
        term = -(a + n) * (a + b + n) * x / ((a + 2.0 * n) * (a + 2.0 * n + 1.0))
        c = 1.0 + term / c
        d = 1.0 / (1.0 + term * d)
        total = total * c * d
    return total


def log_beta_density(a: float, b: float, t: float) -> float:
    """The log density of logit X at t, where X ~ Beta(a, b)."""
    return lgamma(a + b) - lgamma(a) - lgamma(b) - a * softplus(-t) - b * softplus(t)


def log_beta_tail(a: float, b: float, t: float) -> float:
    """log P(logit X < t), where X ~ Beta(a, b)."""
    if t < log((a + 1.0) / (b + 1.0)):
        return log_beta_density(a, b, t) + log(beta_fraction(a, b, logistic(t)) / a)
    return log_complement(log_beta_density(a, b, t) + log(beta_fraction(b, a, logistic(-t)) / b))


def beta_logit(u: float, a: float, b: float) -> float:
    """The quantile of logit X, where X ~ Beta(a, b)."""
    t = log(a / b)
    step = 1.0
    n = 0.0
    while abs(step) > 1e-10 and n < 200.0:
        n = n + 1.0
        tail = log_beta_tail(a, b, t)
        step = (log(u) - tail) * bounded_exp(tail - log_beta_density(a, b, t))
        t = t + step
    return t


def beta_quantile(u: float, mean: float, precision: float) -> float:
    total = min(precision, 1e8)
    a = max(mean * total, 1e-10)
    b = max((1.0 - mean) * total, 1e-10)
    if u > 0.5:
        return clip(logistic(-beta_logit(1.0 - u, b, a)), 2.2250738585072014e-308, 0.9999999999999999)
    return clip(logistic(beta_logit(u, a, b)), 2.2250738585072014e-308, 0.9999999999999999)


def gaussian_quantile(u: float, mean: float, sd: float) -> float:
    return mean + sd * standard_normal(u)


def log_normal_quantile(u: float, mu: float, sigma: float) -> float:
    return bounded_exp(mu + sigma * standard_normal(u))


def student_t_quantile(u: float, centre: float, spread: float, df: float) -> float:
    if df > 1e4:
        z = standard_normal(u)
        zz = z * z
        third = (((3.0 * zz + 19.0) * zz + 17.0) * zz - 15.0) / 384.0
        second = ((5.0 * zz + 16.0) * zz + 3.0) / 96.0
        return centre + spread * z * (1.0 + ((zz + 1.0) / 4.0 + (second + third / df) / df) / df)
    tails = 2.0 * min(u, 1.0 - u)
    if tails > 0.5:
        t = beta_logit(max(1.0 - tails, 1e-300), 0.5, df / 2.0)
    else:
        t = -beta_logit(tails, df / 2.0, 0.5)
    if u > 0.5:
        return centre + spread * sqrt(df) * bounded_exp(t / 2.0)
    return centre - spread * sqrt(df) * bounded_exp(t / 2.0)


def bernoulli_quantile(u: float, p: float) -> float:
    if u > 1.0 - p:
        return 1.0
    return 0.0


def count_quantile(u: float, mean: float, dispersion: float) -> float:
    """The quantile of a count with variance mean + dispersion * mean^2, by bisection."""
    if mean > 1e7:
        return floor(invert_gamma(u, mean, 1.0 / (1.0 / mean + dispersion)) + 0.5)
    below = -1.0
    above = floor(min(mean + sqrt((mean + dispersion * mean * mean) * u / (1.0 - u)), 1e15)) + 1.0
    while above - below > 1.5:
        middle = floor((below + above) / 2.0)
        if dispersion > 0.0:
            tail = log_beta_tail(1.0 / dispersion, middle + 1.0, -log(mean * dispersion))
        else:
            tail = log_gamma_tail(middle + 1.0, log(mean), -1.0)
        if tail < log(u):
            below = middle
        else:
            above = middle
    return above


def poisson_quantile(u: float, rate: float) -> float:
    return count_quantile(u, rate, 0.0)


def negative_binomial_quantile(u: float, mean: float, dispersion: float) -> float:
    return count_quantile(u, mean, clip(dispersion, 1e-7, 1e10))
