"""ONNX Runtime computes what dodiff does from the exports of the case table, with gradients, and of ONNX's suite."""

import fnmatch
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import models
import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

from tools import BUILD, assert_agree, theirs, tool

TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-7}


def arrays(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.pb")))
    return [numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{i}.pb")) for i in range(count)]


def compare(actual, expected, tolerance):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(actual, expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.testing.assert_allclose(actual, expected, tolerance, tolerance * max(float(largest), 0.1))


def check(folder):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    # NumPy cannot pass bf16 to the runtime, so such a model is only loaded.
    if any("bfloat16" in value.type for value in session.get_inputs() + session.get_outputs()):
        return
    feeds, expected = arrays(folder, "input"), arrays(folder, "output")
    results = session.run(None, {value.name: feed for value, feed in zip(session.get_inputs(), feeds, strict=True)})
    tolerance = max((TOLERANCES.get(array.dtype.name, 0) for array in feeds + expected), default=0)
    # A model that draws random numbers has no expected results.
    for actual, wanted in zip(results, expected, strict=False):
        compare(actual, wanted, tolerance)


def fault_of(folder):
    try:
        check(folder)
    except Exception as error:  # The runtime's errors have no other common base.
        return " ".join(str(error).split())[:400]
    return None


def faults_of(folders):
    """Some of the models end the runtime's process, so it has one of its own."""
    worker = ProcessPoolExecutor(1)
    for folder in folders:
        try:
            yield folder, worker.submit(fault_of, folder).result()
        except BrokenProcessPool:
            worker = ProcessPoolExecutor(1)
            yield folder, "the process ends"
    worker.shutdown()


def test_all_exports():
    tool("dodiff-tests", "[.write-exports]")
    lines = (Path(__file__).parent / "runtime_differences.txt").read_text().splitlines()
    patterns = [line for line in lines if line and not line.startswith("#")]
    results = faults_of((BUILD / "exports").iterdir())
    faults = [f"{(folder / 'name.txt').read_text()}: {fault}" for folder, fault in results if fault]
    (BUILD / "export-faults.txt").write_text("\n".join(sorted(faults)))
    known = {pattern: fnmatch.filter(faults, f"*{pattern}*") for pattern in patterns}
    assert not [pattern for pattern, names in known.items() if not names]
    assert not [fault for fault in faults if not any(fault in matches for matches in known.values())]


@pytest.mark.parametrize("opset", [None, 10, 13, 17, 21, 25])
def test_minilm_in_other_opsets(opset, tmp_path):
    published, path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tmp_path / "model.onnx"
    tool("graph-convert", published, path, *(["--opset", opset] if opset else []))
    onnx.checker.check_model(path, full_check=True)
    before, after = onnx.load(published), onnx.load(path)
    assert [entry.version for entry in after.opset_import] == [opset or before.opset_import[0].version]
    assert (after.graph.name, after.graph.input, after.graph.output) == (
        before.graph.name,
        before.graph.input,
        before.graph.output,
    )
    feeds = models.sentences(3, 9)
    assert_agree(theirs(path, feeds), theirs(published, feeds), 1e-5)
