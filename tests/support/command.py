"""Runs the `ortops` command in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import pytest

from ortops.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


def run_command(*arguments):
    with (
        mock.patch("sys.argv", ["ortops", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as stop,
    ):
        main()
    return Result(stop.value.code, out.getvalue(), err.getvalue())
