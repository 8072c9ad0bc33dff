"""The four stages of a fit. Each hands the next a frozen dataclass.

``read`` gives ``Data``, ``choose`` a ``Plan``, ``solve`` a ``Result``, and ``publish``
the fitted attributes.
"""
