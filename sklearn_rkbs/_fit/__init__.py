"""The four stages of a fit: read, choose, solve and publish."""
