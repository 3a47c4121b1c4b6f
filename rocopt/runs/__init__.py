"""Computing rows in chunks: threads, Dask, saving, resuming and progress."""
