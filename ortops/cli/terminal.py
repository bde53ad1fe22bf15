"""The command's standard output and error: they carry only text, and nobody needs to be reading."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from ortops.errors import printable


class _TextOnly(io.TextIOBase):
    """It claims to be no terminal, so that libraries send no escape codes of their own."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    @property
    def encoding(self) -> Any:  # type: ignore[override]
        return getattr(self._stream, "encoding", None) or "utf-8"

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # This is how Typer asks whether a stream takes bytes.
            raise TypeError(f"expected str, got {type(text).__name__}")
        if self._stream:
            try:
                shown = printable(text).encode(self.encoding, "backslashreplace").decode(self.encoding)
                self._stream.write(shown)
                self._stream.flush()
            except OSError as error:
                _send_nowhere(self._stream.fileno())  # Otherwise Python fails on the same text as it exits.
                if not isinstance(error, BrokenPipeError):
                    raise
        return len(text)


def _send_nowhere(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)


@contextmanager
def text_only_streams() -> Iterator[None]:
    """Control characters are spelled out, and a reader that has gone changes neither files nor status."""
    for descriptor, stream in ((1, sys.__stdout__), (2, sys.__stderr__)):
        if stream is None:  # It was closed. The next file to be opened would get its number, and its text.
            _send_nowhere(descriptor)
    with redirect_stdout(_TextOnly(sys.stdout)), redirect_stderr(_TextOnly(sys.stderr)):
        yield
