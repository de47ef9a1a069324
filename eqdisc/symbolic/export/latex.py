"""LaTeX, as one `align*` environment for amsmath."""

from eqdisc.symbolic.export.scheme import Integral, Scheme
from eqdisc.symbolic.export.typeset import LATEX, Typesetter, tex_text
from eqdisc.symbolic.expression import Expression, Variable, complexity, operands, substitute

# About as many symbols as fit across a page.
_SYMBOLS_A_LINE = 20
_NEXT_LINE = " \\\\\n  &\\quad {}"


def write(scheme: Scheme) -> str:
    setter, name = Typesetter(LATEX, scheme.digits), LATEX.name
    family = rf"\text{{{tex_text(scheme.family)}}}({', '.join(map(name, scheme.latents))})"
    rows = [rf"{name(scheme.target)} &\sim {family}"]
    # A long latent gets a name and lines of its own, since brackets cannot span lines.
    long = {
        p: Variable(f"f({p})") for p, tree in scheme.latents.items() if complexity(tree) > _SYMBOLS_A_LINE
    }
    for parameter, value in scheme.values.items():
        inline = value == Variable(parameter)
        whole = substitute(value, {**scheme.latents, **({} if inline else long)})
        rows.append(f"{name(parameter)} &= {_broken(whole, setter)}")
        if parameter in long and not inline:
            rows.append(f"{setter.whole(long[parameter])} &= {_broken(scheme.latents[parameter], setter)}")
    rows.append(rf"\operatorname{{E}}[{name(scheme.target)}] &= {setter.whole(scheme.mean)}")
    for integral in scheme.integrals:
        rows += _integral(integral, Typesetter(LATEX))
    return "\\begin{align*}\n" + " \\\\\n".join(rows) + "\n\\end{align*}\n"


def _integral(integral: Integral, setter: Typesetter) -> list[str]:
    span, terms, weights = r"_{p \le p_s}" if integral.masked else "_p", [], []
    for i, (factor, weight) in enumerate(integral.layers, start=1):
        sign, size = "-" if factor < 0 else "+" * (i > 1), "" if abs(factor) == 1 else f"{abs(factor):.4g}"
        above = rf"\sum{span} w_{{{i}}}(p)\,{LATEX.name(integral.profile)}(p)\,\Delta p"
        terms.append(rf"{sign} {size}\frac{{{above}}}{{\sum{span} w_{{{i}}}(p)\,\Delta p}}")
        weights.append(rf"w_{{{i}}}(p) &= {setter.whole(weight)}, \quad p \text{{ in hPa}}")
    return [f"{LATEX.name(integral.name)} &= {_NEXT_LINE.join(terms)}", *weights]


def _broken(expression: Expression, setter: Typesetter) -> str:
    text, used = "", 0
    for term, piece in zip(operands(expression, "add"), setter.terms(expression), strict=True):
        if used and used + complexity(term) > _SYMBOLS_A_LINE:
            text, used = text + _NEXT_LINE, 0
        text, used = text + piece, used + complexity(term) + 1
    return text
