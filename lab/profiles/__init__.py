"""Variants of the lab's cloud, which mirror what public clouds publish about themselves."""
