"""Attention becomes one kernel whichever exporter wrote it, and agrees with PyTorch at several sizes."""

import pytest
import torch
import transformers
from models import Wrapper, normal, sentences

from tools import assert_agree, attention_count, ours

LAYERS = 2
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": LAYERS, "num_attention_heads": 4}
GROUPED = SIZES | {"num_key_value_heads": 2, "head_dim": 16, "vocab_size": 30000}

# At opset 23 the newer exporter writes `Attention` and `RotaryEmbedding` nodes.
EXPORTERS = {"torchscript": {"dynamo": False}, "dynamo": {}, "dynamo-23": {"opset_version": 23}}


def language_model(config, implementation):
    def build():
        net = transformers.AutoModel.from_config(config, attn_implementation=implementation)
        return Wrapper(net, lambda net, ids, mask: net(ids, attention_mask=mask, use_cache=False).last_hidden_state)

    return build, lambda batch, length: dict(list(sentences(batch, length).items())[:2])


def encoder():
    layer = torch.nn.TransformerEncoderLayer(64, 4, 96, batch_first=True)
    return Wrapper(torch.nn.TransformerEncoder(layer, LAYERS, enable_nested_tensor=False), lambda net, x: net(x))


def tensors(feeds):
    return tuple(map(torch.from_numpy, feeds.values()))


MODELS = {
    "bert-eager": language_model(transformers.BertConfig(**SIZES), "eager"),
    "bert-sdpa": language_model(transformers.BertConfig(**SIZES), "sdpa"),
    "gpt2": language_model(transformers.GPT2Config(n_embd=64, n_layer=LAYERS, n_head=4), "eager"),
    "llama-eager": language_model(transformers.LlamaConfig(**GROUPED), "eager"),
    "llama-sdpa": language_model(transformers.LlamaConfig(**GROUPED), "sdpa"),
    "gemma2": language_model(transformers.Gemma2Config(**GROUPED, sliding_window=5), "eager"),
    "torch": (encoder, lambda batch, length: {"x": normal(batch, length, 64)}),
}


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", MODELS)
def test_attention(name, exporter, tmp_path):
    build, feeds_of = MODELS[name]
    torch.manual_seed(0)
    feeds = feeds_of(2, 6)
    # TorchScript bakes the length into torch's own attention.
    free = {0: "batch"} if (name, exporter) == ("torch", "torchscript") else {0: "batch", 1: "length"}
    options = EXPORTERS[exporter] | (
        {"dynamic_axes": dict.fromkeys(feeds, free)}
        if exporter == "torchscript"
        else {"dynamic_shapes": ((free,) * len(feeds),)}
    )
    path = tmp_path / "model.onnx"
    model = build().eval()
    torch.onnx.export(model, tensors(feeds), path, input_names=list(feeds), output_names=["out"], **options)
    for batch, length in [(1, 23), (3, 9)]:
        feeds = feeds_of(batch, length if 1 in free else 6)
        assert_agree(ours(path, feeds), {"out": model(*tensors(feeds)).detach().numpy()}, 1e-5)
        assert attention_count(path, feeds) == LAYERS
