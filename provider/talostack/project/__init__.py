"""A cluster's files, and its stacks' state."""
