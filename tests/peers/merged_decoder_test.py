"""Encoder-decoders with a merged decoder give ONNX Runtime's tokens, in a session.

Whisper-tiny is the published file. T5-small is exported here, and merged in the same form.
"""

import hashlib

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from models import Wrapper
from onnx import helper, numpy_helper

from tools import BUILD, assert_agree, ours, theirs, tool

STEPS = 16
T5_NAME = "google-t5/t5-small"
T5_CACHES = [f"{i}.{side}.{part}" for i in range(6) for side in ("decoder", "encoder") for part in ("key", "value")]


def greedy_calls(path, common, prompt):
    """The feeds and the logits of each call in ONNX Runtime."""
    session = onnxruntime.InferenceSession(path)
    shapes = {value.name: value.shape for value in session.get_inputs() if value.name.startswith("past")}
    past = {name: np.zeros((len(prompt), shape[1], 0, shape[3]), np.float32) for name, shape in shapes.items()}
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in past)]
    ids = np.array(prompt)
    for step in range(STEPS):
        feeds = {"input_ids": ids, "use_cache_branch": np.array([step > 0])}
        logits, *present = session.run(outputs, common | feeds | past)
        past |= {name: array for name, array in zip(past, present, strict=True) if step == 0 or ".decoder." in name}
        ids = logits[:, -1:].argmax(-1)
        yield feeds, logits


def decoded(encoder, decoder, feeds, prompt, folder):
    """Each call gets ONNX Runtime's last token, and has to choose its next. Returns the first example's tokens."""
    common = {"encoder_attention_mask": feeds["attention_mask"]} if "attention_mask" in feeds else {}
    states = {"encoder_hidden_states": theirs(encoder, feeds)["last_hidden_state"]}
    expected = {}
    for step, (call, logits) in enumerate(greedy_calls(decoder, common | states, prompt)):
        np.savez(folder / f"call{step:02}.npz", **call)
        expected[f"{step}/logits"] = logits
    np.savez(folder / "common.npz", **common, encoder_hidden_states=ours(encoder, feeds)["last_hidden_state"])
    flags = ["--input", folder / "common.npz", "--carry=present.*=past_key_values.*", "--save", folder / "results.npz"]
    tool("graph-run", decoder, "--series", *sorted(folder.glob("call*.npz")), *flags)
    results = np.load(folder / "results.npz")
    assert_agree(results, expected)
    tokens = [results[name][:, -1].argmax(-1).tolist() for name in expected]
    assert tokens == [logits[:, -1].argmax(-1).tolist() for logits in expected.values()]
    return [step[0] for step in tokens]


def test_whisper_tiny(tmp_path):
    encoder, decoder = (
        hf_hub_download("Xenova/whisper-tiny", f"onnx/{part}.onnx")
        for part in ("encoder_model", "decoder_model_merged")
    )
    seconds = np.arange(48000) / 16000
    features = transformers.WhisperFeatureExtractor()(np.sin(2000 * seconds**2), sampling_rate=16000).input_features
    # Transcribe English, without timestamps.
    decoded(encoder, decoder, {"input_features": np.array(features)}, [[50258, 50259, 50359, 50363]], tmp_path)


def t5_step(net, ids, mask, states, *past):
    cache = transformers.EncoderDecoderCache(transformers.DynamicCache(), transformers.DynamicCache())
    sides = cache.self_attention_cache, cache.cross_attention_cache
    for i in range(0, len(past), 2):
        sides[i // 2 % 2].update(past[i], past[i + 1], i // 4)
        cache.is_updated[i // 4] = True
    logits = net(encoder_outputs=(states,), attention_mask=mask, decoder_input_ids=ids, past_key_values=cache).logits
    layers = [side.layers[i] for i in range(6) for side in (sides[:1] if past else sides)]
    return logits, *(part for layer in layers for part in (layer.keys, layer.values))


def exported(model, feeds, free, outputs, path):
    axes = {name: {0: "batch"} | free.get(name, {}) for name in [*feeds, *outputs]}
    names = {"input_names": list(feeds), "output_names": outputs, "dynamic_axes": axes}
    torch.onnx.export(model.eval(), tuple(feeds.values()), path, dynamo=False, **names)
    return onnx.load(path)


def as_branch(graph, outputs, weights):
    """Moves the weights out, under names that follow from their values. Missing outputs become empty constants."""
    names = {tensor.name: "w" + hashlib.sha1(tensor.raw_data).hexdigest() for tensor in graph.initializer}
    for tensor in graph.initializer:
        tensor.name = names[tensor.name]
        weights[tensor.name] = tensor
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    given = {output.name for output in graph.output}
    empty = numpy_helper.from_array(np.zeros((0, 8, 1, 64), np.float32))
    dummies = [helper.make_node("Constant", [], [name], value=empty) for name in outputs if name not in given]
    results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
    return helper.make_graph([*graph.node, *dummies], "branch", [], results)


def merged(first, later):
    outputs, weights = [output.name for output in first.graph.output], {}
    branches = {"then_branch": as_branch(later.graph, outputs, weights)}
    branches["else_branch"] = as_branch(first.graph, outputs, weights)
    inputs = {value.name: value for value in [*first.graph.input, *later.graph.input]}
    flag = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    choice = helper.make_node("If", [flag.name], outputs, **branches)
    results = branches["else_branch"].output
    graph = helper.make_graph([choice], "merged", [*inputs.values(), flag], results, list(weights.values()))
    return helper.make_model(graph, opset_imports=first.opset_import, ir_version=first.ir_version)


def export_t5(encoder, decoder):
    net = transformers.T5ForConditionalGeneration.from_pretrained(T5_NAME)
    ids = torch.ones((2, 5), dtype=torch.int64)
    free = {name: {1: "source"} for name in ("attention_mask", "encoder_attention_mask", "encoder_hidden_states")}
    encode = Wrapper(net.encoder, lambda net, ids, mask: net(ids, attention_mask=mask).last_hidden_state)
    feeds = {"input_ids": ids, "attention_mask": ids.clone()}
    exported(encode, feeds, free | {"input_ids": {1: "source"}}, ["last_hidden_state"], encoder)

    step, part = Wrapper(net, t5_step), decoder.with_suffix(".part")
    feeds = {"input_ids": ids[:, :3], "encoder_attention_mask": ids, "encoder_hidden_states": torch.ones(2, 5, 512)}
    outputs = ["logits", *(f"present.{name}" for name in T5_CACHES)]
    first = exported(step, feeds, free | {"input_ids": {1: "steps"}}, outputs, part)
    past = {f"past_key_values.{name}": torch.ones(2, 8, 5 if "encoder" in name else 3, 64) for name in T5_CACHES}
    free |= {name: {2: "encoded" if "encoder" in name else "past"} for name in past}
    outputs = [name for name in outputs if "encoder" not in name]
    later = exported(step, feeds | {"input_ids": ids[:, :1]} | past, free, outputs, part)
    onnx.save(merged(first, later), part)
    part.rename(decoder)


def test_t5_small(tmp_path):
    folder = BUILD / "models" / "t5-small"
    encoder, decoder = folder / "encoder_model.onnx", folder / "decoder_model_merged.onnx"
    if not decoder.exists():
        folder.mkdir(parents=True, exist_ok=True)
        export_t5(encoder, decoder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5_NAME)
    texts = ["translate English to German: The house is wonderful.", "translate English to French: Thank you."]
    feeds = dict(tokenizer(texts, padding=True, return_tensors="np"))
    assert tokenizer.decode(decoded(encoder, decoder, feeds, [[0], [0]], tmp_path)).startswith(
        "Das Haus ist wunderbar."
    )
