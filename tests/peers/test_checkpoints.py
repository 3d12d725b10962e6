"""Checkpoints that TensorFlow writes and we read, and the reverse."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.ops import assert_same
from tests.support.sessions import GraphSession

v1, raw = tf.compat.v1, tf.raw_ops
NUMBERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 half bfloat16 float32 float64 complex64 complex128"


def run_in(system, folder, wanted):
    """One system runs the operations or fetches the tensors."""
    fetches = [item.name for item in wanted if not isinstance(item, tf.Operation)]
    targets = [item.name for item in wanted if isinstance(item, tf.Operation)]
    if system == "opmesh":
        return GraphSession(v1.get_default_graph().as_graph_def(), root=folder).run(fetches, targets=targets)
    with v1.Session() as session:
        return session.run([fetches, targets])[0]


@pytest.fixture(params=[("opmesh", "tensorflow"), ("tensorflow", "opmesh")], ids="-to-".join)
def systems(request):
    with tf.Graph().as_default():
        yield request.param


def test_every_dtype_and_many_names(systems, tmp_path):
    rng = np.random.default_rng(0)
    values = [
        rng.integers(100, size=shape).astype(tf.as_dtype(name).as_numpy_dtype)
        for name in NUMBERS.split()
        for shape in [(), (0, 2), (3, 2), (5000,)]
    ]
    values += [np.array(text, object) for text in (b"", [[b"a\0", b"x" * 300]], [b"word"] * 3000)]
    values += [np.zeros(0, object), *map(np.int32, range(1200))]
    tensors = [tf.constant(value, tf.string if value.dtype == object else None) for value in values]
    names = [f"layer/{at}/{'long' * 70}" for at in range(len(values))]
    named = {"prefix": str(tmp_path / "new" / "model"), "tensor_names": names, "shape_and_slices": [""] * len(names)}
    run_in(systems[0], tmp_path, [raw.SaveV2(**named, tensors=tensors)])
    restored = raw.RestoreV2(**named, dtypes=[tensor.dtype for tensor in tensors])
    for actual, value in zip(run_in(systems[1], tmp_path, restored), values, strict=True):
        assert_same(np.asarray(actual, value.dtype), value)


@pytest.mark.parametrize("kind", [np.float32, "S"])
def test_merged_slices(systems, kind, tmp_path):
    whole = np.arange(20000).reshape(10000, 2).astype(kind)
    prefixes = [raw.ShardedFilename(basename=str(tmp_path / "temp" / "part"), shard=n, num_shards=3) for n in range(3)]
    parts = {"0,70:-": whole[:70], "70,9000:0,2": whole[70:9070], "9070,930:-": whole[9070:]}
    saves = [
        raw.SaveV2(prefix=prefix, tensor_names=["w"], shape_and_slices=[f"10000 2 {extents}"], tensors=[part])
        for prefix, (extents, part) in zip(prefixes, parts.items(), strict=True)
    ]
    merged = str(tmp_path / "model")
    with tf.control_dependencies(saves):
        run_in(systems[0], tmp_path, [raw.MergeV2Checkpoints(checkpoint_prefixes=prefixes, destination_prefix=merged)])
    assert not (tmp_path / "temp").exists()
    wanted = {"": whole, "10000 2 60,20:1,1": whole[60:80, 1:], "10000 2 70,9000:0,2": whole[70:9070]}
    if kind == "S" and systems[1] == "tensorflow":  # It restores strings only in the slices that were saved.
        wanted = dict([wanted.popitem()])
    names, dtypes = ["w"] * len(wanted), [tf.constant(whole).dtype] * len(wanted)
    restored = raw.RestoreV2(prefix=merged, tensor_names=names, shape_and_slices=list(wanted), dtypes=dtypes)
    for actual, value in zip(run_in(systems[1], tmp_path, restored), wanted.values(), strict=True):
        assert_same(actual, value)


def test_a_saver_that_runs_here_is_read_by_tensorflow(tmp_path):
    with tf.Graph().as_default() as graph:
        v1.Variable([1.0, 2.0], name="old", use_resource=False)
        v1.Variable("text", name="new", use_resource=True)
        saver, initializer = v1.train.Saver(sharded=True).saver_def, v1.global_variables_initializer()
    session = GraphSession(graph.as_graph_def(), root=tmp_path)
    session.run(targets=[initializer.name])
    session.run([saver.save_tensor_name], {saver.filename_tensor_name: "model"})
    reader = tf.train.load_checkpoint(str(tmp_path / "model"))
    assert (reader.get_tensor("old").tolist(), reader.get_tensor("new")) == ([1.0, 2.0], b"text")
