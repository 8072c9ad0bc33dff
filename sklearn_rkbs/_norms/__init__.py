"""The L^p norm of a discrete measure at the data, as the solver sees it."""
