#include "graph/infer.h"

#include <algorithm>
#include <numeric>

#include "graph/bound.h"
#include "graph/evaluate.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/polynomial.h"

namespace dodiff {
namespace {

void checkArity(const Node& node) {
  const OpDef& op = *node.op;
  if (node.isLeaf()) fail("it is a leaf, not an op");
  const size_t least = op.operands.size() - op.optionalOperands;
  const size_t most = op.operands.size();
  if (node.inputs.size() < least) fail("it needs {} operands, but got {}", least, node.inputs.size());
  if (node.inputs.size() > most && !op.traits.variadic)
    fail("it takes {} operands, but got {}", most, node.inputs.size());
  if (node.regions.size() != op.regionCount)
    fail("it needs {} regions, but got {}", op.regionCount, node.regions.size());
}

std::vector<Value> inferTypes(const InferContext& context) {
  const OpDef& op = *context.node().op;
  const DTypes dtypes = op.inferTypes(context);
  if (dtypes.empty()) fail("it has no results");
  Shapes shapes;
  try {
    shapes = op.inferShapes(context);
  } catch (const InferContext::RankUnknown&) {
    shapes.resize(dtypes.size());
  }
  std::vector<Value> results(dtypes.size());
  for (size_t i = 0; i < results.size(); ++i) {
    results[i].type = {dtypes[i], std::move(shapes.at(i))};
    checkShape(results[i].type);
  }
  return results;
}

/// The message of a failed rule, with the operands' types appended unless it already names one.
std::string withOperandTypes(const InferContext& context, const std::string& message) {
  const size_t count = context.inputCount();
  for (size_t i = 0; i < count; ++i) {
    if (message.find(toString(context.type(i))) != std::string::npos) return message;
  }
  return count == 0 ? message : fmt::format("{}; it was given {}", message, operandTypes(context));
}

std::vector<Value> inferTypesOrExplain(const InferContext& context) {
  try {
    return inferTypes(context);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    throw Error(withOperandTypes(context, error.what()));
  }
}

bool isSmall(const Value& value) {
  return value.type.isConcrete() && elementCount(*value.type.shape).number() <= kMaxInferredElements;
}

std::vector<Tensor> allocateResults(const std::vector<Value>& results) {
  std::vector<Tensor> tensors;
  tensors.reserve(results.size());
  for (const Value& result : results) tensors.push_back(Tensor::uninitialized(result.type.dtype, result.type.sizes()));
  return tensors;
}

/// Expressions do not wrap, as the integers of a tensor do. So they stand only for elements that stay within their
/// type. Bools have to be known outright.
void setElementsIfTheyFit(Value& value, std::vector<Dim> elements) {
  const auto isModest = [](const auto& term) { return term.second >= INT32_MIN && term.second <= INT32_MAX; };
  const auto fits = [&](const Dim& element) {
    if (value.type.dtype == DType::i64)
      return element.isNumber() || std::ranges::all_of(Polynomial::in(element)->terms, isModest);
    return value.type.dtype == DType::i32 && isLess(element, INT32_MIN) == false && isLess(INT32_MAX, element) == false;
  };
  if (std::ranges::all_of(elements, &Dim::isNumber) || std::ranges::all_of(elements, fits))
    setElements(value, std::move(elements));
}

void evaluateContents(const Graph& graph, const Node& node, std::vector<Value>& results) {
  std::vector<Tensor> inputs;
  for (const ValueId input : node.inputs) inputs.push_back(graph.value(input).constant.value_or(Tensor()));
  std::vector<Tensor> outputs = allocateResults(results);
  evaluateInto({graph, node}, inputs, outputs);
  for (size_t i = 0; i < results.size(); ++i) results[i].constant = std::move(outputs[i]);
}

/// Symbolic evaluation of an op that moves data, such as a slice of a shape. It numbers the symbolic elements, runs the
/// op on those numbers, and so learns where each element goes.
void moveElements(const Graph& graph, const Node& node, std::vector<Value>& results) {
  std::vector<Dim> pool;
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& input = graph.value(node.inputs[i]);
    if (node.op->role(i) != Role::data) {
      if (!input.constant) return;
      inputs.push_back(*input.constant);
      continue;
    }
    if (!isSmall(input)) return;
    Sizes positions(static_cast<size_t>(elementCount(input.type.sizes())));
    std::iota(positions.begin(), positions.end(), std::ssize(pool));
    inputs.push_back(toTensor(positions).reshape(input.type.sizes()));
    const std::vector<Dim> elements = input.constant           ? toShape(toVector<int64_t>(*input.constant))
                                      : input.elements.empty() ? unknownShape(positions.size())
                                                               : input.elements;
    pool.insert(pool.end(), elements.begin(), elements.end());
  }
  std::vector<Tensor> outputs =
      mapped(results, [](const Value& result) { return Tensor::uninitialized(DType::i64, result.type.sizes()); });
  evaluateInto({graph, node}, inputs, outputs);
  for (size_t i = 0; i < results.size(); ++i) {
    std::vector<Dim> elements;
    for (const int64_t position : outputs[i].values<int64_t>()) elements.push_back(pool.at(position));
    setElementsIfTheyFit(results[i], std::move(elements));
  }
}

void inferContents(const Graph& graph, const Node& node, std::vector<Value>& results) {
  const OpDef& op = *node.op;
  const auto isKnown = [&](ValueId input) { return graph.value(input).constant.has_value(); };
  const auto isCheap = [&](ValueId input) {
    return isKnown(input) && (op.traits.movesData || isSmall(graph.value(input)));
  };
  const auto hasElements = [&](ValueId input) { return !graph.value(input).elements.empty(); };
  // With guards, arithmetic on sizes can also be followed through narrower types.
  const bool isGuarded = Guards::current() != nullptr && std::ranges::any_of(node.inputs, hasElements);
  const bool holdsSizes = std::ranges::all_of(results, [&](const Value& result) {
    const DType dtype = result.type.dtype;
    return dtype == DType::i64 || (isGuarded && (dtype == DType::i32 || dtype == DType::boolean));
  });
  if (std::ranges::all_of(node.inputs, isCheap) && (op.eval || op.view)) {
    evaluateContents(graph, node, results);
  } else if (holdsSizes && op.inferElements) {
    setElementsIfTheyFit(results[0], op.inferElements(InferContext(graph, node)));
  } else if (holdsSizes && op.traits.movesData) {
    moveElements(graph, node, results);
  }
}

/// In a graph that is being compiled, all sizes have to follow from a binding, and all checks to hold for each. A rule
/// that has lost an expression for its length may have skipped a check.
void completeForAllSizes(const Graph& graph, const Node& node, bool lostExpression, std::vector<Value>& results) {
  const Traits& traits = node.op->traits;
  const bool isGuarded = (traits.guardsSizes || traits.elementwise || traits.reduction) && !lostExpression &&
                         std::ranges::all_of(results, &Type::isBindable, &Value::type);
  if (!isGuarded && node.regions.empty() && !traits.dynamicShape && hasBindableOperands(graph, node) &&
      hasFreeSizes(graph, node)) {
    inferWhenBound(graph, node, results);
  }
  for (Value& result : results) simplifySizes(result, *Guards::current());
}

/// For an `if` with a constant condition: infers the results by inlining the branch that is taken.
std::vector<Value> inferTakenBranch(const Graph& graph, const Node& node) {
  if (node.op->inferTypes(InferContext(graph, node)).empty()) fail("it has no results");
  Graph scratch;
  Variables operands;
  for (const ValueId input : node.inputs) operands.push_back(scratch.handle(scratch.addParameter(graph.value(input))));
  std::vector<Value> results;
  for (const ValueId id : scratch.idsOf(node.op->decompose({node, operands}))) {
    const Value& result = scratch.value(id);
    results.push_back({.type = result.type,
                       .constant = isSmall(result) ? result.constant : std::nullopt,
                       .elements = result.elements});
  }
  return results;
}

}  // namespace

void checkShape(const Type& type) {
  if (!type.shape) return;
  Sizes sizes;
  sizes.reserve(type.shape->size());
  for (const Dim& dim : *type.shape) {
    if (isLess(dim, 0) == true) fail("the result would be {}, which has a negative size", type);
    sizes.push_back(dim.isNumber() ? dim.number() : 1);
  }
  checkedElementCount(sizes);
}

std::vector<Value> inferResults(const Graph& graph, const Node& node) {
  checkArity(node);
  if (node.op->traits.controlFlow && node.op->decompose && graph.value(node.inputs[0]).constant) {
    return inferTakenBranch(graph, node);
  }
  const size_t overlongBefore = overlongCount();
  std::vector<Value> results = inferTypesOrExplain(InferContext(graph, node));
  if (Guards::current() != nullptr) completeForAllSizes(graph, node, overlongCount() > overlongBefore, results);
  if (!node.regions.empty() || node.op->traits.dynamicShape || !std::ranges::all_of(results, isSmall)) return results;
  try {
    inferContents(graph, node, results);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a fault is reported if the node ever runs
  } catch (const InferContext::RankUnknown&) {  // NOLINT(bugprone-empty-catch): the contents stay unknown
  }
  return results;
}

bool knowsTheSame(const Value& a, const Value& b) {
  if (a.type != b.type || a.elements != b.elements || a.slot != b.slot) return false;
  return a.constant && b.constant ? identical(*a.constant, *b.constant) : !a.constant && !b.constant;
}

}  // namespace dodiff
