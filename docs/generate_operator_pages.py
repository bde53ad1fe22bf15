"""Writes docs/operators/ from the declarations. Run it after changing one."""

import inspect
from dataclasses import MISSING
from pathlib import Path

from onnx import helper

from ortops.lowering import describe
from ortops.ops import OPERATORS, Operator
from ortops.ops.fields import AttributeSpec, TensorSpec, Types

FOLDER = Path(__file__).with_name("operators")
NOTICE = "<!-- Generated from ortops/ops by docs/generate_operator_pages.py. -->"


def table(title: str, header: list[str], rows: list[list[str]]) -> list[str]:
    lines = (f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
    return [f"## {title}", "\n".join(lines)] if rows else []


def tensor_row(spec: TensorSpec) -> list[str]:
    remark = " (optional)" if spec.optional else " (one or more)" if spec.variadic else ""
    shape = "" if spec.pattern is None else f"`[{', '.join(spec.dims)}]`"
    return [f"`{spec.name}`{remark}", spec.types.name, shape, spec.doc]


def type_row(variable: Types) -> list[str]:
    return [variable.name, ", ".join(helper.tensor_dtype_to_np_dtype(each).name for each in variable.members)]


def attribute_row(spec: AttributeSpec) -> list[str]:
    if spec.default is MISSING:
        default = "required"
    elif spec.default is None:
        default = f"`{spec.derived}`" if spec.derived else "absent"
    else:
        default = f"`{list(spec.default) if spec.is_list else spec.element(spec.default)}`"
    return [f"`{spec.name}`", spec.expectation, default.replace("False", "0").replace("True", "1"), spec.doc]


def page(operator: type[Operator]) -> str:
    types = [type_row(variable) for variable in operator.type_variables if len(variable.members) > 1]
    columns = ["name", "type", "shape", "meaning"]
    attributes = [attribute_row(spec) for spec in operator.attribute_specs]
    conditions = [
        [f"`{condition.subject}`", condition.meaning.replace("*", "×")] for condition in operator.conditions
    ]
    parts = [
        NOTICE,
        f"# {operator.__name__}",
        description(operator),
        *table("Inputs", columns, [tensor_row(spec) for spec in operator.input_specs]),
        *table("Outputs", columns, [tensor_row(spec) for spec in operator.output_specs]),
        *table("Attributes", ["name", "values", "default", "meaning"], attributes),
        *table("Types", ["name", "one of"], types),
        *table("Conditions", ["on", "expected"], conditions),
        "## Where it runs",
        f"It has a kernel for {' and for '.join(device.upper() for device in operator.devices)}.",
        "## In [standard ONNX](../standard.md)",
        describe(operator),
        "[Conventions that all operators share](../operators.md)",
    ]
    return "\n\n".join(parts) + "\n"


def description(operator: type[Operator]) -> str:
    """The docstring. An indented paragraph in it is a formula, which Markdown then shows as code."""
    return inspect.cleandoc(operator.__doc__ or "")


def index() -> str:
    parts = [NOTICE, "# Operator reference"]
    for family in sorted({op.family() for op in OPERATORS.values()}):
        rows = [
            [f"[{op.__name__}]({op.__name__}.md)", " ".join(description(op).split("\n\n")[0].split())]
            for op in OPERATORS.values()
            if op.family() == family
        ]
        parts += table(family, ["operator", "what it does"], rows)
    return "\n\n".join(parts) + "\n"


def pages() -> dict[str, str]:
    return {"README.md": index()} | {f"{name}.md": page(operator) for name, operator in OPERATORS.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text)
