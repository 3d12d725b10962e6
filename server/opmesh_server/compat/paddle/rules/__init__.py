"""How each of Paddle's ops is written with ours."""

from opmesh_server.compat.paddle.rules import arrays, control_flow, layers, maths, shapes, sources

RULES = {**arrays.RULES, **control_flow.RULES, **layers.RULES, **maths.RULES, **shapes.RULES, **sources.RULES}
