"""Pretrained models get a new head, or teach a smaller one."""

import itertools
import json
import re

import models
import numpy as np
import transformers
from huggingface_hub import hf_hub_download
from training_test import digits, resnet18

from tools import assert_agree, ours, theirs, tool

MINILM = "Xenova/all-MiniLM-L6-v2"
SUBJECTS = ["The film", "Our hotel room near the station", "Lunch", "That long book about the sea", "The service"]
# For each class. Validation gets words that training has not seen.
WORDS = [
    ["awful", "boring", "a waste of money", "dreadful", "poor", "disappointing", "terrible", "bad"],
    ["superb", "a real delight", "charming", "lovely", "first-rate", "wonderful", "excellent", "great"],
]


def reviews(chosen):
    pairs = [
        (f"{s} was {word}.", label) for label in (0, 1) for s, word in itertools.product(SUBJECTS, WORDS[label][chosen])
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    arrays = dict(tokenizer([text for text, _ in pairs], padding=True, return_tensors="np"))
    return arrays, np.array([label for _, label in pairs])


def test_minilm_gets_a_classifier_from_one_command(tmp_path):
    for name, chosen in {"train": slice(6), "test": slice(6, 8)}.items():
        feeds, label = reviews(chosen)
        np.savez(tmp_path / f"{name}.npz", **feeds, label=label)
    flags = ["--data", tmp_path / "train.npz", "--validation", tmp_path / "test.npz", "--pool=mean", "--head=2"]
    flags += ["--attach-loss=cross-entropy", "--updater=adamw", "--lr=2e-5", "--group-lr=head/*=1e-2", "--epochs=3"]
    flags += ["--batch-size=8", "--save", tmp_path / "classifier.onnx", "--json"]
    report = json.loads(tool("graph-train", hf_hub_download(MINILM, "onnx/model.onnx"), *flags))
    assert report["accuracy"] >= 0.9
    expected = theirs(tmp_path / "classifier.onnx", feeds)
    assert_agree(ours(tmp_path / "classifier.onnx", feeds), expected, 1e-4)
    assert (expected["logits"].argmax(1) == label).mean() == report["accuracy"]


def test_a_student_learns_from_resnet_and_takes_raw_pixels(tmp_path):
    network = models.Network(
        "resnet18-224", resnet18, lambda batch, _: {"x": models.normal(batch, 3, 224, 224)}, {"x": {0: "batch"}}
    )
    pixels = (digits(64)[0] * 255).astype(np.uint8).transpose(0, 2, 3, 1).repeat(3, axis=3)
    np.savez(tmp_path / "data.npz", pixels=pixels)
    log = tool("distill", models.export(network, "torchscript"), tmp_path / "data.npz", tmp_path / "student.onnx")
    print(log)
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", log)]
    assert losses[-1] < losses[0] / 2
    assert (tmp_path / "student.onnx").stat().st_size < 2e6
    feeds = {"pixels": pixels[:4]}
    assert_agree(ours(tmp_path / "student.onnx", feeds), theirs(tmp_path / "student.onnx", feeds), 1e-4)
