"""Faults that `talostack watch` alone has to heal or to sit out, while it is killed again and again."""
