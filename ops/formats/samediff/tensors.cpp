// Ops that make, rearrange and pick elements.

#include <dodiff/arrange.h>
#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/ordering.h>

#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "ops/control_flow/ops.h"
#include "ops/formats/common/idioms.h"
#include "ops/formats/samediff/translators.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/require.h"

namespace dodiff::nd4j {
namespace {

using namespace idioms;

/// The first argument may be the letter of an order, negated.
SDVariable reshaped(N n) {
  const int64_t order = iArg(n, 0, 0);
  const SDVariable sizes = listOf(n, 1, order == -'c' || order == -'f' ? 1 : 0);
  return order == -'f' ? transpose(reshape(transpose(n[0]), reverse(sizes))) : reshape(n[0], sizes);
}

SDVariable permuted(N n) {
  const Sizes axes = fixedIntegers(listOf(n, 1));
  return axes.empty() ? transpose(n[0]) : permute(n[0], axes);
}

/// An import that did not find the axis left Java's largest integer in its place.
SDVariable expanded(N n) { return expandDims(n[0], {fixedInteger(iArg(n, 0, 0) == INT32_MAX ? n[1] : listOf(n, 1))}); }

SDVariable asMatrix(N n) {
  const auto axis = static_cast<int64_t>(normalizeAxis(iArg(n, 0), n[0].getShape().size()));
  return reshape(n[0], joinSizes({productOf(shape(n[0]), axis), productOf(sizesOf(n[0], axis), n[0].rank() - axis)}));
}

SDVariable concatenated(N n) {
  if (!bArg(n, 0, false)) return concat(n.inputs(), iArg(n, 0));
  iArg(n, 0, 0);  // It is written also when the axis is an input.
  return concatWithAxisLast(n);
}

Variables equalParts(N n) {
  const int64_t count = iArg(n, 0);
  if (std::cmp_not_equal(count, n.outputCount())) fail("it cuts {} parts for {} results", count, n.outputCount());
  if (!n.hasInput(1)) return split(n[0], count, iArg(n, 1, 0));
  const size_t axisInput = n[0].hasRank() && n[0].rank() == 0 ? 0 : 1;
  return split(n[1 - axisInput], count, iArg(n, 1, fixedInteger(n[axisInput])));
}

Variables unequalParts(N n) {
  iArg(n, 1, 0);  // The number of parts, which their sizes tell too.
  return splitWithRest(n[0], n[1], iArg(n, 0, n.hasInput(2) ? fixedInteger(n[2]) : 0));
}

Variables slices(N n) {
  Variables parts = split(n[0], static_cast<int64_t>(n.outputCount()), iArg(n, 0));
  for (SDVariable& part : parts) part = squeeze(part, {iArg(n, 0)});
  return parts;
}

/// The inputs after the first, or else that many equally long lists in the `iArgs` from `first` on.
Variables boundsOf(N n, size_t count, size_t first) {
  const size_t length = n.hasInput(1) ? 0 : iArgs(n, first).size() / count;
  if (!n.hasInput(1) && iArgs(n, first).size() != length * count) fail("its bounds do not form {} equal lists", count);
  Variables lists;
  for (size_t i = 0; i < count; ++i) {
    lists.push_back(n.hasInput(1) ? n[i + 1] : n.constant(toTensor(iArgs(n, first + (i * length), length))));
  }
  return lists;
}

SDVariable block(N n) {
  const Variables bounds = boundsOf(n, 2, 0);
  return slice(n[0], bounds[0], bounds[1]);
}

SDVariable sliceWithMasks(N n) {
  const Variables bounds = boundsOf(n, 3, 5);
  return maskedSlice(
      n[0], bounds[0], bounds[1], fixedIntegers(bounds[2]),
      {.begin = iArg(n, 0), .end = iArg(n, 2), .ellipsis = iArg(n, 1), .newAxis = iArg(n, 3), .shrink = iArg(n, 4)});
}

SDVariable gathered(N n) {
  bArg(n, 0, false);  // Whether to check the indices, which always happens here.
  const int64_t axis = n.hasInput(2) ? fixedInteger(n[2]) : iArg(n, 0, 0);
  // One index among the arguments is a scalar.
  const bool isScalar = !n.hasInput(1) && iArgs(n, 1).size() == 1;
  const SDVariable indices = isScalar ? n.constant(Tensor::scalar(iArg(n, 1))) : listOf(n, 1, 1);
  return gather(n[0], asNonNegative("the indices", indices), axis);
}

SDVariable embedding(N n) {
  iArg(n, 0, 0);  // How the rows are spread over several tables, of which there is only one here.
  return gather(n[0], asNonNegative("the indices", n[1]), 0);
}

/// The flags ask for a lock and for a check of the indices, which always happens here.
SDVariable scatterIndices(N n, size_t input) {
  bArg(n, 0, false);
  bArg(n, 1, false);
  return asNonNegative("the indices", n[input]);
}

void addScatters(Translators& table) {
  using enum ScatterMode;
  const std::map<std::string, ScatterMode> modes = {
      {"scatter_upd", replace}, {"scatter_add", add}, {"scatter_mul", mul}, {"scatter_max", max}, {"scatter_min", min}};
  for (const auto& [name, mode] : modes) {
    table.add(name, "scatter", [mode](N n) { return scatter(n[0], scatterIndices(n, 1), n[2], 0, mode); });
  }
  table.add("scatter_sub", "scatter", [](N n) { return scatter(n[0], scatterIndices(n, 1), -n[2], 0, add); });
  table.add("scatter_nd_update", "scatter_nd", [](N n) { return scatterNd(n[0], scatterIndices(n, 1), n[2]); });
  table.add("scatter_nd_add", "scatter_nd", [](N n) { return scatterNd(n[0], scatterIndices(n, 1), n[2], add); });
  table.add("scatter_nd_sub", "scatter_nd", [](N n) { return scatterNd(n[0], scatterIndices(n, 1), -n[2], add); });
  table.add("scatter_nd", "scatter_nd",
            [](N n) { return scatterNd(fill(n[2], n[1].dataType(), 0), scatterIndices(n, 0), n[1], add); });
}

SDVariable mirrored(N n) {
  return iArg(n, 0) != 0 ? padSymmetrically(n[0], n[1]) : padByPairs(n[0], n[1], {.mode = PadMode::reflect});
}

SDVariable padded(N n) {
  const double filler = tArg(n, 0, 0);
  switch (iArg(n, 0)) {
    case 0:
      return padByPairs(n[0], n[1], {.value = n.hasInput(2) ? Operand(n[2]) : filler});
    case 1:
      return padByPairs(n[0], n[1], {.mode = PadMode::reflect});
    case 2:
      return padSymmetrically(n[0], n[1]);
    default:
      fail("there is no mode {} of padding", iArg(n, 0));
  }
}

/// That input, or else the real argument.
SDVariable numberOf(N n, size_t input, size_t argument, std::optional<double> fallback = {}) {
  const DType dtype = resultType(n);
  if (!n.hasInput(input)) return n.constant(Tensor::scalar(tArg(n, argument, fallback)).castTo(dtype));
  tArg(n, argument, 0);  // The input takes its place.
  return castTo(n[input], dtype);
}

SDVariable oneHots(N n) {
  const SDVariable depth = n.hasInput(1) ? castTo(n[1], DType::i64) : n.constant(Tensor::scalar(iArg(n, 1)));
  const SDVariable indices = isFloat(n[0].dataType()) ? castTo(n[0], DType::i64) : n[0];
  return where(oneHot(indices, depth, iArg(n, 0, -1), DType::boolean), numberOf(n, 2, 0, 1), numberOf(n, 3, 1, 0));
}

/// The flag tells whether the second number is the end, or else the step.
SDVariable evenlySpaced(N n) {
  const SDVariable start = numberOf(n, 0, 0);
  const SDVariable count = n.hasInput(2) ? castTo(n[2], DType::i64) : n.constant(Tensor::scalar(iArg(n, 0)));
  if (bArg(n, 0, true)) return linspace(start, numberOf(n, 1, 1), count);
  return start + castTo(range(count), start.dataType()) * numberOf(n, 1, 1);
}

/// It changes no variable: its result is the last input, broadcast with the first.
SDVariable assigned(N n) { return n.hasInput(1) ? where(onesLike(castTo(n[0], DType::boolean)), n[1], n[1]) : n[0]; }

/// The ops that TensorFlow's control dependencies leave in an imported graph.
void addChecks(Translators& table) {
  table.add("noop", "", [](N n) {
    n.inputs();
    return n.constant(Tensor::zeros(DType::boolean, {0}));
  });
  table.add("Assert", "assert", [](N n) {
    n.inputs();  // The others are for its message.
    return assertAll(castTo(n[0], DType::boolean), "the assertion failed");
  });
}

Variables largest(N n) {
  // Java gives (sorted, k), and the native op takes (k). Only the bool argument keeps the values from being sorted.
  const Sizes arguments = iArgs(n);
  const Sorted found = topK(n[0], n.hasInput(1) ? Operand(n[1]) : iArg(n, arguments.size() == 2 ? 1 : 0, 1));
  if (bArg(n, 0, true)) return {found.values, found.indices};
  const SDVariable indices = sort(found.indices).values;
  return {gatherElements(n[0], indices, -1), indices};
}

}  // namespace

void addTensors(Translators& table) {
  addScatters(table);
  addChecks(table);
  table.add("identity", "identity", identity);
  table.add("identity_n", "identity", [](N n) { return mapped(n.inputs(), identity); });
  table.add("assign", "broadcast", assigned);
  table.add("stop_gradient", "stop_gradient", [](N n) { return applyOp(kStopGradient, {n[0]}); });
  table.add("cast", "cast", [](N n) {
    iArg(n, 0, 0);  // The result's type.
    return castTo(n[0], resultType(n));
  });
  table.add("shape_of", "shape", [](N n) {
    iArg(n, 0, 0);  // The result's type.
    return shape(n[0]);
  });
  table.add("size", "size", size);
  table.add("size_at", "shape", [](N n) { return sizeAt(n[0], iArg(n, 0)); });
  table.add("rank", "", [](N n) { return size(shape(n[0])); });
  table.add("reshape", "reshape", reshaped);
  table.add("flatten_2d", "reshape", asMatrix);
  table.add("permute", "permute", permuted);
  table.add("transpose", "permute", permuted);
  table.add("expand_dims", "expand_dims", expanded);
  table.add("squeeze", "squeeze", [](N n) { return squeeze(n[0], axesIn(n, 1, iArgs(n))); });
  table.add("broadcast_to", "broadcast", [](N n) { return broadcastTo(n[0], n[1]); });
  table.add("tile", "", [](N n) { return tile(n[0], listOf(n, 1)); });
  table.add("concat", "concat", concatenated);
  table.add("stack", "concat", [](N n) { return stack(n.inputs(), iArg(n, 0, 0)); });
  table.add("unstack", "slice", slices);
  table.add("split", "slice", equalParts);
  table.add("split_v", "slice", unequalParts);
  table.add("slice", "slice", block);
  for (const char* name : {"strided_slice", "stridedslice"}) table.add(name, "slice", sliceWithMasks);
  for (const char* name : {"reverse", "reverse_v2"}) {
    table.add(name, "slice", [](N n) { return reverse(n[0], listOf(n, 1)); });
  }
  table.add("reverse_sequence", "", [](N n) { return reverseSequence(n[0], n[1], iArg(n, 0), iArg(n, 1, 0)); });
  table.add("gather", "gather", gathered);
  table.add("gather_nd", "gather_nd", [](N n) { return gatherNd(n[0], asNonNegative("the indices", n[1])); });
  table.add("embedding_lookup", "gather", embedding);
  table.add("pad", "pad", padded);
  table.add("mirror_pad", "pad", mirrored);
  table.add("top_k", "", largest);
  table.add("onehot", "", oneHots);
  table.add("zeroslike", "broadcast", zerosLike);
  table.add("ones_as", "broadcast", onesLike);
  table.add("fill", "broadcast", [](N n) { return broadcastTo(numberOf(n, 1, 0), n[0]); });
  for (const char* name : {"lin_space", "linspace"}) table.add(name, "", evenlySpaced);
  table.add("range", "", [](N n) { return range(numberOf(n, 0, 0), numberOf(n, 1, 1), numberOf(n, 2, 2, 1)); });
}

}  // namespace dodiff::nd4j
