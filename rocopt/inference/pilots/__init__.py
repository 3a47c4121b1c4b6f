"""Choosing the engine for a job, from a trial on a few datasets."""
