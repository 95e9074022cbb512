"""Pure reads and edits of Talos machine configs."""
