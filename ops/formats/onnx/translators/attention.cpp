#include "ops/formats/onnx/translators/attention.h"

#include <array>
#include <limits>

#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/slicing.h>

#include "ops/support/family.h"

namespace dodiff::onnx_ops {
namespace {

SDVariable headsOf(const ForeignNode& n, size_t input, std::string_view count) {
  return n[input].rank() == 4 ? n[input] : splitHeads(n[input], n.attr<int64_t>(count));
}

/// The keys past the end of a mask are hidden.
SDVariable coveringKeys(const SDVariable& mask, const SDVariable& keys) {
  if (mask.rank() == 0 || mask.getShape().back() == keys.getShape()[2]) return mask;
  const double hidden = mask.dataType() == DType::boolean ? 0 : -std::numeric_limits<double>::infinity();
  const SDVariable missing = maximum(sizesOf(keys, 2, 3) - sizesOf(mask, -1), 0);
  return nn::pad(mask, {0}, missing, {.value = hidden, .axes = {-1}});
}

std::optional<int64_t> window(const ForeignNode& n, std::string_view name) {
  return n.integer(name, -1) == -1 ? std::nullopt : std::optional(n.attr<int64_t>(name));
}

nn::AttentionOptions attentionOptions(const ForeignNode& n, const SDVariable& queries, const SDVariable& keys) {
  nn::AttentionOptions options = scoreOptions(n);
  options.causal = n.flag("is_causal");
  options.leftWindow = window(n, "left_window_size");
  options.rightWindow = window(n, "right_window_size");
  if (n.hasInput(3) && n[3].dataType() == DType::boolean) {
    options.mask = coveringKeys(n[3], keys);
  } else if (n.hasInput(3)) {
    options.bias = coveringKeys(castTo(n[3], queries.dataType()), keys);
  }
  if (n.hasInput(6)) {
    const SDVariable lengths = perExample(n[6]);
    const SDVariable isFilled = range(sizeAt(keys, 2)) < lengths;
    options.mask = options.mask ? options.mask & isFilled : isFilled;
    options.queryOffset = lengths - sizeAt(queries, 2);
  }
  if (n.hasInput(4)) options.queryOffset = sizeAt(n[4], 2);
  return options;
}

Variables attention(const ForeignNode& n) {
  if (n.hasInput(4) != n.hasInput(5)) fail("past keys and past values must come together");
  const SDVariable queries = headsOf(n, 0, "q_num_heads");
  const SDVariable keys = afterPast(n.optional(4), headsOf(n, 1, "kv_num_heads"));
  const SDVariable values = afterPast(n.optional(5), headsOf(n, 2, "kv_num_heads"));

  const DType dtype = queries.dataType();
  const DType wide = typeIn(n, "softmax_precision", dtype) == DType::f64 ? DType::f64 : dtype;
  const AttentionSteps steps = attentionSteps(castTo(queries, wide), castTo(keys, wide), castTo(values, wide),
                                              attentionOptions(n, queries, keys));

  const std::array scores = {steps.scaled, steps.capped, steps.biased, steps.weights};
  const int64_t mode = n.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode >= std::ssize(scores)) fail("its qk_matmul_output_mode is {}, but it must be from 0 to 3", mode);
  const SDVariable output = n[0].rank() == 4 ? steps.output : mergeHeads(steps.output);
  return {castTo(output, dtype), keys, values, castTo(scores[mode], dtype)};
}

SDVariable rotaryEmbedding(const ForeignNode& n) {
  const SDVariable x = headsOf(n, 0, "num_heads");
  const Dim width = n.flag("rotary_embedding_dim") ? Dim(n.attr<int64_t>("rotary_embedding_dim")) : x.getShape().back();
  const auto atPositions = [&](const SDVariable& cache) {
    if (cache.rank() == 0 || !unify(cache.getShape().back(), width / 2)) {
      fail("{} does not hold an angle for each pair of {} features", typeOf(cache), width);
    }
    return n.hasInput(3) ? gather(cache, n[3]) : cache;
  };
  const SDVariable rotated = rotateHeads(x, atPositions(n[1]), atPositions(n[2]), rotaryPairs(n, "interleaved"));
  return n[0].rank() == 4 ? rotated : mergeHeads(rotated);
}

}  // namespace

nn::AttentionOptions scoreOptions(const ForeignNode& n) {
  nn::AttentionOptions options{.softcap = n.real("softcap", 0)};
  if (n.real("scale", 0) != 0) options.scale = n.attr<double>("scale");
  return options;
}

SDVariable afterPast(const SDVariable& past, const SDVariable& x) { return past ? concat({past, x}, 2) : x; }

SDVariable perExample(const SDVariable& numbers) { return reshape(castTo(numbers, DType::i64), {-1, 1, 1, 1}); }

SDVariable rotateHeads(const SDVariable& x, const SDVariable& cosines, const SDVariable& sines, nn::RotaryPairs pairs) {
  return nn::rotaryEmbedding(x, expandDims(cosines, {-3}), expandDims(sines, {-3}), pairs);
}

nn::RotaryPairs rotaryPairs(const ForeignNode& n, std::string_view flag) {
  return n.flag(flag) ? nn::RotaryPairs::interleaved : nn::RotaryPairs::halves;
}

void addAttention(Translators& table) {
  table.add("Attention", "", attention);
  table.add("RotaryEmbedding", "", rotaryEmbedding);
}

}  // namespace dodiff::onnx_ops
