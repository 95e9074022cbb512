"""Every check that needs no cloud."""
