"""Judges what callers do to clusters. It shares no code with the product, and the nodes do not know of it."""
