"""The errors that ortops raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class OrtopsError(ValueError):
    """Bad input or usage. The message names the cause; the command prints it and exits with status 2."""


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turns any error into an `OrtopsError`. For libraries whose errors share no narrower base."""
    try:
        yield
    except Exception as error:
        raise OrtopsError(f"{what}: {error}") from error
