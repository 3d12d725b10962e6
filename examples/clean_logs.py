"""Keeps a log's warnings and errors, and masks the addresses in them.

python examples/clean_logs.py ['logs/*.log' ...]
"""

import sys
from pathlib import Path

import opmesh
from opmesh import strings

SAMPLE = Path(__file__).parent / "samples" / "access.log"


def clean(line: opmesh.Tensor) -> dict[str, opmesh.Tensor]:
    line = strings.regex_replace(line, r"[\w.]+@[\w.]+", "<email>")
    line = strings.regex_replace(line, r"\d+(\.\d+){3}", "<ip>")
    words = strings.split(line)
    message = strings.reduce_join(strings.lower(words[2:]), separator=" ")
    return {"time": words[0], "level": words[1], "message": message}


lines = opmesh.Dataset.text_lines(sys.argv[1:] or SAMPLE)
problems = lines.filter(lambda line: strings.regex_full_match(line, r"\S+ (WARN|ERROR) .*"), name="problems")

with opmesh.local(workers=2) as client, client.iterate(problems.map(clean)) as stream:
    for entry in stream:
        print(*(entry[key].decode(errors="replace") for key in ("time", "level", "message")), sep="\t")
    print(f"Dropped {stream.stats()['problems']['dropped_elements']} other lines.")
