"""The resources that `talosctl get` reads."""
