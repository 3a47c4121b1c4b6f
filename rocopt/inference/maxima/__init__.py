"""Maximising a likelihood in every lane at once."""
