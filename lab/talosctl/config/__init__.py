"""Machine configs as Talos 1.13 and 1.14 load, patch, generate and validate them. Lab nodes validate with this too.

Each document is split into what 1.12.6 knows, which the real talosctl handles, and what was added since.
"""
