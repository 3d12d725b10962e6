"""Shuffled, padded batches of Examples from a TFRecord file, with a pause and a resume halfway.

python examples/tfrecord_batches.py
"""

import itertools
from pathlib import Path

import opmesh

SAMPLE = Path(__file__).parent / "samples" / "reviews.tfrecord"
FEATURES = {"id": opmesh.int64, "stars": opmesh.float32, "tokens": [opmesh.int64]}  # A list: any number of them.

batches = (
    opmesh.Dataset.tfrecords(SAMPLE)
    .map(lambda record: opmesh.parse_example(record, FEATURES))
    .filter(lambda review: opmesh.size(review["tokens"]) > 0)
    .shuffle(16, seed=1)
    .padded_batch(4)
)


def show(batch: dict) -> None:
    print(f"ids {batch['id'].tolist()}, tokens {batch['tokens'].shape}, {batch['stars'].mean():.2f} stars")


with opmesh.local(workers=2) as client:
    with client.iterate(batches) as stream:
        for batch in itertools.islice(stream, 2):
            show(batch)
        position = stream.checkpoint()  # Bytes to keep beside a model's weights.
    print("Resuming.")
    for batch in client.iterate(batches, resume=position):
        show(batch)
