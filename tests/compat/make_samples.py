"""Writes samples/ with TensorFlow: `python tests/compat/make_samples.py`."""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import tensorflow as tf

v1 = tf.compat.v1


def write_version_1(folder, vocabulary, as_text):
    """Looks words up in an asset, and their weights in a partitioned reference variable."""
    with tf.Graph().as_default(), v1.Session() as session:
        path = tf.constant(str(vocabulary))
        table = v1.lookup.StaticHashTable(tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1), 3)
        first = v1.Variable(0.5, use_resource=False, name="first")
        partitioner = v1.fixed_size_partitioner(2)
        weights = v1.get_variable("weights", [4], partitioner=partitioner, use_resource=False)
        words = v1.placeholder(tf.string, [None])
        ids = table.lookup(words)
        outputs = {"output_10": ids, "output_2": first + tf.gather(weights.as_tensor(), ids)}
        session.run([first.initializer, *map(v1.assign, weights, [[1.0, 2.0], [3.0, 4.0]])])
        builder = v1.saved_model.Builder(str(folder))
        signatures = {"serving_default": v1.saved_model.predict_signature_def({"words": words}, outputs)}
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, assets, main_op=v1.tables_initializer())
        builder.save(as_text)


def write_version_2(folder, vocabulary):
    module = tf.Module()
    module.asset = tf.saved_model.Asset(str(vocabulary))
    initializer = tf.lookup.TextFileInitializer(module.asset, tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(initializer, 3)
    module.weights, module.calls = tf.Variable([1.5, 2.5, 3.5, 4.5]), tf.Variable(7)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def weigh(words):
        ids = module.table.lookup(words)
        return {"output_10": ids, "output_2": tf.gather(module.weights, ids)}

    @tf.function(input_signature=[])
    def about():
        return {"calls": module.calls.assign_add(1), "vocabulary": tf.io.read_file(module.asset)}

    tf.saved_model.save(module, str(folder), {"about": about, "serving_default": weigh})
    (folder / "fingerprint.pb").unlink()


def write_samples(folder):
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        vocabulary = Path("words.txt")
        vocabulary.write_text("ash\nbeech\ncedar\n")
        write_version_1(folder / "version_1", vocabulary, as_text=False)
        write_version_1(folder / "version_1_text", vocabulary, as_text=True)
        write_version_2(folder / "version_2", vocabulary)


if __name__ == "__main__":
    samples = Path(__file__).resolve().with_name("samples")
    shutil.rmtree(samples, ignore_errors=True)
    write_samples(samples)
