#include "ops/formats/onnx/translators/sequences.h"

#include <dodiff/slicing.h>

#include "graph/settable.h"
#include "graph/tensor/limits.h"
#include "ops/support/family.h"

namespace dodiff::onnx_ops {
namespace {

int64_t knownInteger(const SDVariable& value, std::string_view purpose) {
  const Tensor* known = knownValue(value);
  if (known == nullptr) fail("{} must not depend on the inputs: sequences are unrolled on import", purpose);
  if (valueMayChange(value)) fixValue(value, "sequences are unrolled on import");
  return known->item<int64_t>();
}

/// The position in input `index`, which may count from the end. `last` is the greatest that is allowed, and the
/// default.
int64_t positionIn(const Variables& items, const ForeignNode& n, size_t index, int64_t last) {
  const int64_t given = n.hasInput(index) ? knownInteger(n[index], "the position") : last;
  const int64_t position = given < 0 ? given + std::ssize(items) : given;
  if (position < 0 || position > last) fail("the position {} is out of range for {} items", given, items.size());
  return position;
}

int64_t checkedLength(int64_t length) {
  checkLimit(&Limits::expandedNodes, length, "its sequence would expand to");
  return length;
}

/// The size of each piece, as a vector of one element.
Variables pieceSizes(const ForeignNode& n, int64_t axis) {
  const SDVariable sizes = n.hasInput(1) ? castTo(n[1], DType::i64) : n.constant(Tensor::scalar<int64_t>(1));
  Variables pieces;
  if (sizes.rank() > 0) {
    const int64_t count = checkedLength(knownInteger(size(sizes), "the number of pieces"));
    for (int64_t i = 0; i < count; ++i) pieces.push_back(stridedSlice(sizes, {i}, {i + 1}, {1}));
    return pieces;
  }
  const int64_t each = knownInteger(sizes, "the size of the pieces");
  if (each < 1) fail("the size of the pieces must be positive, not {}", each);
  const int64_t total = knownInteger(sizeAt(n[0], axis), "the size of the axis");
  pieces.resize(checkedLength((total / each) + (total % each == 0 ? 0 : 1)), reshape(sizes, {1}));
  return pieces;
}

Binding splitToSequence(Variables items, const ForeignNode& n) {
  const int64_t axis = n.integer("axis", 0);
  const bool keepsAxis = n.flag("keepdims", true) || n.hasInput(1);
  SDVariable begin = toVariable({0}, n[0]);
  for (const SDVariable& length : pieceSizes(n, axis)) {
    const SDVariable end = begin + length;
    const SDVariable piece = stridedSlice(n[0], std::exchange(begin, end), end, {1}, {axis});
    items.push_back(keepsAxis ? piece : squeeze(piece, {axis}));
  }
  return items;
}

Binding concatFromSequence(Variables items, const ForeignNode& n) {
  const auto axis = n.attr<int64_t>("axis");
  for (SDVariable& item : items) item = n.flag("new_axis") ? expandDims(item, {axis}) : item;
  return concat(items, axis);
}

Binding insert(Variables items, const ForeignNode& n) {
  items.insert(items.begin() + positionIn(items, n, 2, std::ssize(items)), n[1]);
  return items;
}

Binding erase(Variables items, const ForeignNode& n) {
  items.erase(items.begin() + positionIn(items, n, 1, std::ssize(items) - 1));
  return items;
}

}  // namespace

const std::map<std::string, SequenceOp, std::less<>>& sequenceOps() {
  using N = const ForeignNode&;
  // NOLINTBEGIN(performance-unnecessary-value-param): they all have one signature
  static const std::map<std::string, SequenceOp, std::less<>> table = {
      {"ConcatFromSequence", concatFromSequence},
      {"SequenceAt",
       [](Variables items, N n) -> Binding { return items[positionIn(items, n, 1, std::ssize(items) - 1)]; }},
      {"SequenceConstruct", [](Variables, N n) -> Binding { return n.inputs(); }},
      {"SequenceEmpty", [](Variables, N) -> Binding { return Variables{}; }},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", [](Variables items, N n) -> Binding { return n.constant(Tensor::scalar(std::ssize(items))); }},
      {"SplitToSequence", splitToSequence},
  };
  // NOLINTEND(performance-unnecessary-value-param)
  return table;
}

}  // namespace dodiff::onnx_ops
