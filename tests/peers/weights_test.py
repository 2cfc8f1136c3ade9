"""Checkpoints load into exported models and give PyTorch's results, and saved weights load into PyTorch."""

import models
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file, save_model
from torch import nn

from tools import assert_agree, ours, tool


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def shake(model):
    with torch.no_grad():
        for tensor in (*model.parameters(), *(b for name, b in model.named_buffers() if "running" in name)):
            tensor += 0.02 * torch.rand_like(tensor) * (tensor.std() + 1 if tensor.dim() == 1 else tensor.std())
    return model.eval()


def export(model, x, path, exporter, **options):
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(model, (x,), path, dynamo=exporter == "dynamo", verbose=False, **names, **options)
    return path


class Zoo(nn.Module):
    """The layers whose weights the exporters rename, rearrange, share or store once."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(11, 8), nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight
        self.blocks = nn.ModuleList(nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8, bias=False)) for _ in range(2))
        self.twice, self.twice_1 = nn.Linear(8, 8, bias=False), nn.Linear(8, 8)
        self.named = nn.ModuleDict({"fc": nn.Linear(8, 8)})
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        nn.init.normal_(self.attention.out_proj.bias)  # Dynamo would drop zeros.
        self.lstm, self.gru = nn.LSTM(8, 4, 2, bidirectional=True), nn.GRU(8, 8)
        self.channels = nn.Sequential(nn.BatchNorm1d(8), nn.GroupNorm(2, 8), nn.PReLU(8), nn.Conv1d(8, 8, 1))

    def forward(self, ids):
        x = torch.cat([self.token.expand(len(ids), -1, -1), self.embed(ids)], 1)
        for block in self.blocks:
            x = x + block(x)
        x = self.named["fc"](self.twice(self.twice(self.twice_1(x))))
        x = self.gru(self.lstm(x + self.attention(x, x, x)[0])[0])[0]
        return self.head(self.channels(x.transpose(1, 2)).transpose(1, 2))


@pytest.mark.parametrize("exporter", models.EXPORTERS)
def test_fresh_export_takes_any_weights(exporter, tmp_path):
    ids = torch.randint(0, 11, (1, 3))
    path = export(Zoo().eval(), ids, tmp_path / "model.onnx", exporter)
    other = shake(Zoo())
    save_model(other, tmp_path / "other.safetensors")
    tool(
        "graph-convert", path, tmp_path / "other.onnx", "--weights", tmp_path / "other.safetensors", "--strict-weights"
    )
    assert_agree(ours(tmp_path / "other.onnx", {"x": ids.numpy()}), {"y": other(ids).detach().numpy()}, 1e-5)

    tool("graph-convert", tmp_path / "other.onnx", tmp_path / "saved.safetensors")
    again = Zoo().eval()
    again.load_state_dict(load_file(tmp_path / "saved.safetensors"))
    assert torch.equal(again(ids), other(ids))


@pytest.mark.parametrize("exporter", models.EXPORTERS)
def test_batch_norms_load_unless_folded(exporter, tmp_path):
    def build():
        return shake(nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.Conv2d(3, 3, 1, bias=False)))

    x, other = torch.randn(2, 2, 4, 4), build()
    save_model(other, tmp_path / "other.safetensors")
    flags = ["--weights", tmp_path / "other.safetensors"]
    with pytest.raises(AssertionError, match="folds a batch norm"):
        tool("graph-dump", export(build(), x, tmp_path / "folded.onnx", exporter), *flags)
    option = {"optimize": False} if exporter == "dynamo" else {"do_constant_folding": False}
    path = export(build(), x, tmp_path / "whole.onnx", exporter, **option)
    assert_agree(ours(path, {"x": x.numpy()}, *flags, "--strict-weights"), {"y": other(x).detach().numpy()}, 1e-5)


def test_minilm_as_published(tmp_path):
    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = shake(transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"))
    model.save_pretrained(tmp_path / "tuned", max_shard_size="30MB")
    feeds = models.sentences(2, 7)
    expected = model(**{name: torch.from_numpy(array) for name, array in feeds.items()}).last_hidden_state
    actual = ours(published, feeds, "--weights", tmp_path / "tuned")
    assert_agree(actual, {"last_hidden_state": expected.detach().numpy()}, 1e-4)

    tool("graph-convert", published, tmp_path / "saved.safetensors", "--weights", tmp_path / "tuned")
    saved, state = load_file(tmp_path / "saved.safetensors"), model.state_dict()
    assert set(state) - set(saved) == {"pooler.dense.weight", "pooler.dense.bias"}
    assert all(torch.equal(tensor, state[name]) for name, tensor in saved.items())


@pytest.mark.parametrize("exporter", models.EXPORTERS)
def test_smollm_from_bf16_without_its_head(exporter, tmp_path):
    path = models.export(models.SMOLLM_WITH_CACHE, exporter)
    model = shake(models.SMOLLM_WITH_CACHE.load())
    state = {name: tensor.bfloat16() for name, tensor in model.net.state_dict().items() if name != "lm_head.weight"}
    model.net.load_state_dict(state, strict=False)
    save_file(state, tmp_path / "tuned.safetensors")
    feeds = models.SMOLLM_WITH_CACHE.feeds(1, 4)
    with torch.no_grad():
        expected = model(*map(torch.from_numpy, feeds.values()))[0].numpy()
    flags = ["--weights", tmp_path / "tuned.safetensors", "--rename", "*=net.*", "--strict-weights"]
    assert_agree(ours(path, feeds, *flags), {"logits": expected})
