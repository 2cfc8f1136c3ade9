#include "ops/formats/onnx/containers/sequence.h"

#include <dodiff/arrange.h>
#include <dodiff/control_flow.h>
#include <dodiff/indexing.h>
#include <dodiff/ordering.h>
#include <dodiff/slicing.h>

#include "graph/settable.h"
#include "graph/support/lists.h"
#include "graph/tensor/polynomial.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::onnx_ops {
namespace {

using Form = ItemPacking::Form;

/// The width of the mixed form's shapes.
constexpr int64_t kMostAxes = 16;

Form formOf(const Variables& parts) { return static_cast<Form>(parts.size()); }

Variables mixedParts(const SDVariable& elements, const SDVariable& shapes) {
  const SDVariable count = sizesOf(shapes, 0, 1);
  const SDVariable width = sizeAt(shapes, 1);
  const SDVariable rank =
      require(width, width <= kMostAxes, fmt::format("items of unknown or mixed ranks have up to {} axes", kMostAxes));
  const SDVariable ones = broadcastTo(scalarLike(shapes, 1), joinSizes({count, kMostAxes - rank}));
  return {elements, reshape(concat({shapes, ones}, 1), joinSizes({count, kMostAxes})), broadcastTo(rank, count)};
}

/// The same items in that form, which is no earlier than theirs.
Variables inForm(Form form, Variables parts) {
  if (formOf(parts) == Form::stacked && form != Form::stacked) {
    const SDVariable stack = parts[0];
    parts = {flattened(stack), broadcastTo(sizesOf(stack, 1), joinSizes({sizeAt(stack, 0), stack.rank() - 1}))};
  }
  return formOf(parts) == form ? parts : mixedParts(parts[0], parts[1]);
}

Variables partsOfOne(const SDVariable& item) {
  return item.hasRank() ? Variables{expandDims(item, {0})} : mixedParts(flattened(item), expandDims(shape(item), {0}));
}

Variables partsOfNone(Graph& graph, const ItemPacking& packing) {
  return inForm(packing.form,
                {standIn(graph, {packing.item.dtype, joined(Shape{0}, packing.item.shape.value_or(Shape{}))})});
}

/// In each form, the parts of sequences join along axis 0.
Variables joinedParts(const std::vector<Variables>& sequences) {
  if (sequences.size() == 1) return sequences[0];
  Variables parts;
  for (size_t i = 0; i < sequences[0].size(); ++i) {
    parts.push_back(concat(mapped(sequences, [&](const Variables& each) { return each[i]; }), 0));
  }
  return parts;
}

/// Whether a position may be the length itself, as that of an insertion.
enum class End : uint8_t { excluded, included };

/// Throws if what is known of the two leaves no way for the position to be in range.
void checkKnownPosition(const SDVariable& position, const SDVariable& length, End end) {
  if (knownValue(length) == nullptr) return;
  const auto count = knownValue(length)->item<int64_t>();
  const int64_t last = end == End::included ? count : count - 1;
  if (last < 0) throw MissingElement("the sequence is empty");
  if (knownValue(position) == nullptr) return;
  if (const auto given = knownValue(position)->item<int64_t>(); given < -count || given > last) {
    throw MissingElement(fmt::format("the position {} is out of range for {} items", given, count));
  }
}

/// A position in a sequence, counted from its start.
class Place {
 public:
  Place(const Sequence& sequence, const SDVariable& position, End end)
      : given_(integerBeside(position, position)), length_(sequence.length(Graph::of(position))), end_(end) {
    checkKnownPosition(given_, length_, end);
    const std::optional<int64_t> known = sequence.items() != nullptr ? fixedIfKnown(given_) : std::nullopt;
    if (known) inList = *known < 0 ? *known + std::ssize(*sequence.items()) : *known;
  }

  const SDVariable& length() const { return length_; }
  /// As the file gives it, for a gather, which checks it.
  const SDVariable& given() const { return given_; }
  SDVariable checked() const {
    const SDVariable fits = (given_ >= -length_) & (end_ == End::included ? given_ <= length_ : given_ < length_);
    const SDVariable position = require(given_, fits, "the position must lie in the sequence");
    return where(position < 0, position + length_, position);
  }

  /// Set if the sequence is a list and the position is known.
  std::optional<int64_t> inList;

 private:
  SDVariable given_;
  SDVariable length_;
  End end_;
};

SDVariable startsOf(const SDVariable& lengths) { return cumsum(lengths, 0, {.exclusive = true}); }

}  // namespace

ItemPacking ItemPacking::of(const Type& item) { return {item.shape ? Form::stacked : Form::mixed, item}; }

std::optional<ItemPacking> ItemPacking::common(const std::optional<ItemPacking>& a,
                                               const std::optional<ItemPacking>& b) {
  if (!a || !b) return a ? a : b;
  const Type& first = a->item;
  const Type& second = b->item;
  if (first.dtype != second.dtype) fail("a sequence has one element type, so it cannot hold {} and {}", first, second);
  if (!first.shape || !second.shape || first.shape->size() != second.shape->size()) return of({first.dtype});
  if (a->form == Form::stacked && b->form == Form::stacked && first == second) return a;
  return ItemPacking{Form::ragged, {first.dtype, unknownShape(first.shape->size())}};
}

Sequence Sequence::listed(Variables items, const SDVariable& stack) {
  Sequence sequence;
  sequence.items_ = std::make_shared<const Variables>(std::move(items));
  if (stack) sequence.parts_ = {stack};
  return sequence;
}

Sequence Sequence::packed(Variables parts) {
  Sequence sequence;
  sequence.items_.reset();
  sequence.parts_ = std::move(parts);
  return sequence;
}

Sequence Sequence::ofOneRank(const SDVariable& elements, const SDVariable& shapes) {
  return packed(shapes.getShape()[1].isNumber() ? Variables{elements, shapes} : mixedParts(elements, shapes));
}

std::optional<ItemPacking> Sequence::packing() const {
  if (parts_.empty()) {
    std::optional<ItemPacking> common;
    for (const SDVariable& item : *items_) common = ItemPacking::common(common, ItemPacking::of(typeOf(item)));
    return common;
  }
  ItemPacking packing{formOf(parts_), {parts_[0].dataType()}};
  if (packing.form == Form::stacked) packing.item.shape = partOf(parts_[0].getShape(), 1);
  if (packing.form == Form::ragged) packing.item.shape = unknownShape(parts_[1].getShape()[1].number());
  return packing;
}

Variables Sequence::parts(Graph& graph, const ItemPacking& packing) const {
  if (!parts_.empty()) return inForm(packing.form, parts_);
  if (items_->empty()) return partsOfNone(graph, packing);
  return joinedParts(mapped(*items_, [&](const SDVariable& item) { return inForm(packing.form, partsOfOne(item)); }));
}

Variables Sequence::parts() const { return parts_.empty() ? parts(Graph::of(items_->at(0)), *packing()) : parts_; }

SDVariable Sequence::length(Graph& graph) const {
  return items_ ? graph.handle(graph.addConstant(Tensor::scalar(std::ssize(*items_)))) : sizeAt(parts_.back(), 0);
}

SDVariable Sequence::at(const SDVariable& position) const {
  const Place place(*this, position, End::excluded);
  if (place.inList) return (*items_)[*place.inList];
  const Variables all = parts();
  if (formOf(all) == Form::stacked) return gather(all[0], place.given());
  const SDVariable index = place.checked();
  const SDVariable counts = prod(all[1], {1});
  const SDVariable entry = expandDims(index, {0});
  const SDVariable begin = gather(startsOf(counts), entry);
  const SDVariable sizes = gather(all[1], index);
  return reshape(stridedSlice(all[0], begin, begin + gather(counts, entry), {1}),
                 formOf(all) == Form::ragged ? sizes : stridedSlice(sizes, {0}, gather(all[2], entry), {1}));
}

Sequence Sequence::inserted(const SDVariable& item, const SDVariable& position) const {
  const Place place(*this, position, End::included);
  if (place.inList) {
    Variables items = *items_;
    items.insert(items.begin() + *place.inList, item);
    return listed(items);
  }
  const SDVariable index = place.checked();
  const SDVariable places = iota(place.length() + 1);
  const SDVariable sources = where(places == index, place.length(), places - castTo(places > index, DType::i64));
  return followedBy(listed({item})).selected(sources);
}

Sequence Sequence::erased(const SDVariable& position) const {
  const Place place(*this, position, End::excluded);
  if (!place.inList) return selected(placesBeside(place.checked(), place.length()));
  Variables items = *items_;
  items.erase(items.begin() + *place.inList);
  return listed(items);
}

Sequence Sequence::followedBy(const Sequence& other) const {
  if (items_ && items_->empty()) return other;
  if (other.items_ && other.items_->empty()) return *this;
  if (items_ && other.items_) return listed(joined(*items_, *other.items_));
  Graph& graph = Graph::of((items_ ? other.parts_ : parts_)[0]);
  const ItemPacking common = *ItemPacking::common(packing(), other.packing());
  return packed(joinedParts({parts(graph, common), other.parts(graph, common)}));
}

Sequence Sequence::guardedBy(const SDVariable& token) const {
  return items_ ? listed(afterCheck(*items_, token)) : packed(afterCheck(parts_, token));
}

Sequence Sequence::selected(const SDVariable& places) const {
  Variables all = parts();
  const bool isStack = formOf(all) == Form::stacked;
  if (!isStack) {
    const SDVariable counts = prod(all[1], {1});
    all[0] = gatherRuns(all[0], gather(startsOf(counts), places), gather(counts, places));
  }
  for (size_t i = isStack ? 0 : 1; i < all.size(); ++i) all[i] = gather(all[i], places);
  return packed(all);
}

SDVariable standIn(Graph& graph, const Type& type) {
  const auto orZero = [](const Dim& size) { return hasUnknown(size) ? Dim(0) : size; };
  return broadcastTo(graph.handle(graph.addConstant(Tensor::zeros(type.dtype, {}))),
                     mapped(type.shape.value_or(Shape{}), orZero));
}

Variables afterCheck(const Variables& values, const SDVariable& token) {
  const auto same = [&] { return values; };
  return values.empty() || !canFail(token) ? values : ifCond(token, same, same);
}

SDVariable gatherRuns(const SDVariable& elements, const SDVariable& starts, const SDVariable& lengths) {
  const SDVariable shifts = repeat(starts - startsOf(lengths), lengths, 0);
  return gather(elements, shifts + iota(size(shifts)));
}

SDVariable placesBeside(const SDVariable& skipped, const SDVariable& count) {
  const SDVariable places = iota(count - 1);
  return places + castTo(places >= skipped, DType::i64);
}

std::optional<int64_t> fixedIfKnown(const SDVariable& integer) {
  const Tensor* known = knownValue(integer);
  if (known == nullptr) return std::nullopt;
  if (valueMayChange(integer)) fixValue(integer, "sequences are unrolled on import");
  return known->item<int64_t>();
}

}  // namespace dodiff::onnx_ops
