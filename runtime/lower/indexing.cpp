#include "runtime/lower/indexing.h"

#include "graph/structure.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/move_rows.h"
#include "runtime/kernel_support/matrices.h"
#include "runtime/lower/in_place.h"

namespace dodiff {
namespace {

using Addresses = std::span<std::byte* const>;

/// Drops the last axes for as long as the array only repeats along them and `mayDrop(axis)`. Returns how many times
/// each element came.
int64_t dropRepeats(Layout& layout, const auto& mayDrop) {
  int64_t times = 1;
  while (layout.rank() > 0 && (layout.strides.back() == 0 || layout.sizes.back() == 1) && mayDrop(layout.rank() - 1)) {
    times *= layout.sizes.back();
    layout.sizes.pop_back();
    layout.strides.pop_back();
  }
  return times;
}

/// Finds the places of a gather or scatter. Indices of elements that repeat along whole rows, as PyTorch's `gather` and
/// `scatter_add` need them, are read once for each row.
class PlaceFinder {
 public:
  PlaceFinder(FragmentBuilder& builder, const Node& node, const Sizes& array, Array indices)
      : node_(&node), array_(array) {
    if (node.is(kGatherElements) || node.is(kScatterElements)) {
      const size_t indexed = normalizeAxis(node.attributes.get<int64_t>("axis"), array.size());
      const Sizes sizes = indices.sizes();
      rowWidth_ =
          dropRepeats(indices.layout, [&](size_t axis) { return axis > indexed && sizes[axis] == array[axis]; });
      array_.resize(indices.layout.rank());
      attribute_ = static_cast<int64_t>(indexed);
    } else {
      attribute_ = node.attributes.get<int64_t>(addressingOf(node).attribute);
    }
    indices_ = builder.rowMajor(indices);
  }

  /// The kernel's operand.
  const Array& indices() const { return indices_; }

  Places in(const std::byte* indices) const {
    const std::span bytes(indices, bytesOf(indices_.dtype, indices_.sizes()));
    const Tensor list = asPlainIndices(Tensor::borrowBytes(indices_.dtype, indices_.sizes(), bytes));
    return addressingOf(*node_).places(array_, list, attribute_).widenedBy(rowWidth_);
  }

 private:
  const Node* node_;
  /// Without the axes of a row.
  Sizes array_;
  int64_t rowWidth_ = 1;
  int64_t attribute_ = 0;
  Array indices_;
};

/// All of an array, as the longest rows that are contiguous.
Places rowsOf(const Layout& layout) {
  size_t outer = layout.rank();
  int64_t width = 1;
  while (outer > 0 && (layout.strides[outer - 1] == width || layout.sizes[outer - 1] == 1))
    width *= layout.sizes[--outer];
  const Offsets rows(layout, 0, outer);
  return {rows.count(), width,
          [rows](int64_t first, std::span<int64_t> starts) { rows.list(first, std::ssize(starts), 0, starts.data()); }};
}

std::function<std::string()> signatureOf(const LowerContext& c) {
  return [node = &c.node()] { return structureOf(*node); };
}

/// `updatesIn(addresses)` finds the updates in the operands `sources`.
Arrays emitScatter(const LowerContext& c, const Node& scatter, const Array& array, const Array& indices,
                   const Arrays& sources, const auto& updatesIn) {
  const PlaceFinder finder(c.builder(), scatter, array.sizes(), indices);
  const auto launch = [=, dtype = array.dtype, mode = scatterModeOf(scatter),
                       bytes = bytesOf(array.dtype, array.sizes())](Addresses at, std::byte*) {
    scatterRows(dtype, mode, updatesIn(at.subspan(2)), finder.in(at[1]), {at.back(), bytes});
  };
  return emitInPlace(c, {.implementation = "scatter rows", .launch = launch, .signature = signatureOf(c)},
                     joined(Arrays{array, finder.indices()}, sources));
}

}  // namespace

Arrays lowerGather(const LowerContext& c) {
  FragmentBuilder& builder = c.builder();
  const PlaceFinder finder(builder, c.node(), c.sizes(), c.operand(1));
  const Array array = builder.rowMajor(c.operand());
  const Array result = c.allocateResult();
  const auto launch = [finder, dtype = c.dtype()](Addresses at, std::byte*) {
    gatherRows(dtype, at[0], finder.in(at[1]), at[2]);
  };
  builder.emit({.implementation = "gather rows", .launch = launch, .signature = signatureOf(c)},
               {array, finder.indices()}, {result});
  return {result};
}

Arrays lowerScatter(const LowerContext& c) {
  // Updates often come as a slice or a broadcast, from the gradient of a concat or of a sum.
  constexpr int64_t kShortRow = 8;
  const Array& given = c.operand(2);
  const Array updates = rowsOf(given.layout).width < kShortRow ? c.builder().rowMajor(given) : given;
  return emitScatter(c, c.node(), c.operand(), c.operand(1), {updates},
                     [rows = rowsOf(updates.layout)](Addresses at) { return Updates{at[0], rows}; });
}

Arrays lowerFusedScatter(const LowerContext& c, const Arrays& leaves) {
  FragmentBuilder& builder = c.builder();
  const Graph& region = *c.region(0);
  const Node& gather = *std::ranges::find_if(region.nodes(), isGather);
  const Node& scatter = region.producer(region.outputs()[0]);
  const Array& table = leaves[gather.inputs[0]];
  const PlaceFinder finder(builder, gather, table.sizes(), leaves[gather.inputs[1]]);
  Arrays sources = {builder.rowMajor(table), finder.indices()};

  int64_t factorWidth = 0;
  if (const Node& product = region.producer(scatter.inputs[2]); &product != &gather) {
    Array factors = leaves[product.inputs[product.inputs[0] == gather.outputs[0] ? 1 : 0]];
    factors.layout = factors.layout.broadcastTo(builder.binding().sizesOf(region.type(product.outputs[0])));
    factorWidth = dropRepeats(factors.layout, [](size_t) { return true; });
    sources.push_back(builder.rowMajor(factors));
  }
  const auto updatesIn = [=, name = region.describe(gather)](Addresses at) {
    Places places = finder.in(at[1]);
    places.locate = [&name, locate = std::move(places.locate)](int64_t first, std::span<int64_t> starts) {
      withContext([&] { return name; }, [&] { locate(first, starts); });
    };
    return Updates{at[0], std::move(places), factorWidth > 0 ? at[2] : nullptr, factorWidth};
  };
  return emitScatter(c, scatter, leaves[scatter.inputs[0]], leaves[scatter.inputs[1]], sources, updatesIn);
}

}  // namespace dodiff
