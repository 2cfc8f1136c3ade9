"""The values that the case table holds SameDiff's ops to are what NumPy, SciPy and PyTorch give."""

import json

import numpy as np
from samediff_values import FILE, values


def assert_same(stored, computed, key):
    assert stored[:2] == computed[:2], key
    np.testing.assert_allclose(*(np.array(t[2].split(), float) for t in (stored, computed)), 1e-8, 1e-12, err_msg=key)


def test_stored_values_are_current():
    stored, computed = json.loads(FILE.read_text()), values()
    assert stored.keys() == computed.keys()
    for key, entry in computed.items():
        if key.startswith("input "):
            assert_same(stored[key], entry, key)
            continue
        assert stored[key][0] == entry[0], key
        for results in zip(stored[key][1], entry[1], strict=True):
            assert_same(*results, key)
