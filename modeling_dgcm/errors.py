"""The error that front ends show as one line, without a traceback."""


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names it and the cause."""


def first_line(error: BaseException) -> str:
    """The start of a library's message, which can run to paragraphs."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
