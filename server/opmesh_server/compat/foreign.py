"""Serves a service whose name lies outside our proto package, and which so has no generated code."""

from __future__ import annotations

from types import ModuleType

import grpc
from google.protobuf.message import Message


def service_handler(name: str, servicer: object, messages: ModuleType) -> grpc.GenericRpcHandler:
    """Each capitalised method `X` is unary. It takes `messages.XRequest`, and returns a message or its bytes."""
    handlers: dict[str, grpc.RpcMethodHandler[Message, Message | bytes]] = {
        method: grpc.unary_unary_rpc_method_handler(
            getattr(servicer, method), getattr(messages, f"{method}Request").FromString, _serialized
        )
        for method in dir(servicer)
        if method[0].isupper()
    }
    return grpc.method_handlers_generic_handler(name, handlers)


def _serialized(response: Message | bytes) -> bytes:
    return response if isinstance(response, bytes) else response.SerializeToString()
