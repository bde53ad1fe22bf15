"""Writes the C++ side of each operator declaration: its struct, attribute parsing and shape checks.

Usage: generate_operators.py OUTPUT_FOLDER. Each family gets a header and a source file.
"""

import ast
import itertools
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import MISSING
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))

from ortops.ops import DOMAIN, OPERATORS, Operator
from ortops.ops.fields import SYMBOL, AttributeSpec, TensorSpec, names_in

SIGNS: dict[Any, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "/", ast.Mod: "%", ast.LShift: "<<"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.And: "&&", ast.Or: "||", ast.Not: "!", ast.USub: "-"},
}
C_TYPES = {bool: "bool", int: "int64_t", float: "float"}
quote = json.dumps


def translate(node: ast.AST) -> str:
    """One expression of the declarations' language, in C++."""
    match node:
        case ast.Name(name):
            return name
        case ast.Constant(int(value)):
            return f"int64_t{{{value}}}"
        case ast.List(items):
            return f"Dims{{{', '.join(map(translate, items))}}}"
        case ast.Subscript(items, index):
            return f"{translate(items)}[{translate(index)}]"
        case ast.Call(ast.Name("len"), [items]):
            return f"static_cast<int64_t>({translate(items)}.size())"
        case ast.UnaryOp(sign, operand):
            return f"({SIGNS[type(sign)]}{translate(operand)})"
        case ast.BinOp(left, sign, right):
            return f"({translate(left)} {SIGNS[type(sign)]} {translate(right)})"
        case ast.BoolOp(sign, operands):
            return "(" + f" {SIGNS[type(sign)]} ".join(map(translate, operands)) + ")"
        case ast.Compare(first, signs, rest):
            pairs = zip(itertools.pairwise(map(translate, [first, *rest])), signs, strict=True)
            return "(" + " && ".join(f"{a} {SIGNS[type(sign)]} {b}" for (a, b), sign in pairs) + ")"
    raise SyntaxError(f"declarations cannot use {ast.unparse(node)}")


def expression(text: str) -> str:
    return translate(ast.parse(text, mode="eval").body)


def camel(name: str) -> str:
    return name.title().replace("_", "")


def literal(spec: AttributeSpec, value: Any) -> str:
    if spec.choices:
        return f"{camel(spec.name)}::k{camel(value)}"
    if isinstance(value, tuple):
        return "{" + ", ".join(literal(spec, item) for item in value) + "}"
    return f"{float(value)!r}f" if spec.element is float else str(int(value))


class Generator:
    def __init__(self, operator: type[Operator]) -> None:
        self.operator = operator
        self.name = operator.__name__
        self.tensors = (*operator.input_specs, *operator.output_specs)
        bound = (dim for spec in operator.input_specs for dim in spec.dims if SYMBOL.fullmatch(dim))
        self.symbols = list(dict.fromkeys(bound))
        # Before the first run these may be unknown, and a check that needs one waits.
        self.late = {symbol.lstrip("*") for symbol in self.symbols}
        self.late |= {spec.name for spec in operator.attribute_specs if spec.derived}

    def struct(self) -> Iterator[str]:
        yield f"struct {self.name} {{"
        yield f"  static constexpr const char* kName = {quote(self.name)};"
        for device in ("cpu", "cuda"):
            runs_there = device in self.operator.devices
            yield f"  static constexpr bool kRunsOn{camel(device)} = {quote(runs_there)};"
        yield f"  static constexpr bool kPrepares = {quote(self.operator.prepares)};"
        yield "  static const Signature& signature();"
        for spec in self.operator.attribute_specs:
            yield from self.member(spec)
        for tensor in self.tensors:
            yield f"  {'std::vector<Tensor>' if tensor.variadic else 'Tensor'} {tensor.name};"
        for symbol in self.symbols:
            yield (
                f"  Dims {symbol[1:]} = Dims::Unknown();" if symbol[0] == "*" else f"  int64_t {symbol} = -1;"
            )
        for role, specs in (("inputs", self.operator.input_specs), ("outputs", self.operator.output_specs)):
            yield f"  auto {role}() {{ return std::tie({', '.join(spec.name for spec in specs)}); }}"
        yield "  void ReadAttributes(const Attributes& node);"
        yield "  void CheckShapes();"
        if self.operator.has_shape_rule:
            yield "  void ApplyShapeRule();"
        if self.operator.prepares:
            yield "  std::shared_ptr<const void> prepared;"
        yield "};"

    def member(self, spec: AttributeSpec) -> Iterator[str]:
        if spec.choices:
            kind = camel(spec.name)
            yield f"  enum class {kind} {{ {', '.join('k' + camel(choice) for choice in spec.choices)} }};"
        else:
            kind = f"List<{C_TYPES[spec.element]}>" if spec.is_list else C_TYPES[spec.element]
        if spec.derived:
            yield f"  {kind} {spec.name} = {'Dims::Unknown()' if spec.is_list else -1};"
        elif spec.default is None:
            yield f"  std::optional<{kind}> {spec.name};"
        else:
            default = "{}" if spec.default is MISSING else literal(spec, spec.default)
            yield f"  {kind} {spec.name} = {default};"

    def signature(self) -> Iterator[str]:
        def slot(spec: TensorSpec) -> str:
            arity = "Variadic" if spec.variadic else "Optional" if spec.optional else "Required"
            return f"{{{quote(spec.name)}, Arity::k{arity}, {quote(spec.on_host)}}}"

        yield f"const Signature& {self.name}::signature() {{"
        yield "  static const Signature signature{kName,"
        for specs in (self.operator.input_specs, self.operator.output_specs):
            yield f"    {{{', '.join(map(slot, specs))}}},"
        yield "    {"
        variables = self.operator.type_variables
        for choice in itertools.product(*(variable.members for variable in variables)):
            types = (f"DataType{{{choice[variables.index(spec.types)]}}}" for spec in self.tensors)
            yield f"      {{{', '.join(types)}}},"
        yield f"    }}, {quote(any(variable.opaque for variable in variables))}}};"
        yield "  return signature;"
        yield "}"

    def read_attributes(self) -> Iterator[str]:
        yield f"void {self.name}::ReadAttributes([[maybe_unused]] const Attributes& node) {{"
        for spec in self.operator.attribute_specs:
            rule = f"{{{quote(spec.name)}, {quote(spec.expectation)}, {quote(spec.default is MISSING)}}}"
            if spec.choices:
                reader, limits = "ReadChoice", "{" + ", ".join(map(quote, spec.choices)) + "}"
            else:
                stored = "float" if spec.element is float else "int64_t"
                reader = f"{'ReadList' if spec.is_list else 'ReadNumber'}<{stored}>"
                limits = ", ".join(literal(spec, bound) for bound in spec.bounds)
                limits += f", {spec.length or 0}" if spec.is_list else ""
            yield f"  {reader}(node, {rule}, {spec.name}, {limits});"
        yield "}"

    def known(self, text: str) -> str:
        return f"Known({', '.join(name for name in names_in(text) if name in self.late)})"

    def size(self, dim: str) -> str:
        return dim[1:] if dim[0] == "*" else f"({self.known(dim)} ? {expression(dim)} : -1)"

    def check_shapes(self) -> Iterator[str]:
        yield f"void {self.name}::CheckShapes() {{"
        for tensor in self.operator.input_specs:
            dims = [dim.lstrip("*") if SYMBOL.fullmatch(dim) else "AnySize{}" for dim in tensor.dims]
            yield f"  BindShape({', '.join([tensor.name, quote(', '.join(tensor.dims)), *dims])});"
        for spec in self.operator.attribute_specs:
            if spec.derived:
                absent = f"!Known({spec.name}) && {self.known(spec.derived)}"
                yield f"  if ({absent}) {spec.name} = {expression(spec.derived)};"
        for condition in self.operator.conditions:
            got = ', ", ", '.join(f'"{name} = ", {name}' for name in condition.shown)
            yield f"  if ({self.known(condition.expression)} && !{expression(condition.expression)})"
            yield f"    Refuse({quote(condition.subject)}, {quote(condition.meaning)}, {got});"
        for tensor in self.operator.input_specs:
            for axis, dim in enumerate(tensor.dims):
                if dim != "_" and not SYMBOL.fullmatch(dim):
                    yield f"  ExpectSize({tensor.name}, {axis}, {quote(dim)}, {self.size(dim)});"
        for tensor in self.operator.output_specs:
            depends_on_data = any(SYMBOL.fullmatch(dim) and dim not in self.symbols for dim in tensor.dims)
            if tensor.pattern is not None and not depends_on_data:
                yield f"  {tensor.name}.shape = JoinDims({', '.join(map(self.size, tensor.dims))});"
        if self.operator.has_shape_rule:
            ready = (f"Ready({spec.name}, {quote(spec.on_host)})" for spec in self.operator.input_specs)
            yield f"  if ({' && '.join(ready)}) ApplyShapeRule();"
        yield "}"


def within(namespace: str, lines: Iterable[str]) -> list[str]:
    return [f"namespace {namespace} {{", *lines, "}"]


def write(path: Path, includes: list[str], body: list[str]) -> None:
    lines = ["// Generated from ortops/ops. Do not edit.", "#pragma once" if path.suffix == ".h" else ""]
    lines += [*(f'#include "{name}"' for name in includes), "namespace ortops {", *body, "}", ""]
    text = "\n".join(lines)
    # An untouched file is not compiled again.
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    families = sorted({operator.family() for operator in OPERATORS.values()})
    for family in families:
        members = [Generator(operator) for operator in OPERATORS.values() if operator.family() == family]
        structs = within(family, (line for op in members for line in op.struct()))
        kernels = [f"ORTOPS_DECLARE_KERNELS({family}, {op.name})" for op in members]
        write(folder / f"{family}.h", ["core/operator.h"], structs + kernels)
        parts = (part for op in members for part in (op.signature(), op.read_attributes(), op.check_shapes()))
        write(
            folder / f"{family}.cc", [f"{family}.h", "core/checks.h"], within(family, itertools.chain(*parts))
        )
    qualified = (f"{operator.family()}::{name}" for name, operator in OPERATORS.items())
    domain = [
        f"constexpr const char* kDomain = {quote(DOMAIN)};",
        f"using Operators = std::tuple<{', '.join(qualified)}>;",
    ]
    write(folder / "operators.h", [f"{family}.h" for family in families], domain)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
