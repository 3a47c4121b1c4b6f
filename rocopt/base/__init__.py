"""Arguments, files and tables. Nothing here imports JAX."""
