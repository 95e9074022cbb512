"""A stand-in for talosctl 1.13 and 1.14, written from Talos's source. The real 1.12.6 does all that has not changed."""
