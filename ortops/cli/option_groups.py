"""Giving several commands the same options, from one definition."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def with_options(keyword: str, gather: Callable[..., Any]) -> Callable[[Command], Command]:
    """A decorator that adds the parameters of `gather` to a command, which gets its result as `keyword`."""
    shared = inspect.signature(gather).parameters

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters
        parameters = [
            each.replace(kind=each.KEYWORD_ONLY) for name, each in (own | shared).items() if name != keyword
        ]

        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            gathered = gather(**{name: arguments.pop(name) for name in shared})
            command(**arguments, **{keyword: gathered})

        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate
