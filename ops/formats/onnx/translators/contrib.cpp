// The ops of the domain com.microsoft that ONNX Runtime's optimizers write into transformers.

#include <algorithm>

#include <dodiff/activations.h>
#include <dodiff/control_flow.h>
#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/matmul.h>
#include <dodiff/norms.h>
#include <dodiff/slicing.h>

#include "graph/walk.h"
#include "ops/formats/onnx/translators/attention.h"
#include "ops/support/family.h"

namespace dodiff::onnx_ops {
namespace {

constexpr double kDefaultEpsilon = 1e-12;

void refuseFlags(const ForeignNode& n, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (n.flag(name)) fail("its attribute {:?} is not supported; optimize the model without it", name);
  }
}

SDVariable fusedMatMul(const ForeignNode& n) {
  const auto factor = [&](SDVariable x, std::string_view batchFlag, std::string_view flag) {
    if (n.flag(batchFlag) && x.rank() > 2) {
      // The first axis holds the rows.
      Sizes axes = axisRange(0, x.rank());
      std::rotate(axes.begin(), axes.begin() + 1, axes.end() - 1);
      x = permute(x, axes);
    }
    return n.flag(flag) && x.rank() > 1 ? matrixTranspose(x) : x;
  };
  return mmul(factor(n[0], "transBatchA", "transA"), factor(n[1], "transBatchB", "transB")) * n.real("alpha", 1);
}

Variables fusedGemm(const ForeignNode& n) {
  const Variables product = (*translators().find("Gemm"))(n);
  ForeignAttributes attributes;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (n.has("activation_" + name)) attributes[name] = n.attr<double>("activation_" + name);
  }
  if (!n.has("activation")) return product;
  const Translator* activation = translators().find(n.attr<std::string>("activation"));
  if (activation == nullptr) fail("its activation {:?} is not supported", n.attr<std::string>("activation"));
  constexpr int64_t kOpset = 13;
  return (*activation)({n.graph(), kOpset, product, {true}, attributes});
}

// The second and third results of these two are for training alone, and ONNX Runtime does not compute them either.
Variables skipLayerNorm(const ForeignNode& n) {
  const SDVariable total = plusOptional(n[0], n.optional(4)) + n[1];
  return {nn::layerNorm(total, n[2], n.optional(3), {-1}, n.real("epsilon", kDefaultEpsilon)), {}, {}, total};
}

Variables skipRmsNorm(const ForeignNode& n) {
  const SDVariable total = plusOptional(n[0], n.optional(3)) + n[1];
  return {nn::rmsNorm(total, n[2], {-1}, n.real("epsilon", kDefaultEpsilon)), {}, {}, total};
}

Variables embedLayerNorm(const ForeignNode& n) {
  SDVariable total = gather(n[2], n[0]) + gather(n[3], n.hasInput(8) ? n[8] : range(sizeAt(n[0], 1)));
  if (n.hasInput(1)) total += gather(n[4], n[1]);
  const SDVariable lengths = sum(n.hasInput(7) ? n[7] : zerosLike(n[0]), {1});
  return {nn::layerNorm(total, n[5], n[6], {-1}, n.real("epsilon", kDefaultEpsilon)), lengths, total};
}

/// A vector holds where each example's keys end, and then perhaps where they begin. Other masks have a 1 for each key.
SDVariable visibleKeys(const SDVariable& mask, const SDVariable& keys) {
  if (mask.rank() == 2) return expandDims(mask > 0, {1, 2});
  if (mask.rank() == 3) return expandDims(mask > 0, {1});
  if (mask.rank() != 1) fail("its mask {} is not supported: it must have 1 to 3 axes", typeOf(mask));
  const SDVariable bounds = reshape(mask, concat({shape(mask) / sizesOf(keys, 0, 1), sizesOf(keys, 0, 1)}, 0));
  const SDVariable ends = stridedSlice(broadcastTo(bounds, {2, 1}), {0}, {1}, {1});
  const SDVariable begins = sum(stridedSlice(bounds, {1}, {2}, {1}), {0});
  const SDVariable places = range(sizeAt(keys, 2));
  return (places >= perExample(begins)) & (places < perExample(ends));
}

/// Operands with their heads split, and with the past before the keys and values.
struct Heads {
  SDVariable queries;
  SDVariable keys;
  SDVariable values;
};

SDVariable attendWithPadding(const ForeignNode& n, const Heads& heads, const SDVariable& past, const SDVariable& mask,
                             const SDVariable& bias) {
  nn::AttentionOptions options = scoreOptions(n);
  options.bias = bias;
  options.causal = n.flag("unidirectional");
  if (past) options.queryOffset = sizeAt(past, -2);
  const double penalty = n.real("mask_filter_value", -10000);
  if (mask) {
    options.bias = plusOptional(where(visibleKeys(mask, heads.keys), 0, scalarLike(heads.queries, penalty)), bias);
  }
  return mergeHeads(attentionSteps(heads.queries, heads.keys, heads.values, options).output);
}

/// Projects its input with the three matrices side by side. Its past has the keys and values stacked.
Variables packedAttention(const ForeignNode& n) {
  refuseFlags(n, {"do_rotary", "past_present_share_buffer"});
  // These two serve only those flags.
  n.ignore("rotary_embedding_dim");
  n.ignoreInput(6);
  const SDVariable packed = nn::linear(n[0], n[1], n.optional(2));
  const Variables parts =
      n.has("qkv_hidden_sizes") ? splitV(packed, n.integers("qkv_hidden_sizes"), -1) : split(packed, 3, -1);
  if (parts.size() != 3) fail("it needs 3 qkv_hidden_sizes, but has {}", parts.size());
  const Variables past = n.hasInput(4) ? split(n[4], 2) : Variables{};
  const auto headsOf = [&](size_t part) { return splitHeads(parts[part], n.attr<int64_t>("num_heads")); };
  const auto pastOf = [&](size_t part) { return past.empty() ? SDVariable() : squeeze(past[part], {0}); };
  const Heads heads{headsOf(0), afterPast(pastOf(0), headsOf(1)), afterPast(pastOf(1), headsOf(2))};
  return {attendWithPadding(n, heads, n.optional(4), n.optional(3), n.optional(5)),
          n.wants(1) ? stack({heads.keys, heads.values}) : SDVariable()};
}

Variables multiHeadAttention(const ForeignNode& n) {
  const auto headsOf = [&](int64_t input) {
    // Keys and values that come with their heads split have their bias already.
    const SDVariable& x = n[input];
    if (input > 0 && x.rank() == 4) return x;
    const SDVariable begin = sizesOf(n[0], -1) * input;
    const SDVariable bias = n.hasInput(3) ? stridedSlice(n[3], begin, begin + sizesOf(x, -1), {1}) : SDVariable();
    return splitHeads(plusOptional(x, bias), n.attr<int64_t>("num_heads"));
  };
  const Heads heads{headsOf(0), afterPast(n.optional(6), headsOf(1)), afterPast(n.optional(7), headsOf(2))};
  return {attendWithPadding(n, heads, n.optional(6), n.optional(4), n.optional(5)), heads.keys, heads.values};
}

Heads groupedHeads(const ForeignNode& n) {
  const int64_t heads = n.attr<int64_t>("num_heads");
  const int64_t keyHeads = n.attr<int64_t>("kv_num_heads");
  if (n.hasInput(1)) return {splitHeads(n[0], heads), splitHeads(n[1], keyHeads), splitHeads(n[2], keyHeads)};
  const int64_t allHeads = (Dim(heads) + keyHeads + keyHeads).number();
  const Variables parts = splitV(splitHeads(n[0], allHeads), {heads, keyHeads, keyHeads}, 1);
  return {parts[0], parts[1], parts[2]};
}

/// The size of an axis. If an input that x depends on has the same, it is read there, and is then known before x is.
SDVariable earliestSize(const SDVariable& x, int64_t axis) {
  Graph& graph = Graph::of(x);
  const ValueId id = graph.idOf(x);
  const Dim size = x.hasRank() ? x.getShape()[axis] : Dim::unknown();
  const auto isInput = [&](ValueId value) { return graph.producer(value).is(kPlaceholder); };
  for (const ValueId input : reachedInputs(graph, {&id, 1}, isInput)) {
    const Shape shape = graph.type(input).shape.value_or(Shape{});
    const auto same = std::ranges::find(shape, size);
    if (same != shape.end()) return sizeAt(graph.handle(input), same - shape.begin());
  }
  return sizeAt(x, axis);
}

/// Writes x into a cache of at least `length` places, at those in [batch, 1, steps, 1]. Mostly they are the ones right
/// behind the past, and a session can then append in place.
SDVariable cached(const SDVariable& past, const SDVariable& x, const SDVariable& places, const SDVariable& length) {
  if (!past) return x;
  const SDVariable filled = sizesOf(past, 2, 3);
  const SDVariable missing = maximum(length - filled, 0);
  const SDVariable room = broadcastTo(scalarLike(past, 0), concat({sizesOf(past, 0, 2), missing, sizesOf(past, 3)}, 0));
  const SDVariable appends =
      all(places == filled + expandDims(range(sizeAt(places, 2)), {1})) & all(missing == sizeAt(places, 2));
  return ifCond(
      appends, [&] { return afterPast(past, x); },
      [&] { return scatterElements(afterPast(past, room), broadcastTo(places, shape(x)), x, 2); });
}

Variables groupQueryAttention(const ForeignNode& n) {
  refuseFlags(n, {"kv_cache_bit_width"});
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) n.choice<bool>(name, {{"NONE", false}});
  if (n.integer("smooth_softmax", 0) == 1) refuseFlags(n, {"smooth_softmax"});
  Heads heads = groupedHeads(n);
  // So all layers decide how to cache before the first one runs, and share one plan.
  const SDVariable steps = earliestSize(heads.queries, 2);
  const SDVariable lengths = perExample(n[5]) + 1;
  // A first prompt may be padded on the right, and so have more steps than keys.
  const SDVariable offsets = maximum(lengths - steps, 0);
  const SDVariable places = offsets + expandDims(range(steps), {1});
  if (n.flag("do_rotary")) {
    const SDVariable positions = n.hasInput(9) ? n[9] : squeeze(places, {1, 3});
    for (SDVariable* x : {&heads.queries, &heads.keys}) {
      *x = rotateHeads(*x, gather(n[7], positions), gather(n[8], positions), rotaryPairs(n, "rotary_interleaved"));
    }
  } else {
    n.ignore("rotary_interleaved");
    for (const size_t input : {7, 8, 9}) n.ignoreInput(input);
  }
  const SDVariable length = reshape(castTo(n[6], DType::i64), {1});
  const SDVariable keys = cached(n.optional(3), heads.keys, places, length);
  const SDVariable values = cached(n.optional(4), heads.values, places, length);

  nn::AttentionOptions options = scoreOptions(n);
  options.causal = true;
  options.queryOffset = offsets;
  if (n.integer("local_window_size", -1) > 0) options.leftWindow = n.attr<int64_t>("local_window_size") - 1;
  if (n.hasInput(10)) options.bias = nn::pad(n[10], {0}, sizesOf(keys, 2, 3) - sizesOf(n[10], -1), {.axes = {-1}});
  return {mergeHeads(attentionSteps(heads.queries, keys, values, options).output), keys, values};
}

SDVariable rotaryEmbedding(const ForeignNode& n) {
  refuseFlags(n, {"is_packed_batching"});
  if (n.real("scale", 1) != 1) fail("its attribute \"scale\" is not supported; it must be 1");
  const Operand heads = n.flag("rotary_embedding_dim") && n[0].rank() == 3
                            ? Operand(n.attr<int64_t>("num_heads"))
                            : sizesOf(n[0], -1) / (sizesOf(n[2], -1) * 2);
  const SDVariable x = n[0].rank() == 4 ? n[0] : splitHeads(n[0], heads);
  // A lone position is that of the first step.
  const SDVariable positions = n[1].rank() == 2 ? n[1] : n[1] + range(sizeAt(x, 2));
  const SDVariable rotated =
      rotateHeads(x, gather(n[2], positions), gather(n[3], positions), rotaryPairs(n, "interleaved"));
  return n[0].rank() == 4 ? rotated : mergeHeads(rotated);
}

}  // namespace

void addContrib(Translators& table) {
  const auto add = [&](const std::string& name, const std::string& op, const Translator& translator) {
    table.add("com.microsoft." + name, op, translator);
  };
  add("Gelu", "gelu", nn::gelu);
  add("BiasGelu", "gelu", [](const ForeignNode& n) { return nn::gelu(n[0] + n[1]); });
  add("FastGelu", "", [](const ForeignNode& n) { return nn::tanhGelu(plusOptional(n[0], n.optional(1))); });
  add("QuickGelu", "", [](const ForeignNode& n) { return nn::swish(n[0], n.real("alpha", 1.702)); });
  add("FusedMatMul", "mmul", fusedMatMul);
  add("FusedGemm", "mmul", fusedGemm);
  add("SkipLayerNormalization", "", skipLayerNorm);
  add("SkipSimplifiedLayerNormalization", "", skipRmsNorm);
  add("EmbedLayerNormalization", "", embedLayerNorm);
  add("Attention", "", packedAttention);
  add("MultiHeadAttention", "", multiHeadAttention);
  add("GroupQueryAttention", "", groupQueryAttention);
  add("RotaryEmbedding", "", rotaryEmbedding);
}

}  // namespace dodiff::onnx_ops
