"""Giving several commands the same options, from one definition."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def with_options(keyword: str, gather: Callable[..., Any]) -> Callable[[Command], Command]:
    """A decorator that adds the parameters of `gather` to a command, which gets its result as `keyword`.

    Where the command has a parameter of the same name, one option serves both, as the command declares it.
    """
    shared = inspect.signature(gather).parameters

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters
        merged = own | shared | own
        parameters = [
            each.replace(kind=each.KEYWORD_ONLY) for name, each in merged.items() if name != keyword
        ]

        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            arguments[keyword] = gather(**{name: arguments[name] for name in shared})
            command(**{name: arguments[name] for name in own})

        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate
