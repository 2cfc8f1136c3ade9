#include "ops/formats/onnx/translators/containers.h"

#include "graph/support/lists.h"
#include "ops/formats/onnx/containers/pieces.h"
#include "ops/formats/onnx/translators/control_flow.h"
#include "ops/support/family.h"

namespace dodiff::onnx_ops {
namespace {

std::string inputName(size_t index) { return fmt::format("its input {}", index); }

SDVariable inputOr(const ContainerNode& n, size_t index, int64_t fallback) {
  const SDVariable given = n.tensorOrNone(index);
  return given ? given : n.node.constant(Tensor::scalar(fallback));
}

Bindings constructSequence(const ContainerNode& n) {
  Variables items;
  for (size_t i = 0; i < n.inputs.size(); ++i) items.push_back(n.tensor(i));
  return {Sequence::listed(items)};
}

Bindings insertItem(const ContainerNode& n) {
  const Sequence sequence = n.sequence(0);
  const SDVariable position = n.tensorOrNone(2);
  return {position ? sequence.inserted(n.tensor(1), position) : sequence.followedBy(Sequence::listed({n.tensor(1)}))};
}

Bindings splitTensor(const ContainerNode& n) {
  const KeepDims keep = n.node.flag("keepdims", true) ? KeepDims::yes : KeepDims::no;
  return {splitToSequence(n.tensor(0), inputOr(n, 1, 1), n.node.integer("axis", 0), keep)};
}

Bindings joinSequence(const ContainerNode& n) {
  return {(n.node.flag("new_axis") ? stackItems : concatItems)(n.sequence(0), n.node.attr<int64_t>("axis"))};
}

Bindings makeOptional(const ContainerNode& n) { return {asOptional(n.input(0)).isEmpty() ? Optional() : n.input(0)}; }

Bindings hasElement(const ContainerNode& n) {
  const Optional optional = asOptional(n.input(0));
  return {optional.isPresent ? optional.isPresent : n.node.constant(Tensor::scalar(!optional.isEmpty()))};
}

}  // namespace

SDVariable ContainerNode::tensorOrNone(size_t index) const { return tensorOf(input(index), inputName(index)); }

SDVariable ContainerNode::tensor(size_t index) const {
  const SDVariable given = tensorOrNone(index);
  if (!given) fail("{} is missing", inputName(index));
  return given;
}

Sequence ContainerNode::sequence(size_t index) const { return sequenceOf(input(index), inputName(index)); }

const std::map<std::string, ContainerOp, std::less<>>& containerOps() {
  using C = const ContainerNode&;
  constexpr size_t kAny = SIZE_MAX;
  static const std::map<std::string, ContainerOp, std::less<>> table = {
      {"ConcatFromSequence", {"", 1, joinSequence}},
      {"If", {"if", 1, translateIf}},
      {"Loop", {"loop", kAny, translateLoop}},
      {"Optional", {"", 1, makeOptional}},
      {"OptionalGetElement", {"", 1, [](C n) { return Bindings{elementOf(n.input(0))}; }}},
      {"OptionalHasElement", {"", 1, hasElement}},
      {"SequenceAt", {"", 2, [](C n) { return Bindings{n.sequence(0).at(n.tensor(1))}; }}},
      {"SequenceConstruct", {"", kAny, constructSequence}},
      {"SequenceEmpty", {"", 0, [](C) { return Bindings{Sequence()}; }}},
      {"SequenceErase", {"", 2, [](C n) { return Bindings{n.sequence(0).erased(inputOr(n, 1, -1))}; }}},
      {"SequenceInsert", {"", 3, insertItem}},
      {"SequenceLength", {"", 1, [](C n) { return Bindings{n.sequence(0).length(n.node.graph())}; }}},
      {"SequenceMap", {"", kAny, translateSequenceMap}},
      {"SplitToSequence", {"", 2, splitTensor}},
  };
  return table;
}

}  // namespace dodiff::onnx_ops
