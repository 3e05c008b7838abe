"""The one error that users are meant to see."""


class LeakblameError(Exception):
    """Wrong usage or unreadable input. The message is one line, with the cause and the fix."""
