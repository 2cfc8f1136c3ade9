#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/ordering.h>
#include <dodiff/slicing.h>

#include "ops/formats/onnx/translators/translators.h"
#include "ops/support/family.h"
#include "ops/support/positions.h"

namespace dodiff::onnx_ops {
namespace {

/// Exporters often write a vector of one element where the standard asks for a scalar.
SDVariable scalar(const SDVariable& x) { return x.hasRank() && x.rank() == 0 ? x : reshape(x, Sizes{}); }

SDVariable flat(const SDVariable& x) { return reshape(x, {-1}); }

ScatterMode scatterMode(const ForeignNode& n) {
  using enum ScatterMode;
  return n.choice<ScatterMode>("reduction",
                               {{"none", replace}, {"add", add}, {"mul", mul}, {"max", max}, {"min", min}});
}

SDVariable scatterElementsRow(const ForeignNode& n) {
  return scatterElements(n[0], n[1], n[2], n.integer("axis", 0), scatterMode(n));
}

SDVariable tensorScatter(const ForeignNode& n) {
  const SDVariable& update = n[1];
  const int64_t axis = n.integer("axis", -2);
  if (axis == 0 || (update.hasRank() && axis == -update.rank())) fail("its axis cannot be that of the batch");
  SDVariable places = positionsAlong(update, axis);
  if (n.hasInput(2)) places += linedAlong(reshape(n[2], sizesOf(update, 0, 1)), update, 0);
  if (n.choice<bool>("mode", {{"linear", false}, {"circular", true}})) {
    // A negative remainder counts from the end, which is the same place.
    const SDVariable length = sizeAt(n[0], axis);
    places -= places / length * length;
  }
  return scatterElements(n[0], broadcastTo(places, shape(update)), update, axis);
}

void addGathers(Translators& table) {
  table.add("Gather", "gather", [](const ForeignNode& n) { return gather(n[0], n[1], n.integer("axis", 0)); });
  table.add("GatherElements", "gather_elements",
            [](const ForeignNode& n) { return gatherElements(n[0], n[1], n.integer("axis", 0)); });
  table.add("GatherND", "gather_nd",
            [](const ForeignNode& n) { return gatherNd(n[0], n[1], n.integer("batch_dims", 0)); });
  table.add("Scatter", "scatter_elements", scatterElementsRow);
  table.add("ScatterElements", "scatter_elements", scatterElementsRow);
  table.add("ScatterND", "scatter_nd",
            [](const ForeignNode& n) { return scatterNd(n[0], n[1], n[2], scatterMode(n)); });
  table.add("TensorScatter", "scatter_elements", tensorScatter);
}

SDVariable padRow(const ForeignNode& n) {
  using enum PadMode;
  PadOptions options{
      n.choice<PadMode>("mode", {{"constant", constant}, {"reflect", reflect}, {"edge", edge}, {"wrap", wrap}})};
  if (n.hasInput(2)) {
    options.value = scalar(n[2]);
  } else if (n.has("value")) {
    options.value = castTo(n.constant(Tensor::scalar(n.attr<double>("value"))), n[0].dataType());
  }
  if (n.hasInput(3)) options.axes = n[3];
  const std::string_view attribute = n.version() < 2 ? "paddings" : "pads";
  const SDVariable pads = n.has(attribute) ? n.inputOrAttribute(1, attribute) : n[1];
  const Variables ends = split(pads, 2);
  return nn::pad(n[0], ends[0], ends[1], options);
}

Variables splitRow(const ForeignNode& n) {
  const auto count = static_cast<int64_t>(n.outputCount());
  const int64_t axis = n.integer("axis", 0);
  if (n.integer("num_outputs", count) != count) {
    fail("its num_outputs is {}, but it has {} outputs", n.integer("num_outputs", count), count);
  }
  const SDVariable sizes = n.inputOrAttribute(1, "split");
  if (!sizes) return split(n[0], count, axis);
  // In opset 1 they have the data's type.
  return splitV(n[0], reshape(n.version() < 2 ? castTo(sizes, DType::i64) : sizes, {count}), axis);
}

/// Below opset 6 it repeats along one axis. That and the count have the data's type.
SDVariable tileRow(const ForeignNode& n) {
  if (n.version() >= 6 || !n.hasInput(2)) return tile(n[0], n[1]);
  const auto number = [&](size_t input) { return castTo(scalar(n[input]), DType::i64); };
  return tile(n[0], scatter(onesLike(shape(n[0])), number(2), number(1)));
}

BlockOrder blockOrder(const ForeignNode& n) {
  return n.choice<BlockOrder>("mode", {{"DCR", BlockOrder::blocksFirst}, {"CRD", BlockOrder::channelsFirst}});
}

/// A crop removes, and a pad adds, the smaller half at the start. That is how integers divide.
SDVariable centerCropPad(const ForeignNode& n) {
  const SDVariable axes = n.inputOrAttribute(2, "axes");
  const SDVariable growth = castTo(n[1], DType::i64) - (axes ? gather(shape(n[0]), axes) : shape(n[0]));
  return nn::pad(n[0], growth / 2, growth - growth / 2, {.axes = axes});
}

void addRearrangements(Translators& table) {
  table.add("Pad", "pad", padRow);
  table.add("CenterCropPad", "pad", centerCropPad);
  table.add("Split", "split", splitRow);
  table.add("Tile", "", tileRow);
  table.add("ReverseSequence", "gather_elements", [](const ForeignNode& n) {
    return reverseSequence(n[0], n[1], n.integer("time_axis", 0), n.integer("batch_axis", 1));
  });
  table.add("DepthToSpace", "",
            [](const ForeignNode& n) { return cnn::depthToSpace(n[0], n.attr<int64_t>("blocksize"), blockOrder(n)); });
  table.add("SpaceToDepth", "",
            [](const ForeignNode& n) { return cnn::spaceToDepth(n[0], n.attr<int64_t>("blocksize"), blockOrder(n)); });
}

Variables topKRow(const ForeignNode& n) {
  const Operand k = n.has("k") ? Operand(n.attr<int64_t>("k")) : n[1];
  const SortOrder order = n.flag("largest", true) ? SortOrder::descending : SortOrder::ascending;
  const Sorted top = topK(n[0], k, n.integer("axis", -1), order);
  return {top.values, top.indices};
}

Translator extremeRow(SDVariable (*builder)(const SDVariable&, int64_t, KeepDims, Tie)) {
  return [builder](const ForeignNode& n) {
    return builder(n[0], n.integer("axis", 0), n.flag("keepdims", true) ? KeepDims::yes : KeepDims::no,
                   n.flag("select_last_index") ? Tie::last : Tie::first);
  };
}

Translator cumulativeRow(SDVariable (*builder)(const SDVariable&, const Operand&, const CumulativeOptions&)) {
  return [builder](const ForeignNode& n) {
    return builder(n[0], n[1], {.exclusive = n.flag("exclusive"), .reverse = n.flag("reverse")});
  };
}

void addOrderings(Translators& table) {
  table.add("TopK", "top_indices", topKRow);
  table.add("ArgMax", "argmax", extremeRow(argmax));
  table.add("ArgMin", "argmin", extremeRow(argmin));
  table.add("CumSum", "cumsum", cumulativeRow(cumsum));
  table.add("CumProd", "cumprod", cumulativeRow(cumprod));
}

SDVariable eyeLike(const ForeignNode& n) {
  const SDVariable& x = n[0];
  if (x.hasRank() && x.rank() != 2) fail("it needs a matrix, but got {}", typeOf(x));
  return eye(sizeAt(x, 0), sizeAt(x, 1), typeIn(n, "dtype", x.dataType()), n.integer("k", 0));
}

SDVariable oneHotRow(const ForeignNode& n) {
  const SDVariable depth = castTo(scalar(n[1]), DType::i64);
  SDVariable indices = castTo(n[0], DType::i64);
  if (n.version() >= 11) indices = where(indices < 0, indices + depth, indices);
  const Variables offAndOn = unstack(reshape(n[2], {2}));
  return where(oneHot(indices, depth, n.integer("axis", -1), DType::boolean), offAndOn[1], offAndOn[0]);
}

SDVariable trilu(const ForeignNode& n) {
  const Operand diagonal = n.hasInput(1) ? Operand(n[1]) : 0;
  return n.flag("upper", true) ? linalg::triu(n[0], diagonal) : linalg::tril(n[0], diagonal);
}

void addGenerators(Translators& table) {
  table.add("Range", "iota", [](const ForeignNode& n) { return range(scalar(n[0]), scalar(n[1]), scalar(n[2])); });
  table.add("EyeLike", "", eyeLike);
  table.add("OneHot", "", oneHotRow);
  table.add("Trilu", "", trilu);
}

Variables uniqueRow(const ForeignNode& n) {
  UniqueOptions options{.sorted = n.flag("sorted", true)};
  if (n.has("axis")) options.axis = n.attr<int64_t>("axis");
  const Unique found = unique(n[0], options);
  return {found.values, found.indices, found.inverse, found.counts};
}

void addSelections(Translators& table) {
  table.add("NonZero", "nonzero", [](const ForeignNode& n) { return transpose(nonzero(n[0])); });
  table.add("Compress", "gather", [](const ForeignNode& n) {
    return compress(n.has("axis") ? n[0] : flat(n[0]), n[1], n.integer("axis", 0));
  });
  table.add("Unique", "unique_indices", uniqueRow);
}

}  // namespace

void addIndexing(Translators& table) {
  addGathers(table);
  addRearrangements(table);
  addOrderings(table);
  addGenerators(table);
  addSelections(table);
}

}  // namespace dodiff::onnx_ops
