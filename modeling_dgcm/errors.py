"""The error that front ends show as one line, without a traceback."""


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names it and the cause."""
