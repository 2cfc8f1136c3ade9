// The peak memory of a whole process that fine-tunes a decoder with LoRA, loading included.

#include <fmt/format.h>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"
#include "tools/bench/job.h"

namespace dodiff::bench {
namespace {

constexpr int kLayers = 30;
constexpr int64_t kVocabulary = 49152;
constexpr int64_t kWidth = 576;
constexpr int64_t kInnerWidth = 1536;
constexpr int64_t kQueryHeads = 9;
constexpr int64_t kKeyHeads = 3;
constexpr int64_t kFeatures = 64;
constexpr int64_t kBatch = 2;
constexpr int64_t kLength = 256;

/// SmolLM2-135M with random weights.
class Decoder {
 public:
  Decoder() {
    const SDVariable embedding = weights("embed_tokens", {kVocabulary, kWidth});
    SDVariable x = gather(embedding, sd.placeHolder("tokens", DType::i64, {"batch", "length"}));
    for (int layer = 0; layer < kLayers; ++layer) {
      const NameScope scope = sd.withNameScope(fmt::format("layers.{}", layer));
      x += attention(normalized(x, "input_layernorm"));
      x += feedForward(normalized(x, "post_attention_layernorm"));
    }
    const SDVariable logits = mmul(normalized(x, "norm"), transpose(embedding));
    const SDVariable labels = sd.placeHolder("labels", DType::i64, {"batch", "length"});
    sd.setLossVariables({loss::sparseSoftmaxCrossEntropy(logits, labels)});
  }

  SameDiff sd;

 private:
  SDVariable weights(const std::string& module, const Sizes& sizes) {
    return sd.var(module + ".weight", DType::f32, sizes, init::uniform(-0.03, 0.03));
  }

  SDVariable normalized(const SDVariable& x, const std::string& module) {
    return nn::rmsNorm(x, sd.var(module + ".weight", Tensor::ones(DType::f32, {kWidth})));
  }

  SDVariable attention(const SDVariable& x) {
    const auto heads = [&](const std::string& module, int64_t count) {
      const SDVariable projected = mmul(x, weights(module, {kWidth, count * kFeatures}));
      return permute(reshape(projected, {-1, kLength, count, kFeatures}), {0, 2, 1, 3});
    };
    const auto rotated = [&](const SDVariable& part) { return nn::rotaryEmbedding(part, cosines_, sines_); };
    const SDVariable mixed =
        nn::dotProductAttention(rotated(heads("q_proj", kQueryHeads)), rotated(heads("k_proj", kKeyHeads)),
                                heads("v_proj", kKeyHeads), {.causal = true});
    return mmul(reshape(permute(mixed, {0, 2, 1, 3}), shape(x)), weights("o_proj", {kWidth, kWidth}));
  }

  SDVariable feedForward(const SDVariable& x) {
    const SDVariable gate = nn::swish(mmul(x, weights("gate_proj", {kWidth, kInnerWidth})));
    return mmul(gate * mmul(x, weights("up_proj", {kWidth, kInnerWidth})), weights("down_proj", {kInnerWidth, kWidth}));
  }

  SDVariable angles_ = sd.constant(init::uniform(0, 6)({kLength, kFeatures / 2}, 0).castTo(DType::f32));
  SDVariable cosines_ = cos(angles_);
  SDVariable sines_ = sin(angles_);
};

void measurePeak(std::string_view label, SameDiff model, double limit) {
  model.addLora({"*q_proj*", "*v_proj*"}, {.rank = 8});
  const auto tokens = [](uint64_t seed) {
    return init::uniform(0, kVocabulary)({kBatch, kLength}, seed).castTo(DType::i64);
  };
  const Job job(model, {{"tokens", tokens(1)}, {"labels", tokens(2)}});
  reportAtMost(label, job.run("peak_memory_mb", fmt::format("--batch-size {} --steps 3", kBatch)), limit);
}

const Benchmark kLoraMemory("lora-memory", [] {
  SameDiff model = Decoder().sd;
  measurePeak("SmolLM2-135M, 2 x 256 tokens: MB in f32", model.dup(), 1500);
  model.quantize({.scheme = Quantization::int4Weights});
  measurePeak("in int4", std::move(model), 900);
});

}  // namespace
}  // namespace dodiff::bench
