"""Runs a model file in dodiff's tools and in ONNX Runtime."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

BUILD = Path(__file__).parents[2] / "build"


def tool(name, *arguments):
    done = subprocess.run([BUILD / "bin" / name, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def ours(model, feeds, *flags):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/feeds.npz", **feeds)
        tool("graph-run", model, "--input", f"{folder}/feeds.npz", "--save", f"{folder}/results.npz", *flags)
        return dict(np.load(f"{folder}/results.npz"))


def attention_count(model, feeds):
    """How many kernels of a run are flash attention."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/feeds.npz", **feeds)
        return tool("graph-run", model, "--input", f"{folder}/feeds.npz", "--profile").count("flash attention")


def theirs(model, feeds, settings=None):
    import onnxruntime  # TensorFlow's environment lacks it.

    options = onnxruntime.SessionOptions()
    for key, value in (settings or {}).items():
        options.add_session_config_entry(key, value)
    session = onnxruntime.InferenceSession(model, options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds), strict=True))


def assert_agree(actual, expected, tolerance=1e-3):
    """Each array may differ by that share of its largest value."""
    assert expected
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
        error = np.abs(actual[name] - array).max() / np.abs(array).max()
        print(f"{name}: {error:.1e}")
        assert error <= tolerance, name
