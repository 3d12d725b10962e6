"""The files that the pipelines read. Each is a seeded sample, written as often as it takes to reach a size."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

_SAMPLE = 5000
_WORDS = np.array(["Request", "to", "Shard", "failed", "after", "Retry", "of", "partition", "Leader", "timeout"])
_COMPANIES = [
    "",
    "",
    "Lakeside Cab Association",
    "Northern Dispatch Services",
    "Blue Line Carriage",
    "Union Taxi Group",
]


def write(path: Path, records: Sequence[bytes], count: int) -> str:
    path.write_bytes(b"".join(islice(cycle(records), count)))
    return str(path)


def log_lines() -> list[bytes]:
    random = np.random.default_rng(0)
    return [
        f"{number} {level} {' '.join(random.choice(_WORDS, random.integers(4, 14)))}\n".encode()
        for number, level in enumerate(random.choice(["INFO", "WARN", "ERROR"], _SAMPLE))
    ]


def taxi_trips() -> dict[str, Any]:
    """Seventeen columns."""
    random = np.random.default_rng(0)
    miles = random.exponential(3, _SAMPLE).round(1)
    fare = (3.25 + 2.25 * miles).round(2)
    return {
        "company": random.choice(_COMPANIES, _SAMPLE),
        "payment_type": random.choice(["Cash", "Credit Card", "No Charge"], _SAMPLE),
        "fare": fare,
        "tips": (fare * random.choice([0, 0.1, 0.2], _SAMPLE)).round(2),
        "trip_miles": miles,
        "trip_seconds": random.integers(60, 3600, _SAMPLE),
        "trip_start_month": random.integers(1, 13, _SAMPLE),
        "trip_start_day": random.integers(1, 8, _SAMPLE),
        "trip_start_hour": random.integers(0, 24, _SAMPLE),
        "trip_start_timestamp": random.integers(1_350_000_000, 1_500_000_000, _SAMPLE),
        "dropoff_census_tract": random.integers(17_031_000_000, 17_032_000_000, _SAMPLE),
        **{f"{end}_community_area": random.integers(1, 78, _SAMPLE) for end in ("pickup", "dropoff")},
        **{f"{end}_latitude": random.normal(41.9, 0.05, _SAMPLE).round(9) for end in ("pickup", "dropoff")},
        **{f"{end}_longitude": random.normal(-87.6, 0.05, _SAMPLE).round(9) for end in ("pickup", "dropoff")},
    }


def dtype_of(column: Any) -> Any:
    return {"U": tf.string, "f": tf.float32, "i": tf.int64}[column.dtype.kind]


def csv_lines(columns: dict[str, Any]) -> list[bytes]:
    return [f"{','.join(map(str, row))}\n".encode() for row in zip(*columns.values(), strict=True)]


def write_examples(path: Path, columns: dict[str, Any], count: int) -> str:
    records = []
    for row in zip(*(column.tolist() for column in columns.values()), strict=True):
        example = tf.train.Example()
        for name, value in zip(columns, row, strict=True):
            feature = example.features.feature[name]
            values = {str: feature.bytes_list, float: feature.float_list, int: feature.int64_list}[type(value)]
            values.value.append(value.encode() if isinstance(value, str) else value)
        records.append(example.SerializeToString())
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in islice(cycle(records), count):
            writer.write(record)
    return str(path)
