"""How much a declaration may hold. Each limit is checked before the work that it bounds."""

MIB, GIB = 2**20, 2**30

MAX_NODES = 5000
"""Kubernetes's own limit."""
MAX_POOLS = 1000
MAX_POOL_SIZE = 1000
MAX_ENTRIES = 10_000
"""The length of any one list or mapping among the inputs."""

MAX_CONFIG = 15 * MIB
"""The size of one node's patches together. Talos's API carries 32 MiB, and its response holds the config twice."""
MAX_PATCH_DEPTH = 50

MAX_TEXT = 64 * MIB
MAX_VALUES = 1_000_000
"""This and MAX_TEXT limit a file, a YAML text with its aliases expanded, and all patches together."""
MAX_DEPTH = 100
