"""Numbers as they are spelled in text: 1.5e3, 1.5D+03, 1.5×10³, 36% and 3.55 ± 0.1."""

import numpy as np
import pandas as pd

_GAPS = ["", "-", "?", "na", "n/a", "#n/a", "nan", "null"]
_DECIMAL = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_FLOAT = rf"{_DECIMAL}(?:e[-+]?[0-9]+)?"
_PLAIN = rf"[-+]?(?:{_FLOAT}|inf|infinity)"
_PLUS_MINUS = r"(?:±|\+/?-)"
# Each takes a spelling a step nearer to a plain number.
_REWRITES = (
    # Fortran writes a point or a sign. Without either, as in 1D2, it may be a label.
    (r"(\.\d*)d([-+]?\d)", r"\1e\2"),
    (r"(\d)d([-+]\d)", r"\1e\2"),
    # It leaves out the letter before an exponent of three digits.
    (r"(\.\d{4,})([-+]\d{3})$", r"\1e\2"),
    (r"([\d)]) ?[×x*·] ?10\^([-+]?\d)", r"\1e\2"),
    (r"^10\^([-+]?\d)", r"1e\1"),
    # Errors: (3.55 ± 0.1)e-3, 3.55 ± 0.1, 3.55 +0.1/-0.2 and 3.55(10).
    (rf"^\(([-+]?{_FLOAT}) *{_PLUS_MINUS} *{_FLOAT}\)", r"\1"),
    (rf"([\d.%]) *{_PLUS_MINUS} *{_FLOAT} ?%?$", r"\1"),
    (rf"([\d.%]) +\+{_FLOAT}[ /]+-{_FLOAT}$", r"\1"),
    (rf"^([-+]?{_DECIMAL})\({_DECIMAL}\)", r"\1"),
    (r" ?%$", "e-2"),
)
# Digits among signs, brackets and separators, or before a spaced unit: "(1.5)", "1 200", "$3", "4 mm".
_MISSPELLED = r"[-+±(<>$€£ ]*\d[\d., ']*(?:[ed][-+]?\d+)?(?:[-)%$€£ ]*| \D{1,6}| ?\([\d.]+\)| #.*|\^-?\d+)"


def normalise(cells: pd.Series) -> pd.Series:
    """Return cells as text in one spelling of letters, signs and spaces, with NA for gaps."""
    # Unicode's normal form alone would make 102 of 10².
    text = cells.astype("string").str.replace("([⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+)", r"^\1", regex=True)
    text = text.str.normalize("NFKC").str.strip().str.lower().str.replace("−", "-")
    return text.mask(text.isin(_GAPS))


def parse_numbers(text: pd.Series) -> pd.Series:
    """Return the number in each cell of normalised text, without its error, or NaN if it holds none."""
    if not (_matches(text, _PLAIN) | text.isna()).all():
        text = _respell(text)
    # pandas' own parser keeps 17 digits, and counts leading zeros among them.
    cells = text.where(_matches(text, _PLAIN)).to_numpy(object, na_value=np.nan)
    return pd.Series(cells.astype(np.float64), text.index, name=text.name)


def is_percentage(text: pd.Series) -> pd.Series:
    """Mark the cells whose value has a percent sign. That of 36 ± 2% belongs to the error."""
    return _matches(text, rf"(?:[-+]?{_DECIMAL}|\(.*\)) ?%.*")


def is_number_like(text: pd.Series) -> pd.Series:
    """Mark the cells of normalised text that are meant as numbers, even if they cannot be read."""
    with_error = rf"[-+(]*[\d.,]+(?:e[-+]?\d+)? *%? *{_PLUS_MINUS}.*"
    return _matches(_respell(text), f"{_PLAIN}|{_MISSPELLED}|{with_error}") | is_percentage(text)


def mixes_percentages(text: pd.Series, numbers: pd.Series) -> bool:
    """Say whether only some numbers have a percent sign, so that a bare 21 could be 21 or 0.21."""
    signs = is_percentage(text)[numbers.abs() > 0]
    return bool(signs.any() and not signs.all())


def _respell(text: pd.Series) -> pd.Series:
    for pattern, replacement in _REWRITES:
        text = text.str.replace(pattern, replacement, regex=True)
    return text


def _matches(text: pd.Series, pattern: str) -> pd.Series:
    return text.str.fullmatch(f"(?:{pattern})", na=False).astype(bool)
