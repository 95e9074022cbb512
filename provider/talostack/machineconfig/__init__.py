"""Talos machine configs: how Talostack builds, reads, compares and checks them. Nothing here does I/O."""
