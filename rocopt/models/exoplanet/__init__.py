"""The direct-imaging model of Smith and Ferrari (arXiv:1001.4970)."""
