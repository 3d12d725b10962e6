"""The ops that read records from files, one module to a format."""

from opmesh_server.data.readers import csv, fixed_length, named_csv, parquet, text_lines, tfrecords, vocabulary

OPS = (*csv.OPS, *fixed_length.OPS, *named_csv.OPS, *parquet.OPS, *text_lines.OPS, *tfrecords.OPS, *vocabulary.OPS)

# Given many file names as their first input, these read the files one after another.
FILE_SOURCES = frozenset(op.type for op in OPS if op.signature.inputs[0].name == "filenames")
