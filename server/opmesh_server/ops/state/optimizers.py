"""The update steps of TensorFlow's optimisers, on a whole variable or on some of its rows.

A rule takes the op's inputs by name, with values in place of the handles, and returns the variables' new values.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from grpc import StatusCode

from opmesh_server.ops.arrays.common import checked_indices
from opmesh_server.ops.core.definition import OpDef, Operator
from opmesh_server.ops.core.signature import FLOATS, INDICES
from opmesh_server.ops.maths.checks import require_min_rank, require_same_shape, with_rank
from opmesh_server.ops.state.handles import resource_op
from opmesh_server.ops.state.variables import require_variable
from opmesh_server.values.tensors import Array, Indices, Tensor, Value
from opmesh_server.values.variables import Variable

Rule: TypeAlias = Callable[..., Sequence[Tensor]]

# A step reads several variables and then writes them, so two at once would lose one of the updates.
_ONE_STEP_AT_A_TIME = threading.Lock()


def _momentum(var: Array, accum: Array, lr: Array, grad: Array, momentum: Array, use_nesterov: bool) -> list[Array]:
    accum = accum * momentum + grad
    return [var - lr * (grad + accum * momentum if use_nesterov else accum), accum]


def _adagrad(var: Array, accum: Array, lr: Array, grad: Array, update_slots: bool, epsilon: Tensor = 0) -> list[Array]:
    accum = accum + grad * grad if update_slots else accum
    return [var - lr * grad / (np.sqrt(accum) + epsilon), accum]


def _adadelta(
    var: Array, accum: Array, accum_update: Array, lr: Array, rho: Array, epsilon: Array, grad: Array
) -> list[Array]:
    accum = accum * rho + grad * grad * (1 - rho)
    update = np.sqrt(accum_update + epsilon) / np.sqrt(accum + epsilon) * grad
    return [var - lr * update, accum, accum_update * rho + update * update * (1 - rho)]


def _rms_prop(
    var: Array,
    ms: Array,
    mom: Array,
    lr: Array,
    rho: Array,
    momentum: Array,
    epsilon: Array,
    grad: Array,
    mg: Any = None,
) -> list[Array]:
    ms = ms + (grad * grad - ms) * (1 - rho)
    means = [] if mg is None else [mg + (grad - mg) * (1 - rho)]
    variance = ms - means[0] * means[0] if means else ms
    mom = mom * momentum + lr * grad / np.sqrt(variance + epsilon)
    return [var - mom, *means, ms, mom]


def _adam(
    var: Array,
    m: Array,
    v: Array,
    beta1_power: Array,
    beta2_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
    use_nesterov: bool,
) -> list[Array]:
    m, v = m + (grad - m) * (1 - beta1), v + (grad * grad - v) * (1 - beta2)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    return [var - direction * (lr * np.sqrt(1 - beta2_power) / (1 - beta1_power)) / (np.sqrt(v) + epsilon), m, v]


def _ftrl(
    var: Array,
    accum: Array,
    linear: Array,
    grad: Array,
    lr: Array,
    l1: Array,
    l2: Array,
    lr_power: Array,
    multiply_linear_by_lr: bool,
    l2_shrinkage: Tensor = 0,
) -> list[Array]:
    scale, grown = lr if multiply_linear_by_lr else 1, accum + grad * grad
    rate = grown**-lr_power / lr
    linear = linear + scale * (grad + 2 * l2_shrinkage * var - (rate - accum**-lr_power / lr) * var)
    pull = (scale * l1 * np.sign(linear) - linear) / (scale * (rate + 2 * l2))
    return [np.where(abs(linear) > scale * l1, pull, 0), grown, linear]


def _apply(rule: Rule, op: Operator, *inputs: Value) -> None:
    ports, dtype = op.definition.signature.inputs, op.attrs["T"]
    given = {port.name: value for port, value in zip(ports, inputs, strict=True)}
    names = [port.name for port in ports if port.type == "resource"]
    variables = [require_variable(given.pop(name), dtype, StatusCode.INTERNAL) for name in names]
    grad, indices = given.pop("grad"), given.pop("indices", None)
    for name, value in given.items():
        with_rank(value.shape, 0, name)
    given |= {name: flag for name, flag in op.attrs.items() if isinstance(flag, bool)}

    def step(values: Sequence[Tensor], gradient: Tensor) -> list[Tensor]:
        require_same_shape(values[0].shape, gradient.shape, "its variable and its gradient")
        results = rule(grad=gradient, **given, **dict(zip(names, values, strict=True)))
        return [result.astype(dtype.numpy, copy=False) for result in results]

    with _ONE_STEP_AT_A_TIME:
        shape, *others = (variable.inspect(np.shape) for variable in variables)
        for other in others:
            require_same_shape(shape, other, "its variable and one of its accumulators")
        if indices is None:
            for variable, new in zip(variables, step([each.read() for each in variables], grad), strict=True):
                variable.update(partial(_replace, new))
            return
        require_min_rank(shape, 1, "var")
        require_same_shape(grad.shape[:1], with_rank(indices.shape, 1, "indices"), "its gradients and their indices")
        _step_rows(step, variables, checked_indices(indices, shape[0]), grad)


def _step_rows(step: Rule, variables: Sequence[Variable], rows: Indices, grad: Array) -> None:
    for chosen in _rounds(rows):
        values = [variable.inspect(partial(np.take, indices=rows[chosen], axis=0)) for variable in variables]
        for variable, new in zip(variables, step(values, grad[chosen]), strict=True):
            variable.update_in_place(partial(_replace_rows, rows[chosen], new))


def _rounds(rows: Indices) -> Iterator[Indices]:
    """Positions of distinct rows. A row that is named several times takes one step after another."""
    pending = np.arange(rows.size)
    while pending.size:
        _, firsts = np.unique(rows[pending], return_index=True)
        yield pending[firsts]
        pending = np.delete(pending, firsts)


def _replace(new: Tensor, old: Tensor) -> Tensor:
    return new


def _replace_rows(rows: Indices, new: Array, value: Array) -> Array:
    value[rows] = new
    return value


def _optimizer_ops(name: str, rule: Rule, variables: str, settings: str, **flags: bool) -> Iterator[OpDef]:
    inputs = ", ".join([*(f"{each}: resource" for each in variables.split()), *(f"{x}: T" for x in settings.split())])
    yield resource_op(f"ResourceApply{name}", inputs, "", partial(_apply, rule), T=FLOATS, **flags)  # type: ignore[arg-type]
    if rule is not _adam:  # Its moments decay in every row, so it has no sparse form.
        inputs = inputs.replace("grad: T", "grad: T, indices: Tindices")
        attrs: dict[str, Any] = {"T": FLOATS, "Tindices": INDICES, **flags}
        yield resource_op(f"ResourceSparseApply{name}", inputs, "", partial(_apply, rule), **attrs)


_RMS_SETTINGS = "lr rho momentum epsilon grad"

OPS = (
    *_optimizer_ops("Momentum", _momentum, "var accum", "lr grad momentum", use_nesterov=False),
    *_optimizer_ops("Adagrad", _adagrad, "var accum", "lr grad", update_slots=True),
    *_optimizer_ops("AdagradV2", _adagrad, "var accum", "lr epsilon grad", update_slots=True),
    *_optimizer_ops("Adadelta", _adadelta, "var accum accum_update", "lr rho epsilon grad"),
    *_optimizer_ops("RMSProp", _rms_prop, "var ms mom", _RMS_SETTINGS),
    *_optimizer_ops("CenteredRMSProp", _rms_prop, "var mg ms mom", _RMS_SETTINGS),
    *_optimizer_ops(
        "Adam", _adam, "var m v", "beta1_power beta2_power lr beta1 beta2 epsilon grad", use_nesterov=False
    ),
    *_optimizer_ops("Ftrl", _ftrl, "var accum linear", "grad lr l1 l2 lr_power", multiply_linear_by_lr=False),
    *_optimizer_ops(
        "FtrlV2", _ftrl, "var accum linear", "grad lr l1 l2 l2_shrinkage lr_power", multiply_linear_by_lr=False
    ),
)
