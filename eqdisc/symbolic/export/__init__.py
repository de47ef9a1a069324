"""Formulas as code and as mathematics."""
