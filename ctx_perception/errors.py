"""The errors that users are meant to read."""


class InputError(Exception):
    """A file, message or setting cannot be used. The text names the cause, in one line."""


def one_line(error: InputError | OSError) -> str:
    """What to tell the user."""
    if isinstance(error, OSError):
        return f'{error.filename or "cannot go on"}: {error.strerror or error}'
    return str(error)
