"""Pure decisions about what a run does."""
