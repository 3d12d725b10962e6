"""Exports small models into a folder, each with Paddle's answers. Run by the Python that has Paddle."""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import nn, static
from paddle.nn import functional

random = np.random.default_rng(0)
X, M, V = (random.normal(size=shape).astype("float32") for shape in ((2, 3, 4), (4, 4), (4,)))
IMAGES = random.normal(size=(2, 4, 7, 8)).astype("float32")
N, K = np.array([7, -7, 5, -6]), np.array([2])


def add_at(x, y, axis):
    out = x.block.create_var(dtype=x.dtype)
    x.block.append_op(type="elementwise_add", inputs={"X": x, "Y": y}, outputs={"Out": out}, attrs={"axis": axis})
    return out


def joined_array(x, k):
    array = paddle.tensor.create_array("float32")
    for index in range(2):
        paddle.tensor.array_write(x[:, : index + 1], paddle.full([1], index, "int64"), array)
    return paddle.tensor.manipulation.tensor_array_to_tensor(array, axis=1)[0]


def pools(x):
    options = [{"padding": 1}, {"padding": 1, "ceil_mode": True}, {"padding": [1, 0, 0, 1]}, {"padding": "SAME"}, {}]
    return [
        *(pool(x, 3, 2, **option) for pool in (functional.max_pool2d, functional.avg_pool2d) for option in options),
        *(functional.avg_pool2d(x, 3, 2, exclusive=False, **option) for option in options[:3]),
        functional.max_pool2d(x, 2, data_format="NHWC"),
        *(functional.adaptive_avg_pool2d(x, size) for size in (1, (3, 4))),
    ]


def layers(x):
    norm = nn.BatchNorm2D(4, weight_attr=nn.initializer.Normal(), bias_attr=nn.initializer.Normal())
    norm.eval()
    return [
        nn.Conv2D(4, 6, 3, stride=2, padding=[1, 2], groups=2)(x),
        nn.Conv2D(4, 4, 3, dilation=2, padding=[1, 0, 2, 1], groups=4)(x),
        nn.Conv2D(8, 2, 2, stride=2, padding="SAME", dilation=2, data_format="NHWC")(x),
        norm(x),
        nn.LayerNorm([7, 8], weight_attr=nn.initializer.Normal())(x),
        functional.dropout(x, 0.25, training=False, mode="downscale_in_infer"),
        static.nn.fc(x, 3, num_flatten_dims=2),
    ]


ACTIVATIONS = "relu relu6 gelu silu swish hardswish hardsigmoid leaky_relu softsign log_softmax sigmoid tanh"
CASES = {
    "activations": (lambda x: [getattr(functional, name)(x * 4) for name in ACTIVATIONS.split()], X),
    "maths": (lambda x: [x.exp(), x.abs().sqrt(), x**2, x.clip(-1, 0.5), functional.gelu(x, True), x.floor()], X),
    "integers": (lambda n, k: [n // k, n % k, n // -k, n % -k, n <= k, n >= k, paddle.logical_or(n > k, n < 0)], N, K),
    "scale": (lambda x, n: [paddle.scale(x, x.max(), 2, False), paddle.scale(n, 2.5, 1.5)], X, N),
    "axis": (lambda x: [add_at(x, x[0, :, 0], 1), add_at(x[:, 0, 0], x, 0)], X),
    "fills": (
        lambda x, k: [
            paddle.full([k.astype("int32"), 3], x.max()),
            paddle.full(paddle.shape(x), 1.5),
            paddle.full_like(x, 3, "int32"),
            paddle.assign(np.array([[1, 2], [3, 4]], "int32")),
            paddle.arange(k * 3),
            paddle.numel(x),
        ],
        X,
        K,
    ),
    "reshapes": (
        lambda x, k: [
            x.reshape([0, -1]),
            x.reshape([k.astype("int32"), -1, 2]),
            paddle.reshape(x, paddle.shape(x.transpose([2, 0, 1]))),
            x.flatten(1),
            x.unsqueeze([0, -1, 2]),
            x.unsqueeze(k),
            x[:1, :1].squeeze(),
            x[:, :1].squeeze([1, 2]),
            x.tile([2, 1, 1, 2]),
            x[:, :1].expand([2, -1, 3, -1]),
        ],
        X,
        K,
    ),
    "slices": (lambda x, k: [x[-1], x[:, k[0]], x[:, -k[0], 1:], x[..., : k[0]], x[1, 2, 3], x[:, -9:9]], X, K),
    "joins": (
        lambda x, k: [
            paddle.concat([x, x], k.astype("int32")),
            paddle.stack([x, x], -1),
            *x.split(2, -1),
            *x.split([k.astype("int32"), -1], 1),
            *x.unstack(1),
            x.gather(k, 1),
            x.gather(k[0], k),
            joined_array(x, k),
        ],
        X,
        K,
    ),
    "products": (
        lambda x, m, v: [x @ m, x @ v, v @ m, v @ v, x.matmul(x, False, True), x.matmul(x, True), m.matmul(v, True)],
        X,
        M,
        V,
    ),
    "reductions": (
        lambda x, k: [
            x.mean([0, -1], keepdim=True),
            x.sum(),
            x.sum(k),
            (x > 0).sum(1),
            x.astype("int32").sum(1),
            (x > 0).any(0),
            x.min(1),
            x.argmax(),
            x.argmax(keepdim=True),
            x.argmin(1, True, "int32"),
            functional.softmax(x, 1),
            *x.topk(2, 1, largest=False),
            paddle.where(x > 0, x, -x),
        ],
        X,
        K,
    ),
    "pools": (pools, IMAGES),
    "layers": (layers, IMAGES),
}


def export(folder, function, *arrays):
    with static.program_guard(main := static.Program(), startup := static.Program()):
        feeds = {f"in{at}": array for at, array in enumerate(arrays)}
        inputs = [
            static.data(name, [-1, *array.shape[1:]] if array.ndim > 2 else array.shape, array.dtype)
            for name, array in feeds.items()
        ]
        outputs = function(*inputs)
    executor = static.Executor(paddle.CPUPlace())
    executor.run(startup)
    static.save_inference_model(str(folder / "model"), inputs, outputs, executor, program=main)
    program, _, fetches = static.load_inference_model(str(folder / "model"), executor)
    np.savez(folder / "feeds.npz", **feeds)
    np.savez(folder / "answers.npz", *executor.run(program, feeds, fetches))


paddle.enable_static()
for name, case in CASES.items():
    export(Path(sys.argv[1], name), *case)
