"""Error bars of a regression, worked out from its training rows when first asked."""
