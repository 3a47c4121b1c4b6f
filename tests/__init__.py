"""A regular package, since one of the benchmarks' peers installs a `tests` of its own."""
