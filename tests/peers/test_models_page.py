"""The samples of the page on models, on files that TensorFlow wrote."""

import tensorflow as tf

from tests.support.docs import run_samples, samples
from tests.support.paddle import DTYPES, Program

v1 = tf.compat.v1


def write_saved_model(folder):
    module = tf.Module()
    module.scale = tf.Variable(3.0)
    serve = tf.function(lambda x: {"y": module.scale * x}, input_signature=[tf.TensorSpec([None, 1], name="x")])
    words = [tf.TensorSpec([None], tf.string, name="text")]
    classify = tf.function(lambda text: {"classes": tf.strings.length(text) % 2}, input_signature=words)
    tf.saved_model.save(module, folder, {"serving_default": serve, "classify": classify})


def write_checkpoint(prefix):
    with tf.Graph().as_default(), v1.Session() as session:
        session.run(v1.Variable(7, name="seven").initializer)
        v1.train.Saver().save(session, prefix)


def write_tagger(folder):
    folder.mkdir()
    tagger = Program()
    tagger.feed("words", "int64", [-1, 1], lod_level=1)
    tagger.op("cast", "floats", X="words", in_dtype=DTYPES["int64"], out_dtype=DTYPES["float32"])
    tagger.op("sequence_pool", "tags", X="floats", pooltype="MAX")
    tagger.save(folder, "tags")


def test_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_saved_model("exported/1")
    write_checkpoint("./model.ckpt")
    write_tagger(tmp_path / "tagger")
    made = run_samples(samples("docs/models.md"))
    assert (made["y"].tolist(), made["classes"].tolist()) == ([[3], [6]], [1])
    assert tf.train.load_variable("./model-2.ckpt", "seven") == 7
    assert made["outputs"]["tags"].tolist() == [[8], [9]]
