"""Checks for configs that talosctl accepts, but that would break a node or undo what Talostack sets."""
