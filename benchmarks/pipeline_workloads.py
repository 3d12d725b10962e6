"""Pipelines written once with tf.data. It runs them in this process, and opmesh runs them on its cluster."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import tensorflow as tf

import opmesh
from benchmarks import pipeline_data as data
from benchmarks.harness import Job, Peer, Workload

AUTOTUNE = tf.data.AUTOTUNE
Dataset = tf.data.Dataset
BATCH = 1024


def squares_of_thirds(numbers: Any) -> Any:
    thirds = numbers.filter(lambda x: x % 3 == 0)  # AutoGraph cannot tell two lambdas on one line apart.
    return thirds.map(lambda x: x * x).batch(BATCH)


def summaries_of_faults(lines: Any) -> Any:
    def summary(line: tf.Tensor) -> tf.Tensor:
        return tf.strings.reduce_join(tf.strings.split(tf.strings.lower(line))[2:8], separator="_")

    faults = lines.filter(lambda line: tf.strings.regex_full_match(line, ".*(WARN|ERROR).*"))
    return faults.map(summary, num_parallel_calls=AUTOTUNE).batch(BATCH)


def numeric_pipeline(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    def squares(count: int) -> Any:
        return squares_of_thirds(Dataset.range(count))

    def by_hand() -> list[Any]:
        parts = (np.arange(start, min(start + 96 * BATCH, count)) for start in range(0, count, 96 * BATCH))
        return [batch for x in parts for batch in _batches(np.square(x[x % 3 == 0]))]

    count = 10_000_000
    yield compared("Numeric filter, map and batch", "input", 500, client, squares, count, 100_000, by_hand)


def looping_predicates(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    def has_even_digit_sum(x: tf.Tensor) -> tf.Tensor:
        _, total = tf.while_loop(lambda n, total: n > 0, lambda n, total: (n // 10, total + n % 10), (x, 0 * x))
        return total % 2 == 0

    def is_wanted(x: tf.Tensor) -> tf.Tensor:
        return tf.cond(x % 2 == 0, lambda: x // 2 % 3 == 0, lambda: (3 * x + 1) % 5 == 0)

    def loop_by_hand(x: Any) -> Any:
        total = np.zeros_like(x)
        while x.any():
            x, digit = np.divmod(x, 10)
            total += digit
        return total & 1 == 0

    def branch_by_hand(x: Any) -> Any:
        return np.where(x & 1 == 0, x // 2 % 3 == 0, (3 * x + 1) % 5 == 0)

    def row(name: str, predicate: Any, mask: Callable[[Any], Any], count: int, peer_count: int) -> Workload:
        def by_hand() -> list[Any]:
            return _batches(np.concatenate([x[mask(x)] for x in np.array_split(np.arange(count), 64)]))

        def kept(count: int) -> Any:
            return Dataset.range(count).filter(predicate).batch(BATCH)

        return compared(name, "input", 50, client, kept, count, peer_count, by_hand)

    yield row("Filter whose predicate holds a While", has_even_digit_sum, loop_by_hand, 1_000_000, 20_000)
    yield row("Filter whose predicate holds a branch", is_wanted, branch_by_hand, 4_000_000, 50_000)


def text_pipeline(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    count, lines = 1_000_000, data.log_lines()

    def summaries(count: int) -> Any:
        return summaries_of_faults(tf.data.TextLineDataset(data.write(folder / f"{count}.log", lines, count)))

    def by_hand() -> list[Any]:
        text = _read_csv(folder / f"{count}.log", {"line": pa.string()})["line"]
        words = pc.ascii_split_whitespace(pc.ascii_lower(text.filter(pc.match_substring_regex(text, "WARN|ERROR"))))
        return _batches(pc.binary_join(pc.list_slice(words, 2, 8), "_").cast(pa.binary()).to_numpy())

    name = "Log lines: filter, lower, split, reduce_join"
    yield compared(name, "line", 20, client, summaries, count, 60_000, by_hand)


def record_pipeline(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    count, peer_count, trips = 300_000, 40_000, data.taxi_trips()
    features = {name: tf.io.FixedLenFeature([], data.dtype_of(column)) for name, column in trips.items()}
    records = tf.data.TFRecordDataset(data.write_examples(folder / "trips.tfrecord", trips, count))

    def one_by_one(records: Any) -> Any:
        parsed = records.map(lambda record: tf.io.parse_single_example(record, features), num_parallel_calls=AUTOTUNE)
        return parsed.filter(lambda trip: trip["fare"] > 5).batch(BATCH)

    def parse_and_mask(batch: tf.Tensor) -> dict[str, tf.Tensor]:
        parsed = tf.io.parse_example(batch, features)
        kept = tf.where(parsed["fare"] > 5)[:, 0]
        return {name: tf.gather(column, kept) for name, column in parsed.items()}

    batched = records.batch(BATCH).map(parse_and_mask, num_parallel_calls=AUTOTUNE).rebatch(BATCH)
    yield Workload(
        "TFRecord: parse_single_example, filter, batch",
        "record",
        count,
        5,
        in_tensorflow(one_by_one(records.take(peer_count))),
        in_opmesh(client, one_by_one(records)),
        "tf.data",
        peer_count,
        others=[Peer("tf.data, batched parse_example", in_tensorflow(batched), 1)],
    )


def csv_pipelines(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    count, trips = 400_000, data.taxi_trips()
    lines, defaults = data.csv_lines(trips), [tf.zeros([], data.dtype_of(column)) for column in trips.values()]

    def tip_rates(rows: Any) -> Any:
        rows = rows.filter(lambda company, payment, fare, *rest: fare > 5)
        rows = rows.map(lambda company, payment, fare, tips, *rest: (payment, tips / fare), num_parallel_calls=AUTOTUNE)
        return rows.batch(BATCH)

    def read_as_csv(count: int) -> Any:
        return tip_rates(tf.data.experimental.CsvDataset(data.write(folder / f"{count}.csv", lines, count), defaults))

    def read_as_lines(count: int) -> Any:
        text = tf.data.TextLineDataset(str(folder / f"{count}.csv"))
        return tip_rates(text.map(lambda line: tuple(tf.io.decode_csv(line, defaults)), num_parallel_calls=AUTOTUNE))

    def by_hand() -> list[Any]:
        types = {"U": pa.binary(), "f": pa.float32(), "i": pa.int64()}
        table = _read_csv(folder / f"{count}.csv", {name: types[column.dtype.kind] for name, column in trips.items()})
        table = table.select(["payment_type", "fare", "tips"]).filter(pc.greater(table["fare"], 5))
        payment, fare, tips = (column.to_numpy() for column in table.columns)
        return list(zip(_batches(payment), _batches(tips / fare), strict=True))

    yield compared("CSV: CsvDataset, filter, map", "row", 10, client, read_as_csv, count, 40_000, by_hand)
    yield compared("CSV: decode_csv per line, filter, map", "row", 10, client, read_as_lines, count, 40_000, by_hand)


def heavy_pipelines(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    def heavy(x: tf.Tensor) -> tf.Tensor:
        wave = tf.range(1000, dtype=tf.float64) + tf.cast(x, tf.float64)
        for _ in range(4):
            wave = tf.sin(wave) + 1
        return tf.reduce_sum(wave)

    count = 30_000
    with opmesh.local(workers=1, threads=1) as one, opmesh.local(workers=2, threads=1) as two:
        for name, source in (
            ("CPU-heavy map on two workers", Dataset.range(count)),
            ("CPU-heavy map after a shuffle on two workers", Dataset.range(count).shuffle(1000, seed=1)),
        ):
            dataset = source.map(heavy, num_parallel_calls=AUTOTUNE).batch(128)
            yield Workload(name, "element", count, 1.6, in_opmesh(one, dataset), in_opmesh(two, dataset), "One worker")


def compared(
    name: str,
    unit: str,
    target: float,
    client: opmesh.Client,
    make: Callable[[int], Any],
    count: int,
    peer_count: int | None = None,
    ceiling: Job | None = None,
) -> Workload:
    """`make` gives the pipeline over so many units."""
    peer, own = in_tensorflow(make(peer_count or count)), in_opmesh(client, make(count))
    return Workload(name, unit, count, target, peer, own, "tf.data", peer_count, ceiling)


def in_tensorflow(dataset: Any) -> Job:
    dataset = dataset.prefetch(AUTOTUNE)
    return lambda: list(dataset.as_numpy_iterator())


def in_opmesh(client: opmesh.Client, dataset: Any) -> Job:
    return lambda: list(client.iterate(dataset))


def _batches(values: Any) -> list[Any]:
    return [values[start : start + BATCH] for start in range(0, len(values), BATCH)]


def _read_csv(path: Path, types: dict[str, Any]) -> Any:
    reading = pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False)
    return pyarrow.csv.read_csv(path, reading, convert_options=pyarrow.csv.ConvertOptions(column_types=types))


WORKLOADS = (numeric_pipeline, looping_predicates, text_pipeline, record_pipeline, csv_pipelines, heavy_pipelines)
