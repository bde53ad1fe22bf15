"""The protobuf messages of Paddle's files, with the fields that a converter needs."""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# Each field is "number type name"; a star marks a repeated one.
_MESSAGES = {
    "ProgramDesc": "1 BlockDesc* blocks, 4 Version version",
    "Version": "1 int64 number",
    "BlockDesc": "3 VarDesc* vars, 4 OpDesc* ops",
    "VarDesc": "1 string name, 2 VarType type, 3 bool persistable",
    "VarType": "1 int32 kind, 3 DenseDesc dense",
    "DenseDesc": "1 TensorDesc tensor, 2 int32 lod_level",
    "TensorDesc": "1 int32 data_type, 2 int64* dims",
    "OpDesc": "1 Slot* inputs, 2 Slot* outputs, 3 string type, 4 Attr* attrs",
    "Slot": "1 string name, 2 string* variables",
    "Attr": (
        "1 string name, 2 int32 type, 3 int32 int, 4 float float, 5 string string, 6 int32* ints, "
        "7 float* floats, 8 string* strings, 10 bool bool, 11 bool* bools, 12 int32 block, 13 int64 long, "
        "14 int32* blocks, 15 int64* longs, 16 double* doubles, 17 string variable, 18 string* variables, "
        "19 double double, 20 Scalar scalar, 21 Scalar* scalars"
    ),
    "Scalar": "1 int32 type, 2 bool bool, 3 int64 long, 4 double double",
}


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="ortops_paddle.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, kind, field_name in map(str.split, fields.split(",")):
            label = _Field.LABEL_REPEATED if kind.endswith("*") else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            kind = kind.rstrip("*")
            if kind in _MESSAGES:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])


_CLASSES = _build()
ProgramDesc = _CLASSES["ProgramDesc"]
TensorDesc = _CLASSES["TensorDesc"]
