"""Simulated data: designing a study, running it, and the questions that it answers."""
