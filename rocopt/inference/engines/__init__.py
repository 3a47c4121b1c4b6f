"""The engines: each is one way from a batch of datasets to its posteriors."""
