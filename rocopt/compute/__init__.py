"""Running JAX fast, with no knowledge of any model."""
