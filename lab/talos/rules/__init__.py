"""What Talos decides, as pure functions."""
