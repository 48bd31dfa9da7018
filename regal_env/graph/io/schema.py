"""TensorFlow's CostGraphDef protobuf message, defined without TensorFlow.

The class is built at import time in a private descriptor pool. It therefore works with any
installed protobuf release, and can't conflict with TensorFlow's class in the same process.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each message's fields, as name: (number, type). A type in brackets is a repeated field.
_MESSAGES = {
    "CostGraphDef": {"node": (1, "[Node]"), "cost": (2, "[AggregatedCost]")},
    "AggregatedCost": {"cost": (1, "float"), "dimension": (2, "string")},
    "Node": {
        "name": (1, "string"),
        "device": (2, "string"),
        "id": (3, "int32"),
        "input_info": (4, "[InputInfo]"),
        "output_info": (5, "[OutputInfo]"),
        "temporary_memory_size": (6, "int64"),
        "is_final": (7, "bool"),
        "control_input": (8, "[int32]"),
        "compute_cost": (9, "int64"),
        "host_temp_memory_size": (10, "int64"),
        "device_temp_memory_size": (11, "int64"),
        "persistent_memory_size": (12, "int64"),
        "compute_time": (14, "int64"),
        "memory_time": (15, "int64"),
        "device_persistent_memory_size": (16, "int64"),
        "inaccurate": (17, "bool"),
    },
    "InputInfo": {"preceding_node": (1, "int32"), "preceding_port": (2, "int32")},
    "OutputInfo": {
        "size": (1, "int64"),
        "alias_input_port": (2, "int64"),
        "shape": (3, "TensorShape"),
        "dtype": (4, "DataType"),
    },
    "TensorShape": {"dim": (2, "[Dim]"), "unknown_rank": (3, "bool")},
    "Dim": {"size": (1, "int64"), "name": (2, "string")},
}

# The DataType enum, numbered from 1. Each type also has a `_REF` variant, numbered 100 higher.
_DATA_TYPES = """
    FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16
    QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN
    FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN
"""


def _build() -> Any:
    field_kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="cost_graph.proto", syntax="proto3")
    data_type = file.enum_type.add(name="DataType")
    data_type.value.add(name="DT_INVALID", number=0)
    for number, name in enumerate(_DATA_TYPES.split(), start=1):
        data_type.value.add(name=f"DT_{name}", number=number)
        data_type.value.add(name=f"DT_{name}_REF", number=number + 100)
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, spelling) in fields.items():
            kind = spelling.strip("[]")
            field = message.field.add(name=name, number=number)
            field.label = field_kinds.LABEL_OPTIONAL if kind == spelling else field.LABEL_REPEATED
            if kind.islower():
                field.type = field_kinds.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type = field.TYPE_MESSAGE if kind in _MESSAGES else field.TYPE_ENUM
                field.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("CostGraphDef"))


CostGraphDef: Any = _build()


def field_names(message_name: str) -> list[str]:
    """Return the field names of one of the schema's messages."""
    return list(_MESSAGES[message_name])
