"""A simulated Talos node. It follows Talos's source, not what a caller would like."""
