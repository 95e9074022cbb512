"""A real OpenStack control plane on fake back ends."""
