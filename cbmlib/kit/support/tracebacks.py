"""An unexpected error in one line."""


def first_line(error: BaseException) -> str:
    """Return the error's type, and the first line of its message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
