"""Where arrays live and what works on them: devices, Dask and threads."""
