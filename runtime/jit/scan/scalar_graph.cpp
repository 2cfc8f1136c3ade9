#include "runtime/jit/scan/scalar_graph.h"

#include <algorithm>
#include <cstring>

#include "graph/structure.h"
#include "graph/support/lists.h"
#include "ops/support/known_ops.h"
#include "passes/fusion/loop_domain.h"
#include "runtime/jit/casts.h"
#include "runtime/jit/formulas.h"
#include "runtime/jit/loop.h"

namespace dodiff::jit {
namespace {

/// A mask fills its lane, whatever the width.
bool isRepeatedIn(Expr lane, DType dtype) {
  return lane.width() == Width::bits64 && byteSize(dtype) < 8 && dtype != DType::boolean;
}

Expr inBothHalves(Expr value, DType dtype) { return isRepeatedIn(value, dtype) ? value | (value << 32) : value; }
Expr inLowHalf(Expr value, DType dtype) { return isRepeatedIn(value, dtype) ? value >> 32 : value; }

Sizes commonSizes(const std::vector<ScalarArray>& arrays) {
  Sizes sizes;
  for (const ScalarArray& array : arrays) {
    if (array.sizes.size() > sizes.size()) sizes.insert(sizes.begin(), array.sizes.size() - sizes.size(), 1);
    for (auto size = sizes.end() - std::ssize(array.sizes); const int64_t own : array.sizes) {
      *size = std::max(*size, own);
      ++size;
    }
  }
  return sizes;
}

}  // namespace

ScalarArray ScalarArray::viewed(const Layout& view) const {
  ScalarArray result{.dtype = dtype, .sizes = Sizes(view.sizes.begin(), view.sizes.end())};
  ScalarGraph::checkSize(result.sizes);
  forEachRow({view}, [&](const Row& row) {
    for (int64_t i = 0; i < row.length; ++i) result.elements.push_back(elements[row.at(0, i)]);
  });
  return result;
}

void ScalarGraph::checkSize(const Sizes& sizes) {
  const int64_t count = elementCount(sizes);
  if (count == 0 || count > kMaxSize) throw CannotUnroll{};
}

ScalarArray ScalarGraph::constant(const Tensor& tensor) {
  checkSize(tensor.shape());
  const DType dtype = tensor.dataType();
  ScalarArray array{.dtype = dtype, .sizes = tensor.shape()};
  for (size_t offset = 0; offset < tensor.bytes().size(); offset += byteSize(dtype)) {
    array.elements.push_back(intern({.dtype = dtype, .immediate = laneBitsOf(&tensor.bytes()[offset], dtype)}));
  }
  return array;
}

ScalarArray ScalarGraph::input(size_t index, DType dtype, const Sizes& sizes) {
  checkSize(sizes);
  ScalarArray array{.dtype = dtype, .sizes = sizes};
  ScalarOp op{.kind = ScalarOp::Kind::input, .dtype = dtype, .source = static_cast<uint32_t>(index)};
  for (; std::cmp_less(op.immediate, elementCount(sizes)); ++op.immediate) array.elements.push_back(intern(op));
  return array;
}

ScalarArray ScalarGraph::apply(const OpDef& op, const std::vector<ScalarArray>& operands,
                               const Attributes& attributes) {
  const NodeId formula = formulaFor(op, mapped(operands, std::mem_fn(&ScalarArray::dtype)), attributes);
  const DType dtype = formulas_.type(formulas_.node(formula).outputs[0]).dtype;
  return applyToEach({.kind = ScalarOp::Kind::formula, .dtype = dtype, .source = formula}, operands);
}

ScalarArray ScalarGraph::mulAdd(const ScalarArray& a, const ScalarArray& b, const ScalarArray& c) {
  if (!isFloat(a.dtype)) return apply(kAdd, {apply(kMul, {a, b}), c});
  return applyToEach({.kind = ScalarOp::Kind::mulAdd, .dtype = a.dtype}, {a, b, c});
}

Expr ScalarGraph::emit(const ScalarOp& op, std::vector<Expr> args, ProgramBuilder& builder) const {
  const Node* node = op.kind == ScalarOp::Kind::formula ? &formulas_.node(op.source) : nullptr;
  const bool is64Bit = node != nullptr ? has64BitLanes(formulas_, *node) : byteSize(op.dtype) == 8;
  const ScopedValue onHalves(builder.onHalves, builder.width() == Width::bits64 && !is64Bit);
  if (op.kind == ScalarOp::Kind::constant) return builder.constant(op.immediate);
  if (node == nullptr) return jit::mulAdd(args[0], args[1], args[2]);
  for (size_t i = 0; i < args.size(); ++i) args[i] = inLowHalf(args[i], formulas_.type(node->inputs[i]).dtype);
  return inBothHalves(applyFormula(formulas_, *node, std::move(args)), op.dtype);
}

ScalarOp ScalarGraph::functionOf(std::span<const Scalar> alike) const {
  ScalarOp function = ops_[alike[0]];
  for (size_t i = 0; i < function.args.size() && function.args[i] != kNone; ++i) {
    const Scalar arg = function.args[i];
    const bool isShared = std::ranges::all_of(alike, [&](Scalar other) { return ops_[other].args[i] == arg; });
    if (!isShared || ops_[arg].kind != ScalarOp::Kind::constant) function.args[i] = kVariable;
  }
  return function;
}

int64_t ScalarGraph::instructionsOf(const ScalarOp& function) const {
  const auto [entry, isNew] = instructionCounts_.try_emplace(function);
  if (!isNew) return entry->second;
  ProgramBuilder builder(Width::bits64, std::vector<Access>(function.args.size()));
  std::vector<Expr> args;
  for (const Scalar arg : function.args) {
    if (arg != kNone) args.push_back(arg == kVariable ? builder.load(args.size()) : emit(ops_[arg], {}, builder));
  }
  builder.write(Opcode::store, 0, emit(function, args, builder));
  const int64_t accesses = std::ranges::count(function.args, kVariable) + 1;
  return entry->second = costOf(builder.finish()) - accesses;
}

int64_t ScalarGraph::elementwiseInstructions() const {
  int64_t count = 0;
  for (Scalar scalar = 0; scalar < std::ssize(ops_); ++scalar) {
    if (ops_[scalar].kind == ScalarOp::Kind::formula) count += instructionsOf(functionOf({&scalar, 1}));
  }
  return count;
}

Scalar ScalarGraph::intern(const ScalarOp& op) {
  const auto [entry, isNew] = known_.try_emplace(op, static_cast<Scalar>(ops_.size()));
  if (isNew) ops_.push_back(op);
  if (std::ssize(ops_) > kMaxSize) throw CannotUnroll{};
  return entry->second;
}

NodeId ScalarGraph::formulaFor(const OpDef& op, const DTypes& dtypes, const Attributes& attributes) {
  std::string key = structureOf(Node{.op = &op, .attributes = attributes});
  for (const DType dtype : dtypes) key.append(" ").append(toString(dtype));
  const auto [entry, isNew] = knownFormulas_.try_emplace(key);
  if (!isNew) return entry->second;
  const ValueIds operands = mapped(dtypes, [&](DType dtype) { return formulas_.addPlaceholder({dtype, Shape{}}); });
  const Node& node = formulas_.add(op, operands, attributes);
  if (!canFuse(formulas_, node)) throw CannotUnroll{};
  return entry->second = formulas_.value(node.outputs[0]).producer;
}

std::optional<Scalar> ScalarGraph::withoutBlank(const ScalarOp& op) const {
  if (op.kind != ScalarOp::Kind::formula || !formulas_.node(op.source).is(kAdd)) return std::nullopt;
  const ScalarOp blank{.dtype = op.dtype, .source = kBlank};
  if (ops_[op.args[0]] == blank) return op.args[1];
  return ops_[op.args[1]] == blank ? std::optional(op.args[0]) : std::nullopt;
}

ScalarArray ScalarGraph::applyToEach(ScalarOp op, const std::vector<ScalarArray>& operands) {
  ScalarArray result{.dtype = op.dtype, .sizes = commonSizes(operands)};
  const auto whole =
      mapped(operands, [&](const ScalarArray& x) { return x.viewed(x.layout().broadcastTo(result.sizes)); });
  for (size_t i = 0; i < whole[0].elements.size(); ++i) {
    for (size_t k = 0; k < whole.size(); ++k) op.args.at(k) = whole[k].elements[i];
    const std::optional<Scalar> same = withoutBlank(op);
    result.elements.push_back(same ? *same : intern(op));
  }
  return computed_.emplace_back(std::move(result));
}

uint64_t laneBitsOf(const std::byte* element, DType dtype) {
  if (dtype == DType::boolean) return *element != std::byte{0} ? kAllBits : 0;
  uint64_t bits = 0;
  std::memcpy(&bits, element, byteSize(dtype));
  return byteSize(dtype) == 8 ? bits : bits | (bits << 32);
}

Expr afterLoad(Expr loaded, DType dtype) { return inBothHalves(fromMemory(loaded, dtype), dtype); }

Expr beforeStore(Expr value, DType dtype) { return toMemory(inLowHalf(value, dtype), dtype); }

}  // namespace dodiff::jit
