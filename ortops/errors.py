"""The errors that ortops raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class OrtopsError(ValueError):
    """Bad input or usage. The message names the cause; the command prints it and exits with status 2."""

    def __str__(self) -> str:
        return printable(super().__str__())


def printable(text: str) -> str:
    """Spells out what a terminal would obey rather than show, except for tabs and line breaks."""
    return "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text)


class Unsupported(OrtopsError):
    """Something cannot be built or converted exactly. The message says what."""


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turns any error into an `OrtopsError`. For libraries whose errors share no narrower base."""
    try:
        yield
    except Exception as error:
        raise OrtopsError(f"{what}: {error}") from error
