"""PyTorch's lists and optionals, as both exporters write them, agree with ONNX Runtime and with PyTorch's gradients."""

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from tools import assert_agree, ours, theirs, tool


def normal(*sizes):
    return np.random.default_rng(0).normal(size=sizes).astype(np.float32)


def export(module, feeds, path, dynamo):
    """Axis 0 of each input is free."""
    arguments = tuple(map(torch.from_numpy, feeds.values()))
    if dynamo:
        free = {"dynamic_shapes": [{0: torch.export.Dim.DYNAMIC} for _ in arguments]}
    else:
        free = {"dynamic_axes": {name: {0: f"{name}_length"} for name, array in feeds.items() if array.ndim > 0}}
    torch.onnx.export(module, arguments, path, input_names=list(feeds), output_names=["y"], dynamo=dynamo, **free)
    return path


def check(path, feeds, gradients):
    """The file itself, its trips through .ddg and .onnx, and the gradients of the sum of y."""
    expected = theirs(path, feeds)
    assert_agree(ours(path, feeds), expected, 1e-5)
    for suffix, run in [(".ddg", ours), (".onnx", theirs)]:
        tool("graph-convert", path, path.with_name("again" + suffix))
        assert_agree(run(path.with_name("again" + suffix), feeds), expected, 1e-5)
    for name, gradient in gradients.items():
        assert_agree(ours(path, feeds, "--grad", "y", "--wrt", name), {f"{name}-grad": gradient.numpy()}, 1e-4)


class Bags(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.bag = nn.EmbeddingBag(9, 4, **options)

    def forward(self, ids, starts, weights=None):
        return self.bag(ids, starts, weights)


@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize("last_offset", [False, True])
@pytest.mark.parametrize("mode", ["sum", "weighted", "mean", "max"])
def test_embedding_bag(mode, last_offset, padding, tmp_path):
    def feeds_of(ids, starts):
        feeds = {"ids": np.array(ids), "starts": np.array(starts + [len(ids)] * last_offset)}
        return feeds | ({"weights": normal(len(ids))} if mode == "weighted" else {})

    module = Bags(mode=mode.replace("weighted", "sum"), include_last_offset=last_offset, padding_idx=padding).eval()
    path = export(module, feeds_of([1, 8, 3, 3, 0, 5], [0, 2, 5]), tmp_path / "bags.onnx", dynamo=True)
    feeds = feeds_of([3, 1, 8, 3, 2, 0, 5, 1], [0, 1, 1, 4, 6])
    module(*map(torch.from_numpy, feeds.values())).sum().backward()
    check(path, feeds, {"bag.weight": module.bag.weight.grad})


@pytest.mark.parametrize("dynamo", [True, False])
def test_embedding_bag_of_rows_before_a_layer(dynamo, tmp_path):
    module = nn.Sequential(nn.EmbeddingBag(9, 4), nn.Linear(4, 2)).eval()
    path = export(module, {"ids": np.array([[1, 8, 3], [3, 0, 5]])}, tmp_path / "bags.onnx", dynamo)
    ids = np.array([[2, 2, 7], [4, 1, 0], [8, 6, 2]])
    module(torch.from_numpy(ids)).sum().backward()
    check(path, {"ids": ids}, {"0.weight": module[0].weight.grad})


def recurrence(x: Tensor) -> Tensor:
    state, states = torch.zeros_like(x[0]), []
    for row in x.unbind(0):
        state = torch.tanh(state + row)
        states.append(state)
    return torch.stack(states, 1)


def prefixes(x: Tensor) -> Tensor:
    parts = [x]
    for i in range(x.size(0)):
        parts.append(x[: i + 1] * x[i])
    return torch.cat(parts)


def columns(x: Tensor) -> Tensor:
    parts = []
    for part in x.t().split(2, 1):
        parts.append(part * part.sum())
    return torch.cat(parts, 1) * len(parts)


def filtered(x: Tensor) -> Tensor:
    kept = [x[0]]
    for i in range(x.size(0)):
        if bool(x[i].sum() > 0):
            kept.append(x[i] * x[i])
    return torch.stack(kept)


def dense(x: Tensor) -> Tensor:
    """Each step reads the list to which it appends."""
    features = [x[0], x[1]]
    for i in range(x.size(0)):
        features.append(torch.sin(features[-1] * features[i]) + torch.stack(features).mean(0))
    return torch.cat(features)


def pairs(x: Tensor) -> Tensor:
    products = []
    for i in range(x.size(0)):
        for j in range(i):
            products.append(x[i] * x[j])
    return torch.stack(products)


def edited(x: Tensor) -> Tensor:
    rows = list(x.unbind(0))
    for i in range(1, x.size(0)):
        rows[i] = rows[i] * rows[i - 1]
    rows.insert(1, x[0] * 2)
    del rows[2]
    return torch.stack(rows)


def running_sums(x: Tensor) -> Tensor:
    """The list is empty at first, and only later steps read it."""
    sums: list[Tensor] = []
    for i in range(x.size(0)):
        total = x[i]
        for j in range(len(sums)):
            total = total + torch.tanh(sums[j])
        if i > 0:
            total = total * sums[-1].cos()
        sums.append(total)
    return torch.stack(sums)


def halved(x: Tensor) -> Tensor:
    steps = [x]
    while bool(x.abs().max() > 0.1):
        x = x / 2
        steps.append(x)
    return torch.stack(steps)


def last_positive(x: Tensor) -> Tensor:
    found: Tensor | None = x[0]
    for i in range(x.size(0)):
        found = x[i] if bool(x[i, 0] > 0) else None
    if found is None:
        return x[0]
    return found * found


def repeated(x: Tensor) -> Tensor:
    return torch.repeat_interleave(x, torch.arange(x.size(0)) % 3, dim=0)


@pytest.mark.parametrize(
    "function",
    [recurrence, prefixes, columns, filtered, dense, pairs, edited, running_sums, halved, last_positive, repeated],
)
def test_scripted_list(function, tmp_path):
    path = export(torch.jit.script(function), {"x": normal(4, 3)}, tmp_path / "list.onnx", dynamo=False)
    for length in (2, 7):
        x = torch.from_numpy(normal(length, 3)).requires_grad_()
        function(x).sum().backward()
        check(path, {"x": x.detach().numpy()}, {"x": x.grad})
