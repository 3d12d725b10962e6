"""Makes random expressions and pipelines with TensorFlow's own API.

Every value is used, since TensorFlow prunes more than a graph asks for and would drop its errors. Floats meet only
operations that round exactly, so results can be compared bit for bit, and a branch never hangs on a last digit.
"""

import operator
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

INTEGERS, FLOATS = (tf.int32, tf.int64), (tf.float32, tf.float64)
NUMBERS = (*INTEGERS, *FLOATS)
DTYPES = (*NUMBERS, tf.bool, tf.string)
WORDS = ["", "a", "7", "-12", "Ab c", " x,y ", "é 3", "b a  b"]


class Kind(NamedTuple):
    dtype: tf.DType
    rank: int

    @staticmethod
    def of(tensor):
        return Kind(tensor.dtype, tensor.shape.rank)

    @property
    def shape(self):
        return [None] * self.rank


def random_kind(rng, dtypes=DTYPES, ranks=(0, 0, 1, 1, 2)):
    return Kind(rng.choice(dtypes), rng.choice(ranks))


def random_array(rng, dtype, shape):
    if dtype == tf.string:
        items = [word.encode() for word in WORDS]
    elif dtype == tf.bool:
        items = [True, False]
    else:
        items = [*range(-3, 8), *([0.5, -2.25, 0.1] if dtype.is_floating else [dtype.max])]
    return np.array(rng.choices(items, k=int(np.prod(shape))), dtype.as_numpy_dtype).reshape(shape)


@dataclass(frozen=True)
class Expressions:
    """Makes a tensor of a given kind out of those in scope."""

    rng: random.Random
    scope: Sequence[tf.Tensor]
    depth: int
    scalars_only: bool = False  # Keeps to scalar numbers and bools, which a loop needs to become machine code.

    def __call__(self, dtype, rank=0):
        kind = Kind(dtype, rank)
        if self.scalars_only and (rank or dtype == tf.string):
            raise ValueError("the rule that asks for this does not suit")
        if self.depth <= 0 or self.rng.random() < 0.1:
            return self._leaf(kind)
        rule = self.rng.choice([*_any_dtype(self.rng, *kind), *_by_dtype(self.rng, *kind), *[_branch, _loop] * 2])
        try:
            result = rule(replace(self, depth=self.depth - 1), *kind)
        except (ValueError, tf.errors.InvalidArgumentError):  # TensorFlow saw the fault while it built the graph.
            return self._leaf(kind)
        result.set_shape(kind.shape)
        return result

    def seeing(self, *tensors):
        return replace(self, scope=[*tensors, *tensors, *self.scope])

    def small(self, below=4):
        return self(tf.int32) % below

    def _leaf(self, kind):
        fitting = [x for x in self.scope if Kind.of(x) == kind]
        fitting = fitting or [
            x for x in self.scope if x.shape.rank == kind.rank and {x.dtype, kind.dtype} <= {*INTEGERS}
        ]
        if fitting and self.rng.random() < 0.8:
            return tf.cast(self.rng.choice(fitting), kind.dtype)
        return tf.constant(random_array(self.rng, kind.dtype, [3] * kind.rank), kind.dtype)


def _branch(make, dtype, rank):
    if make.rng.random() < 0.3:
        return tf.switch_case(make.small() - 1, [lambda: make(dtype, rank)] * 2 + [lambda: make(dtype, rank)])
    return tf.cond(make(tf.bool), lambda: make(dtype, rank), lambda: make(dtype, rank))


def _loop(make, dtype, rank):
    count, start = make.small(), make(dtype, rank)
    _, result = tf.while_loop(
        lambda i, x: i < count,
        lambda i, x: (i + 1, make.seeing(i, x)(dtype, rank)),
        (0, start),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None] * rank)),
    )
    return result


def _any_dtype(rng, dtype, rank):
    yield lambda m, t, r: tf.where(m(tf.bool, rng.randint(0, r)), m(t, r), m(t, rng.randint(0, r)))
    if rank < 2:
        yield lambda m, t, r: m(t, r + 1)[m.small(3) - 1]
        yield lambda m, t, r: tf.gather(m(t, r + 1), m.small(3), axis=rng.randint(0, r))
    if rank:
        yield lambda m, t, r: tf.stack([m(t, r - 1), m(t, r - 1)], rng.randrange(r))
        yield lambda m, t, r: tf.concat([m(t, r), m(t, r)], rng.randrange(r))
        yield lambda m, t, r: m(t, r)[m.small() - 1 : m.small(6) - 1 : rng.choice([1, 1, 2, -1])]
        yield lambda m, t, r: tf.reverse(m(t, r), [rng.randrange(r)])
        yield lambda m, t, r: tf.fill([m.small() for _ in range(r)], m(t))
        yield lambda m, t, r: tf.tile(m(t, r), [m.small(3) for _ in range(r)])
        yield lambda m, t, r: tf.gather(m(t, 1), m(tf.int32, r) % 3)
    if rank == 1:
        yield lambda m, t, r: tf.reshape(m(t, rng.choice([0, 2])), [-1])
        yield lambda m, t, r: tf.boolean_mask(x := m(t, 1), tf.not_equal(x, m(t)))
        yield lambda m, t, r: tf.map_fn(lambda x: tf.where(tf.equal(x, m(t)), m.seeing(x)(t), x), m(t, 1))
    if rank == 2:
        yield lambda m, t, r: tf.transpose(m(t, 2))
        yield lambda m, t, r: tf.pad(m(t, 2), [[m.small(2), 0], [1, m.small(2)]], constant_values=m(t))


def _by_dtype(rng, dtype, rank):
    def binary(function, *dtypes):
        def rule(m, t, r):
            operand, ranks = rng.choice(dtypes or [t]), rng.sample([r, rng.randint(0, r)], 2)
            return function(m(operand, ranks[0]), m(operand, ranks[1]))

        return rule

    def unary(function, *dtypes):
        return lambda m, t, r: function(m(rng.choice(dtypes or [t]), r))

    def reducing(*functions):
        return [lambda m, t, r, f=f: f(m(t, r + 1), axis=rng.randint(-1, r)) for f in functions if rank < 2]

    if dtype in NUMBERS:
        yield from map(binary, (tf.add, tf.subtract, tf.multiply, operator.floordiv, operator.mod))
        yield from map(unary, (tf.negative, tf.abs, tf.square))
        yield unary(lambda x: tf.cast(x, dtype), tf.bool, *INTEGERS, *(FLOATS if dtype in FLOATS else ()))
    if dtype in FLOATS:
        yield from map(binary, (tf.divide, tf.math.divide_no_nan))
        yield from map(unary, (tf.floor, tf.round, tf.math.ceil))
    if dtype in INTEGERS:
        yield from map(binary, (tf.maximum, tf.minimum, tf.bitwise.bitwise_xor, tf.bitwise.right_shift))
        yield from reducing(tf.reduce_sum, tf.reduce_prod, tf.reduce_max, tf.reduce_min)
        yield unary(lambda x: tf.cast(tf.strings.length(x), dtype), tf.string)
        yield unary(lambda x: tf.cast(tf.strings.to_hash_bucket_fast(x, 9), dtype), tf.string)
        yield unary(lambda x: tf.strings.to_number(x, dtype), tf.string)
        yield from [
            [
                lambda m, t, r: tf.size(m(rng.choice(DTYPES), rng.randint(1, 2)), out_type=t),
                lambda m, t, r: tf.argmax(m(t, 1), output_type=t),
            ],
            [
                lambda m, t, r: tf.range(tf.cast(m.small(), t)),
                *map(unary, (tf.cumsum, tf.sort, lambda x: tf.unique(x).y)),
            ],
            [lambda m, t, r: m(t, 2) @ m(t, 2), lambda m, t, r: tf.one_hot(m(t, 1), 3, dtype=t)],
        ][rank]
    if dtype == tf.bool:
        yield from (binary(compare, *NUMBERS) for compare in (tf.less, tf.less_equal, tf.greater, tf.greater_equal))
        yield from (binary(compare, *DTYPES) for compare in (tf.equal, tf.not_equal))
        yield from (binary(tf.logical_and), binary(tf.logical_or), unary(tf.logical_not))
        yield from reducing(tf.reduce_any, tf.reduce_all)
        yield unary(lambda x: tf.strings.regex_full_match(x, r".*[a\d].*"), tf.string)
    if dtype == tf.string:
        yield from (binary(tf.add), unary(tf.strings.as_string, tf.bool, *INTEGERS))
        yield from map(unary, (tf.strings.upper, tf.strings.strip, lambda x: tf.strings.regex_replace(x, "a|c", "-")))
        yield from reducing(lambda x, axis: tf.strings.reduce_join(x, axis, separator=" "))
        yield lambda m, t, r: tf.strings.substr(m(t, r), m.small(2), m.small())
        if rank:
            split = lambda x: tf.strings.split(x, rng.choice([None, " ", ","]))  # noqa: E731
            yield lambda m, t, r: split(m(t)) if r == 1 else split(m(t, 1)).to_tensor()


def random_pipeline(rng, stages):
    """A finite dataset whose elements are tuples of tensors."""
    if rng.random() < 0.4:
        dataset = tf.data.Dataset.range(rng.randint(-5, 5), rng.randint(0, 60), rng.randint(1, 3)).map(lambda x: (x,))
    else:
        size, kinds = rng.randint(1, 40), [random_kind(rng) for _ in range(rng.randint(1, 3))]
        columns = [tf.constant(random_array(rng, dtype, [size] + [3] * rank), dtype) for dtype, rank in kinds]
        dataset = tf.data.Dataset.from_tensor_slices(tuple(columns))
    for _ in range(stages):
        dataset = rng.choice([*_stages(rng, dataset)])()
    return dataset


def _stages(rng, dataset):
    ranks = [spec.shape.rank for spec in dataset.element_spec]
    kinds, state = [random_kind(rng) for _ in range(rng.randint(1, 2))], random_kind(rng, ranks=[0])

    def count(most=5):
        return rng.randint(1, most)

    def mapped(*element):
        return tuple(Expressions(rng, element, 3)(*kind) for kind in kinds)

    def tested(*element):
        return Expressions(rng, element, 2)(tf.bool)

    def sliced(*element):
        return tf.data.Dataset.from_tensor_slices((Expressions(rng, element, 2)(state.dtype, 1),))

    def scanned(total, element):
        return Expressions(rng, [total, *element], 2)(*state), (total, *element)

    yield from [lambda: dataset.map(mapped)] * 5
    yield from [lambda: dataset.filter(tested)] * 2
    yield lambda: dataset.take_while(lambda *element: tested(*element) | tested(*element))
    yield lambda: dataset.flat_map(sliced)
    yield lambda: dataset.interleave(sliced, count(3), count(3))
    yield lambda: dataset.scan(tf.constant(random_array(rng, state.dtype, []), state.dtype), scanned)
    yield lambda: dataset.take(count(30))
    yield lambda: dataset.skip(count())
    yield lambda: dataset.repeat(count(3))
    yield lambda: dataset.shard(3, rng.randrange(3))
    yield lambda: dataset.shuffle(count(20), seed=count())
    yield lambda: dataset.concatenate(dataset.take(count())) if "Shuffle" not in _ops(dataset) else dataset
    yield lambda: dataset.enumerate().map(lambda index, element: (index, *element))
    yield lambda: tf.data.Dataset.zip(dataset, random_pipeline(rng, 1)).map(operator.add)
    yield dataset.ignore_errors
    if max(ranks) < 2:
        yield lambda: dataset.batch(count(), drop_remainder=rng.random() < 0.5)
        yield lambda: dataset.padded_batch(count())
        yield lambda: dataset.window(count(), count(3)).flat_map(lambda *parts: tf.data.Dataset.zip(parts).batch(5))
    if min(ranks) > 0:
        yield lambda: dataset.map(lambda first, *rest: (first,)).unbatch()


def _ops(dataset):
    return " ".join([type(dataset).__name__, *map(_ops, dataset._inputs())])
