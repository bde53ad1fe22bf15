"""The programs of support/paddle_programs as families, so that every release runs those too."""

from functools import partial

from support.paddle_cases.drawing import FAMILIES, VERSION


def program(function, inputs, dynamic, d):
    return function(*(d.input(array, set(range(array.ndim)) - set(dynamic)) for array in inputs))


if VERSION >= (2, 6):
    from support.paddle_programs import PROGRAMS, control_flow

    for name, case in PROGRAMS.items():
        if name not in control_flow.CASES:
            FAMILIES[f"written_{name}"] = partial(program, *case)
