"""From a dataset to its posterior: warm-up, chains, evidence, maximum and diagnostics."""
