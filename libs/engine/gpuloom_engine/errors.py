"""What can stop a valid program."""


class Cancelled(Exception):
    """The caller asked for the run to stop."""
