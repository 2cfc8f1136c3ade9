// The attention ops of the domain com.microsoft.

#include <algorithm>
#include <limits>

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
#include "ops/support/merge_axes.h"
#include "ops/support/operands.h"

namespace dodiff::onnx_ops {
namespace {

/// Each is [batch, heads, length, features].
struct Heads {
  SDVariable queries;
  SDVariable keys;
  SDVariable values;
};

/// The places from `begin` up to `end` along an axis. Both are i64[1].
SDVariable placesOf(const SDVariable& x, const IntList& begin, const IntList& end, int64_t axis) {
  return stridedSlice(x, begin, end, {1}, {axis});
}

SDVariable lengthIn(const SDVariable& number) { return reshape(castTo(number, DType::i64), {1}); }

/// The vector holds where each example's keys end. If it has two numbers for each, the others are where they begin.
SDVariable keysWithinBounds(const SDVariable& bounds, const SDVariable& keys) {
  const SDVariable batch = sizesOf(keys, 0, 1);
  const SDVariable others = placesOf(nn::pad(bounds, {0}, batch), batch, batch * 2, 0);
  const SDVariable begins = where(shape(bounds) == batch * 2, others, 0);
  const SDVariable places = range(sizeAt(keys, 2));
  return (places >= perExample(begins)) & (places < perExample(placesOf(bounds, {0}, batch, 0)));
}

/// A mask of several axes has a 1 for each key that is seen. One of four is a square for the longest sequence.
SDVariable visibleKeys(const SDVariable& mask, const Heads& heads) {
  if (mask.rank() == 1) return keysWithinBounds(mask, heads.keys);
  if (mask.rank() == 2) return expandDims(mask > 0, {1, 2});
  if (mask.rank() == 3) return expandDims(mask > 0, {1});
  if (mask.rank() != 4) fail("its mask {} must have 1 to 4 axes", typeOf(mask));
  const SDVariable total = sizesOf(heads.keys, 2, 3);
  return placesOf(placesOf(mask, total - sizesOf(heads.queries, 2, 3), total, 2), {0}, total, 3) > 0;
}

/// The keys or values of earlier steps. An empty handle for `rows` stands for none.
struct Past {
  SDVariable length() const { return filled ? filled : sizesOf(rows, 2, 3); }

  /// The next call's past.
  SDVariable with(const SDVariable& x) const {
    if (!filled) return afterPast(rows, x);
    if (!rows) fail("it has a past_sequence_length, but no past");
    return scatter(rows, filled + range(sizeAt(x, 2)), x, 2);
  }

  /// The rows of `with(x)` that hold something.
  SDVariable usedPart(const SDVariable& present, const SDVariable& x) const {
    return filled ? placesOf(present, {0}, filled + sizesOf(x, 2, 3), 2) : present;
  }

  SDVariable rows;
  /// For a buffer with room for the longest sequence: how many of its rows are in use, as i64[1].
  SDVariable filled;
};

/// The keys and values begin with those of the past.
AttentionSteps attendWithPadding(const ForeignNode& n, const Heads& heads, const Past& past, const SDVariable& mask,
                                 const SDVariable& bias) {
  nn::AttentionOptions options = scoreOptions(n);
  options.bias = bias;
  options.causal = n.flag("unidirectional");
  if (past.rows) options.queryOffset = reshape(past.length(), {});
  const double penalty = n.real("mask_filter_value", -10000);
  if (mask) options.bias = plusOptional(where(visibleKeys(mask, heads), 0, scalarLike(heads.queries, penalty)), bias);
  return attentionSteps(heads.queries, heads.keys, heads.values, options);
}

/// The rotary embedding of GPT-NeoX, for the steps behind the past.
SDVariable rotatedByPlace(const ForeignNode& n, const SDVariable& x, const Past& past) {
  constexpr double kBase = 10000;
  const int64_t stated = n.integer("rotary_embedding_dim", 0);
  const SDVariable width = stated == 0 ? sizeAt(x, 3) : toVariable(stated, x, DType::i64);
  const SDVariable exponents = castTo(range(0, width, 2), DType::f64) / castTo(width, DType::f64);
  const SDVariable places = plusOptional(range(sizeAt(x, 2)), past.rows ? past.length() : SDVariable());
  const SDVariable angles = expandDims(castTo(places, DType::f64), {1}) / pow(kBase, exponents);
  return nn::rotaryEmbedding(x, castTo(cos(angles), x.dataType()), castTo(sin(angles), x.dataType()));
}

/// Projects its input with the three matrices side by side. Its past has the keys and values stacked.
Variables packedAttention(const ForeignNode& n) {
  const SDVariable packed = nn::linear(n[0], n[1], n.optional(2));
  const Variables parts =
      n.has("qkv_hidden_sizes") ? splitV(packed, n.integers("qkv_hidden_sizes"), -1) : split(packed, 3, -1);
  if (parts.size() != 3) fail("it needs 3 qkv_hidden_sizes, but has {}", parts.size());
  const auto headsOf = [&](size_t part) { return splitHeads(parts[part], n.attr<int64_t>("num_heads")); };
  Heads heads{headsOf(0), headsOf(1), headsOf(2)};

  // Each of these two serves only one flag.
  n.ignoreInput(6);
  n.ignore("rotary_embedding_dim");
  const SDVariable filled = n.flag("past_present_share_buffer") && n.hasInput(4) ? lengthIn(n[6]) : SDVariable();
  const Variables stacked = n.hasInput(4) ? split(n[4], 2) : Variables(2);
  const auto pastOf = [&](size_t part) {
    return Past{stacked[part] ? squeeze(stacked[part], {0}) : SDVariable(), filled};
  };
  const Past keys = pastOf(0);
  const Past values = pastOf(1);
  if (n.flag("do_rotary")) {
    for (SDVariable* x : {&heads.queries, &heads.keys}) *x = rotatedByPlace(n, *x, keys);
  }
  const Variables present = {keys.with(heads.keys), values.with(heads.values)};
  heads = {heads.queries, keys.usedPart(present[0], heads.keys), values.usedPart(present[1], heads.values)};
  return {mergeHeads(attendWithPadding(n, heads, keys, n.optional(3), n.optional(5)).output),
          n.wants(1) ? stack(present) : SDVariable()};
}

/// The queries, keys and values of MultiHeadAttention. An input of five axes packs itself and those after it, as
/// [batch, length, heads, parts, features].
Variables unpackedOperands(const ForeignNode& n) {
  Variables operands;
  while (operands.size() < 3) {
    const SDVariable& x = n[operands.size()];
    if (!x.hasRank() || x.rank() != 5) {
      operands.push_back(x);
      continue;
    }
    for (const SDVariable& part : split(x, 3 - std::ssize(operands), 3)) operands.push_back(mergeAxes(part, 2, 5));
  }
  return operands;
}

/// For a beam search. `sources` is [batch, beams, longest sequence], and tells which beam holds each earlier step.
SDVariable alongBeams(const SDVariable& x, const SDVariable& sources, const SDVariable& filled) {
  expectShape("the cache_indirection", sources, unknownShape(3), "[batch, beams, length]");
  const SDVariable own = expandDims(range(sizeAt(x, 0)), {1});
  const SDVariable beams = placesOf(mergeAxes(castTo(sources, DType::i64), 0, 2), {0}, sizesOf(x, 2, 3), 1);
  const SDVariable rows = where(range(sizeAt(x, 2)) < filled, own - floorMod(own, sizeAt(sources, 1)) + beams, own);
  return gatherElements(x, broadcastTo(expandDims(rows, {1, 3}), shape(x)), 0);
}

Variables multiHeadAttention(const ForeignNode& n) {
  const Variables operands = unpackedOperands(n);
  const auto headsOf = [&](int64_t part) {
    // Keys and values that come with their heads split have their bias already.
    const SDVariable& x = operands[part];
    if (part > 0 && x.rank() == 4) return x;
    const SDVariable begin = sizesOf(operands[0], -1) * part;
    const SDVariable bias = n.hasInput(3) ? placesOf(n[3], begin, begin + sizesOf(x, -1), 0) : SDVariable();
    return splitHeads(plusOptional(x, bias), n.attr<int64_t>("num_heads"));
  };
  if (n.hasInput(6) != n.hasInput(7)) fail("past keys and past values must come together");
  if (n.hasInput(6) && n.hasInput(8) != n.hasInput(9)) {
    fail("past_sequence_length and cache_indirection must come together; ONNX Runtime's kernels differ on one alone");
  }
  // Attention to an encoder has no past, and all beams see the same.
  for (const size_t input : {8, 9}) n.ignoreInput(input);
  const SDVariable filled = n.hasInput(6) && n.hasInput(8) ? lengthIn(n[8]) : SDVariable();
  Variables present;
  const auto withPast = [&](const SDVariable& rows, const SDVariable& x) {
    const Past past{rows, filled};
    const SDVariable used = past.usedPart(present.emplace_back(past.with(x)), x);
    return filled ? alongBeams(used, n[9], filled) : used;
  };
  const Heads heads{headsOf(0), withPast(n.optional(6), headsOf(1)), withPast(n.optional(7), headsOf(2))};
  const AttentionSteps steps = attendWithPadding(n, heads, {n.optional(6), filled}, n.optional(4), n.optional(5));
  return {mergeHeads(steps.output), present[0], present[1], steps.biased};
}

Heads groupedHeads(const ForeignNode& n) {
  const int64_t heads = n.attr<int64_t>("num_heads");
  const int64_t keyHeads = n.attr<int64_t>("kv_num_heads");
  if (n.hasInput(1)) return {splitHeads(n[0], heads), splitHeads(n[1], keyHeads), splitHeads(n[2], keyHeads)};
  const int64_t allHeads = (Dim(heads) + keyHeads + keyHeads).number();
  const Variables parts = splitV(splitHeads(n[0], allHeads), {heads, keyHeads, keyHeads}, 1);
  return {parts[0], parts[1], parts[2]};
}

/// Normalizes and rotates the queries and keys, as far as the node asks for that.
Heads embedded(const ForeignNode& n, Heads heads, const SDVariable& places) {
  const double epsilon = n.real("qk_norm_epsilon", 1e-6);
  if (n.hasInput(14)) heads.queries = nn::rmsNorm(heads.queries, n[14], {-1}, epsilon);
  if (n.hasInput(15)) heads.keys = nn::rmsNorm(heads.keys, n[15], {-1}, epsilon);
  if (!n.flag("do_rotary")) {
    n.ignore("rotary_interleaved");
    for (const size_t input : {7, 8, 9}) n.ignoreInput(input);
    return heads;
  }
  const SDVariable positions = n.hasInput(9) ? n[9] : squeeze(places, {1, 3});
  for (SDVariable* x : {&heads.queries, &heads.keys}) {
    *x = rotateHeads(*x, gather(n[7], positions), gather(n[8], positions), rotaryPairs(n, "rotary_interleaved"));
  }
  return heads;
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

/// How a cache holds its keys or values: as they are, as i8, or as integers of 4 bits, plus 8, with two in each u8.
class CacheFormat {
 public:
  CacheFormat(const ForeignNode& n, std::string_view attribute, size_t scale)
      : bits_(n.integer("kv_cache_bit_width", 0)) {
    if (!n.choice<bool>(attribute, {{"NONE", false}, {"PER_TENSOR", true}, {"PER_CHANNEL", true}})) return;
    if (bits_ != 4 && bits_ != 8) fail("its kv_cache_bit_width is {}, but it must be 4 or 8", bits_);
    const bool isPerChannel = n.attr<std::string>(attribute) == "PER_CHANNEL";
    scale_ =
        reshape(castTo(n[scale], DType::f32), isPerChannel ? Sizes{n.attr<int64_t>("kv_num_heads"), 1, -1} : Sizes{});
  }

  SDVariable encoded(const SDVariable& x) const {
    if (!scale_) return x;
    const SDVariable steps = round(castTo(x, DType::f32) / scale_);
    if (bits_ == 8) return castTo(steps, DType::i8);
    const SDVariable codes = reshape(clipByValue(steps + 8, 0, 15), joinSizes({sizesOf(x, 0, 3), sizeAt(x, 3) / 2, 2}));
    return castTo(component(codes, 0) + component(codes, 1) * 16, DType::u8);
  }

  SDVariable decoded(const SDVariable& cache, DType dtype) const {
    if (!scale_) return cache;
    if (bits_ == 8) return castTo(castTo(cache, DType::f32) * scale_, dtype);
    const SDVariable codes = mergeAxes(stack({floorMod(cache, 16), cache / 16}, 4), 3, 5);
    return castTo((castTo(codes, DType::f32) - 8) * scale_, dtype);
  }

 private:
  int64_t bits_;
  /// An empty handle if the cache holds floats.
  SDVariable scale_;
};

/// A sink is one more score in a head's softmax, which has no value. That of `smooth_softmax` is 0.
AttentionSteps withSinks(const ForeignNode& n, AttentionSteps steps) {
  if (n.integer("smooth_softmax", 0) != 1 && !n.hasInput(11)) return steps;
  const SDVariable total = logSumExp(steps.biased, {-1}, KeepDims::yes);
  const SDVariable share = nn::sigmoid(n.hasInput(11) ? total - reshape(n[11], {-1, 1, 1}) : total);
  steps.weights *= share;
  steps.output *= share;
  return steps;
}

/// Before or after the softmax, with 0 for the hidden keys.
SDVariable scoresOf(const ForeignNode& n, const AttentionSteps& steps) {
  const int64_t mode = n.integer("qk_output", 0);
  if (mode != 1 && mode != 2) fail("its qk_output is {}, but it must be 1 or 2 for a fourth output", mode);
  return mode == 2 ? steps.weights : where(steps.biased == -std::numeric_limits<double>::infinity(), 0, steps.biased);
}

Variables groupQueryAttention(const ForeignNode& n) {
  Heads heads = groupedHeads(n);
  // So all layers decide how to cache before the first one runs, and share one plan.
  const SDVariable steps = earliestSize(heads.queries, 2);
  // A first prompt may be padded on the right, and so have more steps than keys.
  const SDVariable offsets = maximum(perExample(n[5]) + 1 - steps, 0);
  const SDVariable places = offsets + expandDims(range(steps), {1});
  heads = embedded(n, heads, places);

  const SDVariable length = lengthIn(n[6]);
  const CacheFormat ofKeys(n, "k_quant_type", 12);
  const CacheFormat ofValues(n, "v_quant_type", 13);
  const SDVariable keys = cached(n.optional(3), ofKeys.encoded(heads.keys), places, length);
  const SDVariable values = cached(n.optional(4), ofValues.encoded(heads.values), places, length);

  nn::AttentionOptions options = scoreOptions(n);
  options.causal = true;
  options.queryOffset = offsets;
  if (n.integer("local_window_size", -1) > 0) options.leftWindow = n.attr<int64_t>("local_window_size") - 1;
  if (n.hasInput(10)) options.bias = nn::pad(n[10], {0}, sizesOf(keys, 2, 3) - sizesOf(n[10], -1), {.axes = {-1}});
  const DType dtype = heads.queries.dataType();
  const AttentionSteps attended = withSinks(
      n, attentionSteps(heads.queries, ofKeys.decoded(keys, dtype), ofValues.decoded(values, dtype), options));
  return {mergeHeads(attended.output), keys, values,
          n.wants(3) ? placesOf(scoresOf(n, attended), {0}, length, 3) : SDVariable()};
}

SDVariable rotaryFromTables(const ForeignNode& n) {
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

void addContribAttention(Translators& table) {
  table.add("com.microsoft.Attention", "", packedAttention);
  table.add("com.microsoft.MultiHeadAttention", "", multiHeadAttention);
  table.add("com.microsoft.GroupQueryAttention", "", groupQueryAttention);
  table.add("com.microsoft.RotaryEmbedding", "", rotaryFromTables);
}

}  // namespace dodiff::onnx_ops
