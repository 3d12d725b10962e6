"""Ray's side of `rpc_workloads`, as `peer_process` describes."""

import json
import logging
import sys

import ray
import ray.data


@ray.remote
def double(x):
    return x * 2


def steps(count):
    return sum(ray.get(double.remote(n)) for n in range(count))


def pipeline(count):
    squares = ray.data.range(count).map_batches(lambda batch: {"id": batch["id"][batch["id"] % 3 == 0] ** 2})
    return sum(int(batch["id"].sum()) for batch in squares.iter_batches(batch_size=1024))


answers, sys.stdout = sys.stdout, sys.stderr
ray.init(include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
ray.data.DataContext.get_current().enable_progress_bars = False
logging.getLogger("ray.data").setLevel(logging.ERROR)
print("ready", file=answers, flush=True)
for line in sys.stdin:
    job, count = json.loads(line)
    print(json.dumps([{"steps": steps, "pipeline": pipeline}[job](count)]), file=answers, flush=True)
