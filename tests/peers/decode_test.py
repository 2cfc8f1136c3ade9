"""The example's session decodes the tokens that ONNX Runtime does."""

import models
import numpy as np
import onnxruntime
import pytest
import transformers

from tools import tool

STEPS = 24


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
