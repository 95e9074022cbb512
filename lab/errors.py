class LabError(Exception):
    """A failure that the lab's commands report as a message, without a traceback."""
