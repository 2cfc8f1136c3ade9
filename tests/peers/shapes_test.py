"""Models that were exported for fixed sizes give PyTorch's results for others."""

import models
import pytest
import torch
import torchvision
import transformers
from torch import nn

from tools import assert_agree, ours, theirs, tool

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


def images(batch, height=32, width=32):
    return [torch.randn(batch, 3, height, width)]


def sentences(batch):
    mask = torch.arange(9) < torch.randint(4, 10, (batch, 1))
    return [torch.randint(1, 99, (batch, 9)), mask.long()]


def cnn():
    layers = nn.ModuleList([nn.Conv2d(3, 4, 3, 2, 1), nn.GroupNorm(2, 4), nn.Linear(4 * 24 * 24, 5)])
    resize = nn.functional.interpolate
    return models.Wrapper(layers, lambda net, x: net[2](resize(net[1](net[0](x)), 24).view(x.size(0), -1)))


def vit():
    net = transformers.ViTModel(transformers.ViTConfig(image_size=32, patch_size=8, **SMALL))
    return models.Wrapper(net, lambda net, x: net(x).pooler_output)


def bert():
    net = transformers.BertModel(transformers.BertConfig(vocab_size=99, **SMALL))
    return models.Wrapper(net, lambda net, ids, mask: net(ids, mask).last_hidden_state)


def llama():
    net = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=99, num_key_value_heads=2, **SMALL))
    return models.Wrapper(net, lambda net, ids, mask: net(ids, mask, use_cache=False).logits)


def encoder():
    return models.Wrapper(nn.TransformerEncoderLayer(16, 4, 32, batch_first=True), lambda net, x: net(x).mean(1))


def lstm():
    return models.Wrapper(nn.LSTM(16, 8, 2, batch_first=True, bidirectional=True), lambda net, x: net(x)[1][0])


NETWORKS = {
    "cnn": (cnn, images),
    "shufflenet": (torchvision.models.shufflenet_v2_x0_5, images),
    "vit": (vit, images),
    "bert": (bert, sentences),
    "llama": (llama, sentences),
    "encoder": (encoder, lambda batch: [torch.randn(batch, 6, 16)]),
    "lstm": (lstm, lambda batch: [torch.randn(batch, 6, 16)]),
}


def exported(build, inputs, exporter, folder):
    torch.manual_seed(0)
    model, names = build().eval(), [f"x{i}" for i in range(len(inputs))]
    options = {"input_names": names, "output_names": ["y"], "dynamo": exporter == "dynamo", "verbose": False}
    torch.onnx.export(model, tuple(inputs), folder / "model.onnx", **options)
    return model, folder / "model.onnx"


def check(model, path, inputs, shapes):
    feeds = {f"x{i}": x.numpy() for i, x in enumerate(inputs)}
    expected = {"y": model(*inputs).detach().numpy()}
    flags = [word for name, shape in zip(feeds, shapes, strict=True) for word in ("--shape", f"{name}={shape}")]
    assert_agree(ours(path, feeds, *flags), expected, 1e-4)
    tool("graph-convert", path, path.with_name("freed.onnx"), *flags)
    assert_agree(theirs(path.with_name("freed.onnx"), feeds), expected, 1e-4)


@pytest.mark.parametrize("exporter", models.EXPORTERS)
@pytest.mark.parametrize("old", [1, 2])
@pytest.mark.parametrize("name", NETWORKS)
def test_batch(name, old, exporter, tmp_path):
    build, inputs = NETWORKS[name]
    model, path = exported(build, inputs(old), exporter, tmp_path)
    shapes = [",".join(["batch", *map(str, x.shape[1:])]) for x in inputs(1)]
    check(model, path, inputs(3), shapes)


@pytest.mark.parametrize("exporter", models.EXPORTERS)
def test_image_sides(exporter, tmp_path):
    model, path = exported(torchvision.models.shufflenet_v2_x0_5, images(1, 64, 64), exporter, tmp_path)
    for shape in "batch,3,height,width", "2,3,96,40":
        check(model, path, images(2, 96, 40), [shape])
    with pytest.raises(AssertionError, match="cannot free the size"):
        tool("graph-dump", exported(vit, images(1), exporter, tmp_path)[1], "--shape", "x0=1,3,height,width")


@pytest.mark.parametrize("exporter", models.EXPORTERS)
@pytest.mark.parametrize("name", ["encoder", "lstm"])
def test_length(name, exporter, tmp_path):
    model, path = exported(NETWORKS[name][0], [torch.randn(1, 6, 16)], exporter, tmp_path)
    check(model, path, [torch.randn(2, 9, 16)], ["batch,length,16"])
