"""Writes the reference results that tests/support/records.h reads."""

import json
from pathlib import Path

import numpy as np

TESTS = Path(__file__).parents[1]


def described(array):
    array = np.asarray(array)
    kind = "bool" if array.dtype == bool else f"{array.dtype.kind}{array.dtype.itemsize * 8}"
    values = [float(f"{value:.7g}") for value in array.ravel().astype(float)]
    return {"type": kind, "shape": array.shape, "values": [int(v) if v.is_integer() else v for v in values]}


def write_records(path, records):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(record, separators=(",", ":"), allow_nan=False) + "\n" for record in records))
