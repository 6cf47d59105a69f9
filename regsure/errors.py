"""The exceptions that callers are meant to catch."""


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class Cancelled(Exception):
    """Raise this from a progress callback to stop the work."""


def require_choice(what: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a value that is not one of the choices."""
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose one of: {', '.join(choices)}.")
