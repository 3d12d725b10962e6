from opmesh_server.ops.core.definition import OpDef

OPS: tuple[OpDef, ...] = ()
