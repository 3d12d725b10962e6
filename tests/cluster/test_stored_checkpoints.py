"""Checkpoints that releases have written must resume for ever. Add a sample for each new format; never remake one."""

from pathlib import Path

import pytest

import opmesh
from opmesh import Dataset

SAMPLES = Path(__file__).parent / "samples"
TAKEN = 30


def every_kind_of_state():
    lengths = Dataset.text_lines("lines.txt").map(lambda line: opmesh.cast(opmesh.strings.length(line), opmesh.int64))
    numbers = Dataset.range(60).filter(lambda x: x % 3 != 0).flat_map(lambda x: Dataset.range(x, x + 2)).skip(2)
    mixed = numbers.shard(2, 1).interleave(lambda x: Dataset.range(x, x + 3), cycle_length=2).shuffle(8, seed=5)
    summed = mixed.scan(opmesh.constant(0, opmesh.int64), lambda total, x: (total + x, total + x))
    pairs = Dataset.zip((summed.take_while(lambda x: x < 9000), lengths.cache().repeat())).map(lambda a, b: a * 10 + b)
    return pairs.batch(3).unbatch().concatenate(Dataset.range(3)).ignore_errors().take(500).padded_batch(2)


@pytest.mark.parametrize("checkpoint", sorted(SAMPLES.glob("*.checkpoint")), ids=lambda path: path.stem)
def test_stored_checkpoint_resumes_from_its_graph_and_from_the_builder(checkpoint):
    with opmesh.local(workers=1, data_root=SAMPLES) as client:
        rest = [batch.tolist() for batch in client.iterate(every_kind_of_state())][TAKEN:]
        stored = client.iterate(checkpoint.with_suffix(".pb"), resume=checkpoint.read_bytes())
        assert [batch.tolist() for (batch,) in stored] == rest != []
        assert [
            batch.tolist() for batch in client.iterate(every_kind_of_state(), resume=checkpoint.read_bytes())
        ] == rest
