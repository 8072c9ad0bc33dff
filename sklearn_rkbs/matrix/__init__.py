"""Learning a matrix under a Schatten norm, after Argyriou and Dinuzzo (2014).

``observations`` and ``space`` present a matrix to the solver; ``schatten``,
``semidefinite`` and ``two_sided`` are the norms. ``features`` applies the representer
theorem, ``validation`` chooses the strength, and the rest are the estimators.
"""
