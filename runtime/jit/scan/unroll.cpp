#include "runtime/jit/scan/unroll.h"

#include <algorithm>
#include <ranges>

#include <dodiff/error.h>

#include "graph/bound.h"
#include "graph/evaluate.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/walk.h"
#include "ops/control_flow/ops.h"
#include "ops/math/reduce.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/slicing.h"
#include "runtime/jit/formulas.h"
#include "runtime/jit/scan/labels.h"

namespace dodiff::jit {
namespace {

/// `count` indices along one axis, from `first` on.
ScalarArray sliceOf(const ScalarArray& x, size_t axis, int64_t first, int64_t count = 1) {
  Layout view = x.layout();
  view.offset = first * view.strides[axis];
  view.sizes[axis] = count;
  return x.viewed(view);
}

class Unroller {
 public:
  Unroller(const Graph& body, const Node& scan, const Binding& binding, int64_t batch)
      : body_(body),
        binding_(binding),
        result_{.states = BodyParts(scan).states,
                .firstCapture = BodyParts(scan).firstCapture(),
                .hasCondition = scan.is(kLoop),
                .batch = batch},
        graph_(result_.graph),
        arrays_(body.valueCount()) {}

  UnrolledBody run() {
    const std::vector<bool> isNeeded = reachedNodes(body_, body_.outputs());
    for (const ValueId input : body_.inputs()) addInput(input);
    for (const ValueId leaf : leavesInMemory()) addInput(result_.leaves.emplace_back(leaf));
    for (NodeId id = 0; id < body_.nodes().size(); ++id) {
      const Node& node = body_.node(id);
      if (!isNeeded[id] || node.isLeaf()) continue;
      if (node.outputs.size() != 1) throw CannotUnroll{};
      BodyArray& array = arrays_[node.outputs[0]] = outlineOf(node.outputs[0]);
      array.scalars.elements = compute(node, array);
    }
    result_.outputs = mapped(body_.outputs(), [&](ValueId output) { return arrayOf(output); });
    return std::move(result_);
  }

 private:
  Sizes sizesOf(ValueId value) const { return binding_.sizesOf(body_.type(value)); }

  /// An array without its elements.
  BodyArray outlineOf(ValueId value) const {
    BodyArray array{.scalars = {.dtype = body_.type(value).dtype, .sizes = sizesOf(value)}};
    Sizes& sizes = array.scalars.sizes;
    for (size_t axis = 0; result_.batch > 0 && axis < sizes.size(); ++axis) {
      if (sizes[axis] % result_.batch != 0) continue;
      if (array.batchAxis) throw CannotUnroll{};
      array.batchAxis = axis;
      sizes[axis] /= result_.batch;
    }
    ScalarGraph::checkSize(sizes);
    return array;
  }

  /// Constants become part of the code, unless they have a batch axis. What follows from sizes stays out of it, so that
  /// it serves any number of steps.
  ValueIds leavesInMemory() const {
    ValueIds read = body_.outputs();
    for (const Node& node : body_.nodes()) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.op->traits.elementwise || node.op->role(i) == Role::data) read.push_back(node.inputs[i]);
      }
    }
    std::ranges::sort(read);
    read.erase(std::ranges::unique(read).begin(), read.end());
    std::erase_if(read, [&](ValueId id) {
      const Node& leaf = body_.producer(id);
      return !leaf.isLeaf() || leaf.is(kPlaceholder) || (leaf.is(kConstant) && !outlineOf(id).batchAxis);
    });
    return read;
  }

  void addInput(ValueId value) {
    BodyArray& array = arrays_[value] = outlineOf(value);
    array.scalars = graph_.input(result_.inputs.size(), array.scalars.dtype, array.scalars.sizes);
    result_.inputs.push_back(array);
  }

  const BodyArray& arrayOf(ValueId value) {
    BodyArray& array = arrays_[value];
    if (array.scalars.elements.empty()) array.scalars = graph_.constant(body_.value(value).constant.value());
    return array;
  }

  Tensor contentsOf(ValueId value) const {
    if (!body_.value(value).isKnownWhenBound()) throw CannotUnroll{};
    return bound(body_.value(value), binding_).constant.value();
  }

  std::vector<Scalar> compute(const Node& node, const BodyArray& outline) {
    const Traits& traits = node.op->traits;
    if (node.is(kIdentity)) return arrayOf(node.inputs[0]).scalars.elements;
    if (traits.elementwise) {
      const auto operands = mapped(node.inputs, [&](ValueId input) { return arrayOf(input).scalars; });
      return graph_.apply(*node.op, operands, node.attributes).elements;
    }
    if (traits.reduction) return reduce(node).elements;
    if (node.is(kMmul)) return multiply(arrayOf(node.inputs[0]), arrayOf(node.inputs[1])).elements;
    if (node.is(kAddToSlice)) return addUpdates(node, arrayOf(node.inputs[1])).elements;
    if (isScatterAdd(node)) return addUpdates(node, arrayOf(node.inputs[2])).elements;
    if (!traits.movesData && !node.op->view) throw CannotUnroll{};
    const auto moved = move(node, outline, [&](size_t i) { return arrayOf(node.inputs[i]); });
    if (!moved) throw CannotUnroll{};
    return *moved;
  }

  /// Runs a node on labels (labels.h). `dataAt` gives the array for an operand in the role of data.
  std::optional<std::vector<Scalar>> move(const Node& node, const BodyArray& outline, const auto& dataAt) {
    std::vector<Tensor> operands;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      operands.push_back(node.op->role(i) == Role::data ? labelsOf(dataAt(i), sizesOf(input)) : contentsOf(input));
    }
    const auto facts = mapped(operands, [](const Tensor& x) { return Value{.type = Type::of(x), .constant = x}; });
    Tensor labels = Tensor::uninitialized(DType::i64, sizesOf(node.outputs[0]));
    evaluateInto({node, facts.data()}, operands, {&labels, 1});
    return scalarsOf(labels, outline, graph_.blank(outline.scalars.dtype));
  }

  ScalarArray addUpdates(const Node& node, const BodyArray& updates) {
    ScalarArray start = arrayOf(node.inputs[0]).scalars;
    const Scalar zero = graph_.constant(Tensor::zeros(start.dtype, {})).elements[0];
    std::ranges::replace(start.elements, zero, graph_.blank(start.dtype));
    return addUpdates(node, start, updates, 0, updates.scalars.elements.size());
  }

  /// Adds the updates in [begin, end) to `sum`. If some of them meet in one place, it adds each half by itself.
  ScalarArray addUpdates(const Node& node, const ScalarArray& sum, const BodyArray& updates, size_t begin, size_t end) {
    const auto placed = move(node, outlineOf(node.outputs[0]), [&](size_t operand) {
      BodyArray array = operand == 0 ? arrayOf(node.inputs[0]) : updates;
      for (size_t i = 0; i < array.scalars.elements.size(); ++i) {
        if (operand == 0 || i < begin || i >= end) array.scalars.elements[i] = kNone;
      }
      return array;
    });
    if (placed) return graph_.apply(kAdd, {sum, {sum.dtype, sum.sizes, *placed}});
    const size_t middle = (begin + end) / 2;
    if (middle == begin) throw CannotUnroll{};
    return addUpdates(node, addUpdates(node, sum, updates, begin, middle), updates, middle, end);
  }

  /// What a reduction makes of two elements.
  ScalarArray combine(const OpDef& reduction, const ScalarArray& a, const ScalarArray& b) {
    const bool isMask = a.dtype == DType::boolean;
    if (&reduction == &kSum) return graph_.apply(kAdd, {a, b});
    if (&reduction == &kProd) return graph_.apply(kMul, {a, b});
    if (&reduction == &kMax) return isMask ? graph_.apply(kWhere, {a, a, b}) : graph_.apply(kMaximum, {a, b});
    if (&reduction == &kMin) return isMask ? graph_.apply(kWhere, {a, b, a}) : graph_.apply(kMinimum, {a, b});
    throw CannotUnroll{};
  }

  /// Combines the two halves of an axis until it has size 1, which takes few instructions on vectors.
  ScalarArray reduceAxis(const OpDef& reduction, const ScalarArray& x, size_t axis) {
    const int64_t half = x.sizes[axis] / 2;
    if (half == 0) return x;
    const ScalarArray pairs = combine(reduction, sliceOf(x, axis, 0, half), sliceOf(x, axis, half, half));
    const ScalarArray reduced = reduceAxis(reduction, pairs, axis);
    return x.sizes[axis] == 2 * half ? reduced : combine(reduction, reduced, sliceOf(x, axis, 2 * half));
  }

  ScalarArray reduce(const Node& node) {
    if (!reduceOpOf(node) && !node.is(kProd)) throw CannotUnroll{};
    auto [x, batchAxis] = arrayOf(node.inputs[0]);
    const size_t rank = x.sizes.size();
    const std::vector<bool> isReduced = node.inputs.size() > 1
                                            ? axisMask(toVector<int64_t>(contentsOf(node.inputs[1])), rank)
                                            : std::vector(rank, true);
    for (size_t axis = 0; axis < rank; ++axis) {
      if (isReduced[axis]) x = reduceAxis(*node.op, x, axis);
    }
    return batchAxis && isReduced[*batchAxis] ? totalOf(x, reduceOpOf(node)) : x;
  }

  ScalarArray totalOf(const ScalarArray& terms, std::optional<ReduceOp> reduceOp) {
    if (terms.dtype == DType::boolean) {
      const ScalarArray zero = graph_.constant(Tensor::scalar(0.0F));
      const ScalarArray numbers = graph_.apply(kWhere, {terms, graph_.constant(Tensor::scalar(1.0F)), zero});
      return graph_.apply(kNeq, {totalOf(numbers, reduceOp), zero});
    }
    if (!reduceOp || (terms.dtype != DType::f32 && terms.dtype != DType::f64)) throw CannotUnroll{};
    const size_t input = result_.inputs.size();
    result_.totals.push_back({terms, *reduceOp, input});
    return result_.inputs.emplace_back(graph_.input(input, terms.dtype, terms.sizes)).scalars;
  }

  /// The sum of the outer products for the inner indices in [begin, end). A few short chains of FMAs, added pairwise,
  /// end sooner than one long one.
  ScalarArray sumOfProducts(const ScalarArray& a, const ScalarArray& b, int64_t begin, int64_t end, int chains) {
    if (chains > 1 && end - begin > 3) {
      const int64_t middle = (begin + end) / 2;
      const ScalarArray first = sumOfProducts(a, b, begin, middle, chains / 2);
      return graph_.apply(kAdd, {first, sumOfProducts(a, b, middle, end, chains / 2)});
    }
    const auto column = [&](int64_t k) { return sliceOf(a, a.sizes.size() - 1, k); };
    const auto row = [&](int64_t k) { return sliceOf(b, b.sizes.size() - 2, k); };
    ScalarArray sum = graph_.apply(kMul, {column(begin), row(begin)});
    for (int64_t k = begin + 1; k < end; ++k) sum = graph_.mulAdd(column(k), row(k), sum);
    return sum;
  }

  ScalarArray multiply(const BodyArray& a, const BodyArray& b) {
    constexpr int kChains = 4;
    const ScalarArray product = sumOfProducts(a.scalars, b.scalars, 0, a.scalars.sizes.back(), kChains);
    return a.batchAxis == a.scalars.sizes.size() - 1 ? totalOf(product, ReduceOp::sum) : product;
  }

  const Graph& body_;
  const Binding& binding_;
  UnrolledBody result_;
  ScalarGraph& graph_;
  /// For each value of the body.
  std::vector<BodyArray> arrays_;
};

}  // namespace

std::vector<bool> UnrolledBody::reachedFrom(std::vector<Scalar> roots) const {
  std::vector<bool> reached(graph.ops().size());
  while (!roots.empty()) {
    const Scalar scalar = roots.back();
    roots.pop_back();
    if (scalar == kNone || reached[scalar]) continue;
    reached[scalar] = true;
    const ScalarOp& op = graph.ops()[scalar];
    roots.insert(roots.end(), op.args.begin(), op.args.end());
    if (op.kind == ScalarOp::Kind::input && op.source < states)
      roots.push_back(outputs[op.source].scalars.elements[op.immediate]);
  }
  return reached;
}

Width UnrolledBody::widthOf(const std::vector<bool>& reached) const {
  for (size_t scalar = 0; scalar < reached.size(); ++scalar) {
    if (reached[scalar] && byteSize(graph.ops()[scalar].dtype) == 8) return Width::bits64;
  }
  return Width::bits32;
}

std::optional<UnrolledBody> unroll(const Graph& body, const Node& scan, const Binding& binding, int64_t batch) {
  if (batch > kMaxBatch) return std::nullopt;
  try {
    return Unroller(body, scan, binding, batch).run();
  } catch (const CannotUnroll&) {
    return std::nullopt;
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    // Such as an index that is out of range. The op's kernel reports it, with its name.
    return std::nullopt;
  }
}

}  // namespace dodiff::jit
