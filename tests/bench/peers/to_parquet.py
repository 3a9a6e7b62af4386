"""Writes rows in Criteo's format as Parquet, with pyarrow's defaults but for the row groups.

Usage: to_parquet.py FROM TO [GROUP_ROWS [COPIES]]"""

import sys

import pyarrow as pa
from pyarrow import csv, parquet

TYPES = {"label": pa.int8()}
TYPES |= {f"count{i}": pa.int64() for i in range(13)} | {f"id{i}": pa.string() for i in range(26)}


def convert(source, target, group_rows=2**20, copies=1):
    table = csv.read_csv(
        source,
        csv.ReadOptions(column_names=list(TYPES)),
        csv.ParseOptions(delimiter="\t"),
        csv.ConvertOptions(column_types=TYPES),
    )
    parquet.write_table(pa.concat_tables([table] * int(copies)), target, int(group_rows))


if __name__ == "__main__":
    convert(*sys.argv[1:])
