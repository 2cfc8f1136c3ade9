"""Quantized files agree with ONNX Runtime and run there after an export, and our quantizer is as close as its own."""

import models
import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from tools import ours, theirs, tool

EXAMPLES = 8


def error_of(actual, exact):
    name = min(exact)
    return np.linalg.norm(actual[name] - exact[name]) / np.linalg.norm(exact[name])


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, data):
        self.calls = ({name: array[i : i + 1] for name, array in data.items()} for i in range(EXAMPLES))

    def get_next(self):
        return next(self.calls, None)


def in_blocks(bits, **options):
    def quantize(source, target, _):
        quantizer = MatMulNBitsQuantizer(str(source), bits=bits, block_size=32, **options)
        quantizer.process()
        quantizer.model.save_model_to_file(str(target))

    return quantize


def dynamic(source, target, _):
    quantization.quantize_dynamic(source, target, per_channel=True, weight_type=quantization.QuantType.QInt8)


def static(**options):
    def quantize(source, target, data):
        quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(target, target, Calibration(data), activation_type=unsigned, **options)

    return quantize


def minilm():
    """The model, data to calibrate on, and other data to measure on."""
    both = models.sentences(2 * EXAMPLES, 40)
    halves = [{name: array[i::2] for name, array in both.items()} for i in range(2)]
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), *halves


def resnet50():
    both = models.RESNET50.feeds(2 * EXAMPLES, 14)["x"]
    return models.export(models.RESNET50, "torchscript"), {"x": both[::2]}, {"x": both[1::2]}


WITH_TABLES = {"op_types_to_quantize": ("MatMul", "Gather"), "quant_axes": (("MatMul", 0), ("Gather", 1))}


@pytest.mark.parametrize(
    ("network", "flags", "quantize"),
    [
        (minilm, ["int4"], in_blocks(4, **WITH_TABLES)),
        (minilm, ["int8", "--exclude", "embeddings.*"], in_blocks(8)),
        (minilm, ["dynamic"], dynamic),
        (minilm, ["static"], static(per_channel=True, op_types_to_quantize=["MatMul"])),
        (resnet50, ["dynamic"], dynamic),
        (resnet50, ["static"], static(per_channel=True)),
    ],
)
def test_quantizer(network, flags, quantize, tmp_path):
    model, data, feeds = network()
    np.savez(tmp_path / "data.npz", **data)
    print(tool("graph-convert", model, tmp_path / "ours.onnx", "--data", tmp_path / "data.npz", "--quantize", *flags))
    quantize(model, tmp_path / "theirs.onnx", data)
    exact = theirs(model, feeds)
    # Both files run in dodiff, whose sums never saturate.
    errors = {who: error_of(ours(tmp_path / f"{who}.onnx", feeds), exact) for who in ("ours", "theirs")}
    print(errors)
    assert errors["ours"] <= 1.2 * errors["theirs"]
    assert (tmp_path / "ours.onnx").stat().st_size <= 1.05 * (tmp_path / "theirs.onnx").stat().st_size
    assert min(theirs(tmp_path / "ours.onnx", feeds)) == min(exact)


@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_four_bits(form, is_symmetric, tmp_path):
    """The first form is the standard's int4 behind a DequantizeLinear with blocks."""
    model, _, feeds = minilm()
    onnx.save(onnx.version_converter.convert_version(onnx.load(model), 21), model := tmp_path / "model.onnx")
    options = {"quant_format": quantization.QuantFormat[form], "is_symmetric": is_symmetric}
    in_blocks(4, **options, **(WITH_TABLES if form == "QOperator" else {}))(model, tmp_path / "small.onnx", None)
    tool("graph-convert", tmp_path / "small.onnx", tmp_path / "again.onnx")
    # By default ONNX Runtime rounds the inputs of such products, though the file does not allow it.
    exactly = {"session.qdq_matmulnbits_accuracy_level": "1"}
    expected = theirs(tmp_path / "small.onnx", feeds, exactly)
    assert error_of(ours(tmp_path / "small.onnx", feeds), expected) < 1e-4
    assert error_of(theirs(tmp_path / "again.onnx", feeds, exactly), expected) < 1e-4
    assert (tmp_path / "again.onnx").stat().st_size <= 1.05 * (tmp_path / "small.onnx").stat().st_size


def test_qlinear_ops(tmp_path):
    model, data, feeds = resnet50()
    static(quant_format=quantization.QuantFormat.QOperator, reduce_range=True)(model, tmp_path / "small.onnx", data)
    tool("graph-convert", tmp_path / "small.onnx", tmp_path / "again.onnx")
    assert "ConvInteger" not in {node.op_type for node in onnx.load(tmp_path / "again.onnx").graph.node}
    exact = theirs(model, feeds)
    error = error_of(theirs(tmp_path / "small.onnx", feeds), exact)
    assert error_of(ours(tmp_path / "small.onnx", feeds), exact) <= 1.2 * error
    assert error_of(theirs(tmp_path / "again.onnx", feeds), exact) <= 1.2 * error
