"""Plots of results, and the HTML report."""
