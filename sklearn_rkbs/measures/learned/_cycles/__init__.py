"""Finding cycles along the columns, and making them bands of the measure.

``search`` finds spectral lines against a ``background`` of noise and a random walk,
``harmonics`` gathers them into cycles, ``likelihood`` weighs those and lets them drift,
and ``measure`` joins them to the bands of the other columns.
"""
