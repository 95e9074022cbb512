"""The runs that the command starts. Nothing here prints."""
