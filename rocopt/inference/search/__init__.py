"""Finding every mode of a posterior, and covering them all with one mixture."""
