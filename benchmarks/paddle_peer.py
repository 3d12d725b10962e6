"""Paddle's side of `paddle_workloads`, run by the Python that has Paddle: `paddle_peer.py MODEL FOLDER`.

It exports the model into the folder. Then it runs it once for each line of its input, on the folder's feeds.npz, and
answers with a line of JSON.
"""

import json
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import static

BATCH, INPUT_WIDTH, STATE_WIDTH = 4, 8, 16


def counting_loop():
    steps = static.data("steps", [1], "int64")
    start = [paddle.zeros([1], "int64"), paddle.zeros([1], "int64")]
    _, total = static.nn.while_loop(lambda i, total: i < steps, lambda i, total: (i + 1, total + i), start)
    return [steps], [total]


def recurrent_cell():
    steps, x = static.data("steps", [1], "int64"), static.data("x", [-1, BATCH, INPUT_WIDTH], "float32")
    shapes = [INPUT_WIDTH, STATE_WIDTH], [STATE_WIDTH, STATE_WIDTH], [STATE_WIDTH]
    small = paddle.nn.initializer.Normal(std=0.1)
    from_input, from_state, bias = (static.create_parameter(s, "float32", default_initializer=small) for s in shapes)

    def step(i, state):
        return i + 1, paddle.tanh(x[i[0]] @ from_input + state @ from_state + bias)

    start = [paddle.zeros([1], "int64"), paddle.zeros([BATCH, STATE_WIDTH])]
    _, state = static.nn.while_loop(lambda i, state: i < steps, step, start)
    return [steps, x], [state]


def main(model: str, folder: Path) -> None:
    paddle.enable_static()
    paddle.seed(0)
    inputs, outputs = {"counting_loop": counting_loop, "recurrent_cell": recurrent_cell}[model]()
    executor = static.Executor(paddle.CPUPlace())
    executor.run(static.default_startup_program())
    static.save_inference_model(str(folder / "model"), inputs, outputs, executor)
    program, _, fetches = static.load_inference_model(str(folder / "model"), executor)
    feeds = dict(np.load(folder / "feeds.npz"))
    print("ready", flush=True)
    for _ in sys.stdin:
        answers = executor.run(program, feeds, fetches, use_program_cache=True)
        print(json.dumps([(answer.tolist(), answer.dtype.name) for answer in answers]), flush=True)


main(sys.argv[1], Path(sys.argv[2]))
