"""Imported pretrained models agree with ONNX Runtime, at two sizes."""

import models
import numpy as np
import pytest
import transformers
from huggingface_hub import hf_hub_download

from tools import BUILD, assert_agree, ours, theirs

SIZES = [(1, 14), (3, 9)]


def check(path, feeds):
    for size in SIZES:
        assert_agree(ours(path, feeds(*size)), theirs(path, feeds(*size)))


def test_minilm_as_published():
    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    link = BUILD / "models/minilm/model.onnx"  # for the benchmarks
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(published)
    check(published, models.sentences)


@pytest.mark.parametrize("exporter", models.EXPORTERS)
@pytest.mark.parametrize("network", [models.RESNET50, models.VIT, models.WHISPER_ENCODER], ids=lambda net: net.name)
def test_export(network, exporter):
    check(models.export(network, exporter), network.feeds)


def decode(run, path, prompt, steps):
    """Yields the results of each greedy step. The first has an empty cache."""
    ids, past = prompt, [np.zeros((len(prompt), 12, 0, 64), np.float32) for _ in models.CACHE_NAMES]
    for _ in range(steps):
        results = run(path, models.decoder_feeds(ids, past))
        ids = results["logits"][:, -1:].argmax(-1)
        past = [results[f"next_{name}"] for name in models.CACHE_NAMES]
        yield ids, results


@pytest.mark.parametrize("exporter", models.EXPORTERS)
@pytest.mark.parametrize("prompts", [["The capital of France is"], ["Once upon a", "It was the"]])
def test_greedy_decoding_with_a_cache(prompts, exporter):
    path = models.export(models.GPT2_WITH_CACHE, exporter)
    prompt = np.array(transformers.AutoTokenizer.from_pretrained(models.GPT2_NAME)(prompts).input_ids)
    for (our_ids, actual), (their_ids, expected) in zip(
        decode(ours, path, prompt, 6), decode(theirs, path, prompt, 6), strict=True
    ):
        assert np.array_equal(our_ids, their_ids)
        assert_agree(actual, expected)
