"""The ops of the domain com.microsoft agree with ONNX Runtime, alone and as its optimizer writes them."""

import models
import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import helper
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.fusion_options import FusionOptions

from tools import assert_agree, attention_count, ours, theirs

RANDOM = np.random.default_rng(0)


def real(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def below(limit, *shape, dtype=np.int32):
    return RANDOM.integers(0, limit, shape, dtype)


def node(op, *inputs, outputs=(1,), **attributes):
    """An input may be None. `outputs` has a 1 for each that is wanted."""
    return pytest.param(op, inputs, outputs, attributes, id=op)


# Two examples of three steps, with four heads of 16 features. Grouped queries share two heads.
X, GROUPED, ROW, PACKED = real(2, 3, 64), real(2, 3, 32), real(64), [real(64, 192) / 8, real(192)]
QKV = [X, real(2, 5, 64), real(2, 5, 64)]
PADDING = i32([1, 1, 1], [0, 1, 0])
ANGLES = [real(9, 8), real(9, 8)]
EMBEDDINGS = [real(7, 8), real(5, 8), real(2, 8), real(8), real(8)]
GROUPS = {"num_heads": 4, "kv_num_heads": 2}
PROMPT = [None, None, i32(2, 2), np.array(3, np.int32)]
NEXT_STEP = [real(2, 1, 64), real(2, 1, 32), real(2, 1, 32)]
ALL = (1, 1, 1)
GROUPED_PROMPT = [X, GROUPED, GROUPED, *PROMPT]
# Two examples with two beams each, after three steps of at most five.
BEAMS = [*real(3, 4, 1, 64), None, None, None, *real(2, 4, 4, 5, 16), i32(3), below(2, 2, 2, 5)]
BYTES, STEP = below(256, 2, 4, 6, 5, dtype=np.uint8), [np.array(0.5, np.float32), np.array(9, np.uint8)]
BNB4 = {"K": 64, "N": 3, "block_size": 32}

NODES = [
    node("Gelu", X),
    node("BiasGelu", X, ROW),
    node("FastGelu", X),
    node("FastGelu", X, ROW),
    node("QuickGelu", X),
    node("QuickGelu", X, alpha=1.0),
    node("FusedMatMul", X, X, transB=1, alpha=0.5),
    node("FusedMatMul", real(5, 2, 3), real(4, 2, 5), transA=1, transB=1, transBatchA=1, transBatchB=1),
    node("FusedGemm", X[0], X[1], real(3), transB=1, activation="LeakyRelu", activation_alpha=0.3),
    node("SkipLayerNormalization", X, real(3, 64), ROW),
    node("SkipLayerNormalization", X, X, ROW, real(64), real(64), outputs=(1, 0, 0, 1), epsilon=0.5),
    node("SkipSimplifiedLayerNormalization", X, X, ROW, real(64), outputs=(1, 0, 0, 1), epsilon=0.5),
    node("EmbedLayerNormalization", below(7, 2, 3), below(2, 2, 3), *EMBEDDINGS, PADDING, outputs=ALL),
    node("EmbedLayerNormalization", below(7, 2, 3), PADDING, *EMBEDDINGS, PADDING, below(5, 1, 3), outputs=(1, 1)),
    node("Attention", X, *PACKED, num_heads=4, scale=0.1),
    node("Attention", X, *PACKED, i32(3, 2), num_heads=4),
    node("Attention", X, *PACKED, i32(3, 2, 1, 0), num_heads=4),
    node("Attention", X, *PACKED, PADDING, None, real(1, 4, 3, 3), num_heads=4, mask_filter_value=-2.0),
    node("Attention", X, *PACKED, below(2, 2, 3, 3), num_heads=4, mask_filter_value=-2.0),
    node("Attention", X, *PACKED, num_heads=4, qkv_hidden_sizes=[80, 80, 32]),
    node("Attention", X, *PACKED, None, real(2, 2, 4, 5, 16), outputs=(1, 1), num_heads=4, unidirectional=1),
    node("MultiHeadAttention", *QKV, real(192), i32(5, 2), real(2, 1, 3, 5), num_heads=4),
    # With more keys than queries, ONNX Runtime lets the last query see them all.
    node("MultiHeadAttention", X, *(array[:, :3] for array in QKV[1:]), num_heads=4, unidirectional=1),
    node("MultiHeadAttention", X, real(2, 4, 5, 16), real(2, 4, 5, 16), real(192), num_heads=4),
    node("MultiHeadAttention", X, X, X, *[None] * 3, *real(2, 2, 4, 5, 16), outputs=ALL, num_heads=4, unidirectional=1),
    node("GroupQueryAttention", X, GROUPED, real(2, 3, 32), *PROMPT, outputs=ALL, softcap=2.0, **GROUPS),
    node("GroupQueryAttention", X, GROUPED, GROUPED, *PROMPT, outputs=ALL, local_window_size=2, **GROUPS),
    node("GroupQueryAttention", real(2, 3, 128), None, None, *PROMPT, *ANGLES, outputs=ALL, do_rotary=1, **GROUPS),
    node(
        "GroupQueryAttention",
        *[*NEXT_STEP, *real(2, 2, 2, 4, 16), i32(4, 4), np.array(5, np.int32), *ANGLES, None, real(2, 1, 1, 5)],
        **{"outputs": ALL, "do_rotary": 1, "rotary_interleaved": 1, **GROUPS},
    ),
    node(
        "GroupQueryAttention",
        *[*NEXT_STEP, *np.pad(real(2, 2, 2, 2, 16), [(0, 0)] * 3 + [(0, 5), (0, 0)]), i32(2, 3), np.array(4, np.int32)],
        **{"outputs": ALL, **GROUPS},
    ),
    node("MultiHeadAttention", *QKV, None, i32(5, 2, 0, 3, 6, 0, 5, 7), num_heads=4),
    node("MultiHeadAttention", *QKV, None, None, real(2, 1, 3, 5), outputs=(1, 1, 1, 1), num_heads=4),
    node("RotaryEmbedding", X, below(9, 2, 3, dtype=np.int64), *ANGLES),
    node("RotaryEmbedding", X, np.array([4]), *ANGLES, num_heads=2, rotary_embedding_dim=16, interleaved=1),
    node("RotaryEmbedding", real(2, 4, 3, 16), np.array([0]), *ANGLES),
    node("MultiHeadAttention", *BEAMS, outputs=ALL, num_heads=4),
    node("GroupQueryAttention", *GROUPED_PROMPT, outputs=ALL, smooth_softmax=1, **GROUPS),
    node("GroupQueryAttention", *GROUPED_PROMPT, *[None] * 4, real(4), outputs=(*ALL, 1), qk_output=2, **GROUPS),
    node("GroupQueryAttention", *GROUPED_PROMPT, outputs=(*ALL, 1), qk_output=1, local_window_size=2, **GROUPS),
    node("MatMulBnb4", X, below(256, 96, dtype=np.uint8), real(6), quant_type=0, **BNB4),
    node("MatMulBnb4", X, below(256, 96, dtype=np.uint8), real(6), quant_type=1, **BNB4),
    node("QLinearAveragePool", BYTES, *STEP, *STEP, kernel_shape=[3, 3], strides=[1, 2], channels_last=1),
]


@pytest.mark.parametrize(("op", "inputs", "outputs", "attributes"), NODES)
def test_node(op, inputs, outputs, attributes, tmp_path):
    input_names = ["" if array is None else f"x{i}" for i, array in enumerate(inputs)]
    output_names = [f"y{i}" if wanted else "" for i, wanted in enumerate(outputs)]
    feeds = {name: array for name, array in zip(input_names, inputs, strict=True) if name}
    gives_scores = op.endswith("Attention") and len(outputs) == 4

    def model_file(shape_of):
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape_of(array))
            for name, array in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in output_names if name]
        if gives_scores:  # ONNX Runtime cannot infer their type.
            results[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        only = helper.make_node(op, input_names, output_names, domain="com.microsoft", **attributes)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(helper.make_graph([only], op, declared, results), opset_imports=opsets, ir_version=10)
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    expected = theirs(model_file(np.shape), feeds)
    assert_agree(ours(model_file(np.shape), feeds), expected, 1e-5)
    assert_agree(ours(model_file(lambda array: [None] * array.ndim), feeds), expected, 1e-5)
    needs_scores = gives_scores or "smooth_softmax" in attributes
    assert attention_count(tmp_path / "model.onnx", feeds) == (op.endswith("Attention") and not needs_scores)


@pytest.mark.parametrize("attention", ["Attention", "MultiHeadAttention"])
def test_optimized_minilm(attention, tmp_path):
    options = FusionOptions("bert")
    options.use_multi_head_attention = attention == "MultiHeadAttention"
    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    optimized = optimizer.optimize_model(published, "bert", 12, 384, optimization_options=options, opt_level=0)
    assert {attention, "SkipLayerNormalization", "BiasGelu"} <= {node.op_type for node in optimized.nodes()}
    path = tmp_path / "model.onnx"
    optimized.save_model_to_file(str(path))
    for size in [(1, 14), (3, 9)]:
        assert_agree(ours(path, models.sentences(*size)), theirs(path, models.sentences(*size)))
