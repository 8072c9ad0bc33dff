"""Learning a matrix under a Schatten norm, after Argyriou and Dinuzzo (2014).

``_features`` applies the representer theorem, and ``_validation`` chooses the strength.
The norms are in ``_norms.matrix``.
"""
