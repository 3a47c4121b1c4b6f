"""Decision theory: risks, least favourable densities and power envelopes."""
