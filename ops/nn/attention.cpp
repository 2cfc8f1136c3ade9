#include "ops/nn/attention.h"

#include <limits>

#include <dodiff/activations.h>
#include <dodiff/generators.h>
#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "ops/support/elementwise.h"
#include "ops/support/half_precision.h"
#include "ops/support/merge_axes.h"

// Attention has no op of its own: plans recognize the products and the softmax, as they do in imported models.

namespace dodiff {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// Lets the heads of keys broadcast over groups of query heads, by splitting the axis of the heads in two.
class HeadGroups {
 public:
  HeadGroups(const SDVariable& queries, const SDVariable& keys) {
    if (queries.rank() < 4 || keys.rank() < 4) return;
    const Dim queryHeads = queries.getShape()[queries.rank() - 3];
    const Dim keyHeads = keys.getShape()[keys.rank() - 3];
    if (keyHeads == queryHeads || keyHeads == 1 || queryHeads == 1) return;
    if (!unify(queryHeads / keyHeads * keyHeads, queryHeads)) {
      fail("the heads of the queries {} are no multiple of those of the keys {}", typeOf(queries), typeOf(keys));
    }
    groups_ = sizesOf(keys, -3, -2);
  }

  SDVariable split(const SDVariable& x) const {
    if (!groups_ || x.rank() < 3) return x;
    const SDVariable heads = sizesOf(x, -3, -2);
    const SDVariable groups = minimum(heads, groups_);
    return reshape(x, concat({sizesOf(x, 0, -3), groups, heads / groups, sizesOf(x, -2)}, 0));
  }
  SDVariable merged(const SDVariable& x) const { return groups_ ? mergeAxes(x, x.rank() - 4, x.rank() - 2) : x; }

 private:
  SDVariable groups_;
};

/// Where a query may see a key, as far as the mask and their places decide. An empty handle if everywhere.
SDVariable visibility(const SDVariable& queries, const SDVariable& keys, const nn::AttentionOptions& options) {
  SDVariable visible = options.mask;
  if (!options.causal && !options.leftWindow && !options.rightWindow) return visible;
  if (options.leftWindow.value_or(0) < 0 || options.rightWindow.value_or(0) < 0) fail("a window cannot be negative");
  const SDVariable offset = castTo(toVariable(options.queryOffset, queries, DType::i64), DType::i64);
  const SDVariable keyPlaces = range(sizeAt(keys, -2));
  const SDVariable queryPlaces = expandDims(range(sizeAt(queries, -2)), {1}) + offset;
  const auto require = [&](const SDVariable& condition) { visible = visible ? visible & condition : condition; };
  if (options.causal) require(keyPlaces <= queryPlaces);
  if (options.leftWindow) require(keyPlaces >= queryPlaces - *options.leftWindow);
  if (options.rightWindow) require(keyPlaces - *options.rightWindow <= queryPlaces);
  return visible;
}

/// All that is added to the scores, with at least their last two axes. An empty handle if nothing is.
SDVariable totalBias(const SDVariable& queries, const SDVariable& keys, const nn::AttentionOptions& options) {
  const SDVariable visible = visibility(queries, keys, options);
  if (!visible && !options.bias) return {};
  const SDVariable bias = options.bias ? castTo(options.bias, queries.dataType()) : scalarLike(queries, 0);
  return broadcastTo(visible ? where(visible, bias, kHidden) : bias, {1, 1});
}

/// Whether the options can hide all keys from a query. Causality alone leaves it the first one.
bool mayHideAllKeys(const nn::AttentionOptions& options) {
  const auto* offset = std::get_if<int64_t>(&options.queryOffset.content());
  return options.mask || options.bias || options.leftWindow || offset == nullptr || *offset < 0;
}

SDVariable scaleOf(const SDVariable& queries, const nn::AttentionOptions& options) {
  return options.scale ? scalarLike(queries, *options.scale) : rsqrt(castTo(sizeAt(queries, -1), queries.dataType()));
}

AttentionSteps attend(const SDVariable& queries, const SDVariable& keys, const SDVariable& values,
                      const nn::AttentionOptions& options) {
  const HeadGroups heads(queries, keys);
  AttentionSteps steps;
  steps.scaled = mmul(heads.split(queries), matrixTranspose(heads.split(keys))) * scaleOf(queries, options);
  steps.capped = options.softcap > 0 ? tanh(steps.scaled / options.softcap) * options.softcap : steps.scaled;
  const SDVariable given = totalBias(queries, keys, options);
  const SDVariable bias = given ? heads.split(given) : given;
  steps.biased = bias ? steps.capped + bias : steps.capped;
  if (bias && mayHideAllKeys(options)) {
    // A softmax of hidden keys alone would be NaN. So such a query sees all, and is dropped later.
    const SDVariable isBlind = max(bias, {-1}, KeepDims::yes) == kHidden;
    const SDVariable weights = nn::softmax(steps.capped + where(isBlind, 0, bias));
    steps.weights = where(isBlind, 0, weights);
    steps.output = where(isBlind, 0, mmul(weights, heads.split(values)));
  } else {
    steps.weights = nn::softmax(steps.biased);
    steps.output = mmul(steps.weights, heads.split(values));
  }
  return {heads.merged(steps.scaled), heads.merged(steps.capped), heads.merged(steps.biased),
          heads.merged(steps.weights), heads.merged(steps.output)};
}

void checkInputs(const SDVariable& queries, const SDVariable& keys, const SDVariable& values) {
  for (const SDVariable& x : {queries, keys, values}) {
    if (x.rank() < 2 || !isFloat(x.dataType()) || x.dataType() != queries.dataType()) {
      fail("needs matrices of one floating-point type, but got {}, {} and {}", typeOf(queries), typeOf(keys),
           typeOf(values));
    }
  }
}

}  // namespace

AttentionSteps attentionSteps(const SDVariable& queries, const SDVariable& keys, const SDVariable& values,
                              const nn::AttentionOptions& options) {
  checkInputs(queries, keys, values);
  // The products of halves would overflow before they are scaled.
  const auto wide = [](const SDVariable& x) { return castTo(x, countingType(x.dataType())); };
  const auto narrow = [&](const SDVariable& x) { return castTo(x, queries.dataType()); };
  const AttentionSteps steps = attend(wide(queries), wide(keys), wide(values), options);
  return {narrow(steps.scaled), narrow(steps.capped), narrow(steps.biased), narrow(steps.weights),
          narrow(steps.output)};
}

SDVariable splitHeads(const SDVariable& x, const Operand& heads) {
  const SDVariable count = reshape(toVariable(heads, x, DType::i64), {1});
  if (x.hasRank() && x.rank() != 3) fail("{} is not [batch, length, heads * features]", typeOf(x));
  if (const Tensor* known = knownValue(count); known != nullptr && known->item<int64_t>() < 1) {
    fail("{} cannot have {} heads", typeOf(x), known->item<int64_t>());
  }
  return permute(reshape(x, concat({sizesOf(x, 0, 2), count, sizesOf(x, 2) / count}, 0)), {0, 2, 1, 3});
}

SDVariable mergeHeads(const SDVariable& x) { return mergeAxes(permute(x, {0, 2, 1, 3}), 2, 4); }

SDVariable rotatedPairs(const SDVariable& members, int64_t axis, const SDVariable& cosines, const SDVariable& sines) {
  const Tensor signs = Tensor::from<float>(axis == -1 ? Sizes{2} : Sizes{2, 1}, {-1, 1}).castTo(members.dataType());
  const SDVariable partners = stridedSlice(members, {-1}, {INT64_MIN}, {-1}, {axis});
  return members * cosines + partners * (sines * constantBeside(members, signs));
}

SDVariable nn::dotProductAttention(const SDVariable& queries, const SDVariable& keys, const SDVariable& values,
                                   const AttentionOptions& options) {
  return withContext([] { return "attention"; }, [&] { return attentionSteps(queries, keys, values, options).output; });
}

SDVariable nn::multiHeadAttention(const SDVariable& queries, const SDVariable& keys, const SDVariable& values,
                                  int64_t heads, const AttentionOptions& options) {
  return withContext(
      [] { return "multiHeadAttention"; },
      [&] {
        const SDVariable split = splitHeads(queries, heads);
        const SDVariable keyHeads = sizesOf(keys, -1) / sizesOf(split, -1);
        return mergeHeads(
            attentionSteps(split, splitHeads(keys, keyHeads), splitHeads(values, keyHeads), options).output);
      });
}

SDVariable nn::multiHeadDotProductAttention(const SDVariable& queries, const SDVariable& keys, const SDVariable& values,
                                            const AttentionWeights& weights, const AttentionOptions& options) {
  const auto projected = [](const SDVariable& x, const SDVariable& by) { return einsum("blf,hpf->bhlp", {x, by}); };
  const auto formula = [&](auto& queries, auto& keys, auto& values, auto& toQueries, auto& toKeys, auto& toValues,
                           auto& toOutput) {
    const SDVariable heads = dotProductAttention(projected(queries, toQueries), projected(keys, toKeys),
                                                 projected(values, toValues), options);
    const SDVariable sizes = concat({sizesOf(queries, 0, 2), sizesOf(heads, 1, 2) * sizesOf(heads, 3)}, 0);
    return mmul(reshape(permute(heads, {0, 2, 1, 3}), sizes), toOutput);
  };
  return withContext([] { return "multiHeadDotProductAttention"; },
                     [&] {
                       return roundedOnce(
                           {queries, keys, values, weights.queries, weights.keys, weights.values, weights.output},
                           formula);
                     });
}

SDVariable nn::rotaryEmbedding(const SDVariable& x, const SDVariable& cosines, const SDVariable& sines,
                               RotaryPairs pairs) {
  return roundedOnce({x, cosines, sines}, [&](auto& x, auto& cosines, auto& sines) {
    const bool isInterleaved = pairs == RotaryPairs::interleaved;
    const SDVariable count = sizesOf(cosines, -1);
    const SDVariable two = toVariable({2}, x);
    const SDVariable sizes = concat({sizesOf(x, 0, -1), isInterleaved ? count : two, isInterleaved ? two : count}, 0);
    const SDVariable members = reshape(stridedSlice(x, {0}, count * 2, {1}, {-1}), sizes);
    const int64_t axis = isInterleaved ? -1 : -2;
    const SDVariable turned = rotatedPairs(members, axis, expandDims(cosines, {axis}), expandDims(sines, {axis}));
    const SDVariable rest = stridedSlice(x, count * 2, {INT64_MAX}, {1}, {-1});
    return reshape(concat({mergeAxes(turned, turned.rank() - 2, turned.rank()), rest}, -1), shape(x));
  });
}

}  // namespace dodiff
