"""Markov chains in every lane at once, and their diagnostics."""
