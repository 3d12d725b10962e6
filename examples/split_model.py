"""Fits a line by gradient descent. The weights live on the job `ps`, and the loop runs on the job `worker`.

python examples/split_model.py
"""

import numpy as np

import opmesh

with opmesh.device("/job:ps"):
    weights = opmesh.Variable(np.zeros((2, 1), np.float32), name="weights")

with opmesh.device("/job:worker"):
    x = opmesh.placeholder(opmesh.float32, [None, 2], name="x")
    y = opmesh.placeholder(opmesh.float32, [None, 1], name="y")

    def descend(step: opmesh.Tensor, w: opmesh.Tensor) -> tuple[opmesh.Tensor, opmesh.Tensor]:
        gradient = 2 * opmesh.reduce_mean(x * (x @ w - y), axis=0)
        return step + 1, w - 0.1 * gradient[:, None]

    _, fitted = opmesh.while_loop(lambda step, w: step < 20, descend, (0, weights.read()))
    loss = opmesh.reduce_mean((x @ fitted - y) ** 2)

with opmesh.device("/job:ps"):
    graph = opmesh.Graph(loss=loss, trained=weights.assign(fitted))

points = np.linspace(-1, 1, 50, dtype=np.float32)[:, None]
feeds = {"x:0": np.hstack([points, np.ones_like(points)]), "y:0": 3 * points - 2}

with opmesh.local(workers={"ps": 1, "worker": 1}) as client, client.session(graph, strict=True) as session:
    session.run(targets=["init"])
    for epoch in range(1, 6):
        error, trained = session.run(["loss:0", "trained:0"], feeds)
        print(f"epoch {epoch}: loss {error:.5f}")
    print("y = {:.2f} x {:+.2f}".format(*trained.ravel()))
