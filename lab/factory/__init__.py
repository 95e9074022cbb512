"""An Image Factory that follows the real one's API, and serves tiny images."""
