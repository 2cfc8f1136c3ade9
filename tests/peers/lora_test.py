"""Adapters train as in PyTorch, and pass between dodiff and PEFT."""

import copy

import models
import numpy as np
import peft
import pytest
import torch
import transformers

from tools import assert_agree, ours, theirs, tool

STEPS = 6
TEXTS = ["The ferry left the harbour an hour late, and most of the passengers had gone below.", "A surveyor stayed."]


def smollm():
    return transformers.AutoModelForCausalLM.from_pretrained(models.SMOLLM_NAME, dtype=torch.float32)


def test_smollm_follows_pytorch_and_peft_gives_our_logits(tmp_path):
    path = models.export(models.SMOLLM_WITH_CACHE, "torchscript")
    tokenizer = transformers.AutoTokenizer.from_pretrained(models.SMOLLM_NAME, padding_side="right")
    batch = dict(tokenizer(TEXTS, padding=True, return_tensors="pt"))
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    np.savez(tmp_path / "data.npz", **batch)

    torch.manual_seed(0)
    net = peft.get_peft_model(smollm(), peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"]))
    net.save_pretrained(tmp_path / "adapter")
    optimizer, losses = torch.optim.AdamW(net.parameters(), 5e-4), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = net(**batch).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    printed = tool("lora", path, tmp_path / "data.npz", STEPS, tmp_path / "adapter", "net.")
    print(losses, printed)
    assert losses[-1] < 0.9 * losses[0]
    np.testing.assert_allclose(np.array(printed.split(), float), losses, rtol=1e-4)

    ids = models.tokens(2, 9)
    feeds = models.smollm_feeds(ids, [np.zeros((2, 3, 0, 64), np.float32)] * len(models.SMOLLM_CACHES))
    with torch.no_grad():
        expected = peft.PeftModel.from_pretrained(smollm(), tmp_path / "adapter")(torch.from_numpy(ids)).logits
    assert_agree(ours(path, feeds, "--adapter", tmp_path / "adapter"), {"logits": expected.numpy()}, 1e-4)


SMALL = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "use_cache": False}
IDS = np.random.default_rng(0).integers(0, 50, (4, 7))

# Each has a model, its input, and the modules to adapt.
NETWORKS = {
    "llama": (
        lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL, intermediate_size=48)),
        IDS,
        ["embed_tokens", "k_proj", "down_proj", "lm_head"],
    ),
    "gpt2": (lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(**SMALL)), IDS, ["c_attn", "c_proj"]),
    "vit": (
        lambda: transformers.ViTForImageClassification(
            transformers.ViTConfig(**SMALL, intermediate_size=48, image_size=16, patch_size=4)
        ),
        models.normal(4, 3, 16, 16),
        ["projection", "classifier"],
    ),
}


def logits_of(net, x):
    """TorchScript cannot export the mask that a decoder makes by itself."""
    return (net(x) if x.is_floating_point() else net(x, attention_mask=torch.ones_like(x))).logits


@pytest.mark.parametrize("exporter", models.EXPORTERS)
@pytest.mark.parametrize("name", NETWORKS)
def test_adapters_pass_both_ways(name, exporter, tmp_path):
    build, x, modules = NETWORKS[name]
    base = models.with_loss(build, logits_of).eval()
    path = tmp_path / "base.onnx"
    options = {"input_names": ["x"], "output_names": ["logits"], "dynamo": exporter == "dynamo"}
    torch.onnx.export(base, (torch.from_numpy(x),), path, **options)

    def logits(net):
        with torch.no_grad():
            return {"logits": logits_of(net.eval(), torch.from_numpy(x)).numpy()}

    config = peft.LoraConfig(
        target_modules=modules, init_lora_weights=False, use_rslora=True, rank_pattern={modules[0]: 3}
    )
    adapted = peft.get_peft_model(copy.deepcopy(base.net), config)
    adapted.save_pretrained(tmp_path / "theirs")
    assert_agree(ours(path, {"x": x}, "--adapter", tmp_path / "theirs"), logits(adapted), 1e-4)
    tool("graph-convert", path, tmp_path / "merged.onnx", "--adapter", tmp_path / "theirs", "--merge-lora")
    assert_agree(theirs(tmp_path / "merged.onnx", {"x": x}), logits(adapted), 1e-4)

    np.savez(tmp_path / "data.npz", x=x, label=logits(adapted)["logits"])
    flags = [f"--lora={module}" for module in modules] + ["--attach-loss=mean-squared-error", "--lr=0.01", "--steps=5"]
    flags += ["--save-adapter", tmp_path / "ours", "--strip-prefix=net.", "--save", tmp_path / "tuned.onnx"]
    tool("graph-train", path, "--data", tmp_path / "data.npz", *flags)
    tuned = theirs(tmp_path / "tuned.onnx", {"x": x})
    assert np.abs(tuned["logits"] - logits(base.net)["logits"]).max() > 0.01
    assert_agree(tuned, logits(peft.PeftModel.from_pretrained(copy.deepcopy(base.net), tmp_path / "ours")), 1e-4)
