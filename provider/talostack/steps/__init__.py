"""The entry point of a step, which is what one Command runs."""
