"""Seeded cases for the ops that slide a window, in NHWC, and their NCHW twins."""

import numpy as np

_TO_NCHW = (0, 3, 1, 2)


def window_case(op_type, seed, dtype=np.float32):
    """Inputs and attributes. The values are small integers, whose sums every dtype holds exactly."""
    rng = np.random.default_rng(seed)

    def draw(low, high, count):
        return rng.integers(low, high + 1, count).tolist()

    taps, (groups, depth, width) = draw(1, 3, 2), draw(1, 3, 3)
    inputs = [rng.integers(-2, 3, (*draw(1, 3, 1), *draw(5, 9, 2), groups * depth)).astype(dtype)]
    paddings = ["SAME", "VALID"] if op_type == "AvgPool" else ["SAME", "VALID", "EXPLICIT"]
    attrs = {"strides": [1, *draw(1, 3, 2), 1], "padding": paddings[seed % len(paddings)]}
    if op_type == "Conv2D":
        inputs.append(rng.integers(-2, 3, (*taps, depth, groups * width)).astype(dtype))
        attrs["dilations"] = [1, *draw(1, 2, 2), 1]
    elif op_type == "DepthwiseConv2dNative":
        inputs.append(rng.integers(-2, 3, (*taps, groups * depth, width)).astype(dtype))
        attrs["strides"][2] = attrs["strides"][1]  # TensorFlow's kernel takes only equal ones.
    else:
        attrs["ksize"] = [1, *taps, 1]
    if attrs["padding"] == "EXPLICIT":
        most = [5, 5] if op_type == "Conv2D" else [size - 1 for size in taps]
        attrs["explicit_paddings"] = [0, 0, *draw(0, most[0], 2), *draw(0, most[1], 2), 0, 0]
    return inputs, attrs


def to_nchw(images):
    return np.ascontiguousarray(images.transpose(_TO_NCHW))


def nchw_case(inputs, attrs):
    moved = {
        name: np.reshape(value, (4, -1))[list(_TO_NCHW)].ravel().tolist() if isinstance(value, list) else value
        for name, value in attrs.items()
    }
    return [to_nchw(inputs[0]), *inputs[1:]], {**moved, "data_format": "NCHW"}
