"""The example's session decodes the tokens that ONNX Runtime does."""

import models
import numpy as np
import onnx
import onnxruntime
import pytest
import transformers

from tools import assert_agree, tool

STEPS = 24

GROUP_QUERY_ATTENTION = """
<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]>
decoder (float[B,S,64] q, float[B,S,32] k, float[B,S,32] v, float[B,2,P,16] past_k, float[B,2,P,16] past_v,
         int32[B] last, int32 total, float[N,8] cos, float[N,8] sin)
    => (float[B,S,64] y, float[B,2,T,16] present_k, float[B,2,T,16] present_v) {
  y, present_k, present_v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
      (q, k, v, past_k, past_v, last, total, cos, sin)
}
"""


@pytest.mark.parametrize("exporter", models.EXPORTERS)
def test_decode(exporter):
    path = models.export(models.SMOLLM_WITH_CACHE, exporter)
    prompt = transformers.AutoTokenizer.from_pretrained(models.SMOLLM_NAME)("The ferry left the harbour").input_ids
    session = onnxruntime.InferenceSession(path)
    ids, past, expected = np.array([prompt]), [np.zeros((1, 3, 0, 64), np.float32)] * len(models.SMOLLM_CACHES), []
    for _ in range(STEPS):
        logits, *past = session.run(None, models.smollm_feeds(ids, past))
        ids = logits[:, -1:].argmax(-1)
        expected.append(ids.item())
    assert list(map(int, tool("decode", path, STEPS, *prompt).split())) == expected

    optimized = tool("graph-dump", path, "--stage=optimized")
    assert optimized.count("= fused_attention(") == len(models.SMOLLM_CACHES) // 2


def test_group_query_attention_in_a_session(tmp_path):
    """The op appends to its cache and rotates by itself, as in the files of ONNX Runtime's model builder."""
    path = tmp_path / "model.onnx"
    onnx.save(onnx.parser.parse_model(GROUP_QUERY_ATTENTION), path)
    session = onnxruntime.InferenceSession(path)
    random = np.random.default_rng(0)
    past, seen, expected = [np.zeros((1, 2, 0, 16), np.float32)] * 2, 0, {}
    for call, count in enumerate([5, 1, 1, 3, 1, 1]):
        seen += count
        shapes = {"q": (1, count, 64), "k": (1, count, 32), "v": (1, count, 32), "cos": (16, 8), "sin": (16, 8)}
        feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        feeds |= {"last": np.array([seen - 1], np.int32), "total": np.array(seen, np.int32)}
        np.savez(tmp_path / f"{call}.npz", **feeds)
        expected[f"{call}/y"], *past = session.run(None, feeds | {"past_k": past[0], "past_v": past[1]})
    calls = sorted(tmp_path.glob("*.npz"))
    tool("graph-run", path, "--series", *calls, "--carry=present_*=past_*", "--save", tmp_path / "results.npz")
    assert_agree(np.load(tmp_path / "results.npz"), expected | {"past_k": past[0], "past_v": past[1]}, 1e-5)
