"""Pipelines that suit blocks badly. Each must still keep up with tf.data."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

import opmesh
from benchmarks.harness import Workload
from benchmarks.pipeline_workloads import AUTOTUNE, BATCH, Dataset, compared

_MEBIBYTE_OF_FLOATS = 1 << 18


def _mapped(count: int, function: Callable[..., Any]) -> Any:
    return Dataset.range(count).map(function, num_parallel_calls=AUTOTUNE)


def op_without_a_rule(count: int) -> Any:
    return _mapped(count, lambda x: tf.dynamic_stitch([[1], [0]], [[x], [x + 1]])).batch(BATCH)


def element_by_element(count: int) -> Any:
    return _mapped(count, lambda x: {"x": x, "square": x * x})


def large_elements(count: int) -> Any:
    return _mapped(count, lambda x: tf.fill([_MEBIBYTE_OF_FLOATS], tf.cast(x, tf.float32)) * 2)


def five_of_an_endless_source(count: int) -> Any:
    return Dataset.range(1000).repeat().filter(lambda x: x % 7 == 0).map(lambda x: x * x).take(5)


def five_of_a_slow_source(count: int) -> Any:
    def slow(x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.sin(tf.range(1_000_000, dtype=tf.float64) + tf.cast(x, tf.float64)))

    return _mapped(1 << 40, slow).take(5)


def small_inner_datasets(count: int) -> Any:
    return Dataset.range(count).flat_map(lambda x: Dataset.from_tensor_slices([x, x + 1, x + 2])).batch(BATCH)


def sliding_windows(count: int) -> Any:
    windows = Dataset.range(count).window(8, shift=1, drop_remainder=True)
    return windows.flat_map(lambda window: window.batch(8)).batch(BATCH)


def tiny_epochs(count: int) -> Any:
    return _mapped(4, lambda x: x + 1).repeat(count).batch(BATCH)


def frequent_errors(count: int) -> Any:
    texts = _mapped(count, lambda x: tf.where(x % 5 == 0, "none", tf.strings.as_string(x)))
    return texts.map(tf.strings.to_number, num_parallel_calls=AUTOTUNE).ignore_errors().batch(BATCH)


def running_total(count: int) -> Any:
    return Dataset.range(count).scan(tf.constant(0, tf.int64), lambda total, x: (total + x, total)).batch(BATCH)


def tensor_lists(count: int) -> Any:
    return _mapped(count, lambda x: tf.map_fn(lambda y: y * x, tf.range(4, dtype=tf.int64))).batch(BATCH)


def sparse_tensors(count: int) -> Any:
    def one_hot(x: tf.Tensor) -> tf.Tensor:
        return tf.sparse.to_dense(tf.SparseTensor([[x % 8]], [x], [8]))

    return _mapped(count, one_hot).batch(BATCH)


def ragged_tensors(count: int) -> Any:
    def padded(x: tf.Tensor) -> tf.Tensor:
        return tf.RaggedTensor.from_row_lengths([x, x + 1, x + 2], [1, 2], validate=False).to_tensor()

    return _mapped(count, padded).batch(BATCH)


_ROWS = (
    ("An op with no vectorising rule", "element", op_without_a_rule, 20_000),
    ("Element by element, with no batch", "element", element_by_element, 10_000),
    ("Elements of 1 MiB", "element", large_elements, 200),
    ("take(5) of an endless source", "stream", five_of_an_endless_source, 1),
    ("take(5) of a slow source", "stream", five_of_a_slow_source, 1),
    ("flat_map to three elements each", "input", small_inner_datasets, 10_000),
    ("window, then flat_map of batch", "window", sliding_windows, 10_000),
    ("repeat of four elements", "epoch", tiny_epochs, 3000),
    ("ignore_errors, with one element in five bad", "input", frequent_errors, 20_000),
    ("scan", "element", running_total, 50_000),
    ("map_fn, which uses tensor lists, in a map", "element", tensor_lists, 10_000),
    ("A sparse tensor in a map", "element", sparse_tensors, 20_000),
    ("A ragged tensor in a map", "element", ragged_tensors, 20_000),
)


def cliffs(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    return (compared(name, unit, 1, client, make, count) for name, unit, make, count in _ROWS)


WORKLOADS = (cliffs,)
