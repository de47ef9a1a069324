"""Formulas: a curve or surface with its uncertainty goes in, ranked closed forms come out."""
