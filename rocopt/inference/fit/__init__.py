"""Fitting a pseudo-target to each dataset's posterior."""
