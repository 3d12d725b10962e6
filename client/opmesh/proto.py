"""The protobuf messages. Those that TensorFlow also has are wire-compatible with its own."""

from opmesh.v1.device_pb2 import DeviceProperties
from opmesh.v1.graph_pb2 import (
    AttrValue,
    FunctionDef,
    FunctionDefLibrary,
    GraphDef,
    NameAttrList,
    NodeDef,
    OpDef,
    VersionDef,
)
from opmesh.v1.tensor_pb2 import DataType, ResourceHandleProto, TensorProto, TensorShapeProto, VariantTensorDataProto

__all__ = [
    "AttrValue",
    "DataType",
    "DeviceProperties",
    "FunctionDef",
    "FunctionDefLibrary",
    "GraphDef",
    "NameAttrList",
    "NodeDef",
    "OpDef",
    "ResourceHandleProto",
    "TensorProto",
    "TensorShapeProto",
    "VariantTensorDataProto",
    "VersionDef",
]
