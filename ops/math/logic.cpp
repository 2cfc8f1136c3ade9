#include <limits>

#include "graph/graph.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/guards.h"
#include "ops/math/ops.h"
#include "ops/support/elementwise.h"
#include "ops/support/known_ops.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

std::optional<bool> negated(std::optional<bool> answer) { return answer ? std::optional(!*answer) : std::nullopt; }

template <Kinds kinds, class Test>
OpDef comparison(std::string name, Test test) {
  OpDef op = elementwiseOp(std::move(name), 2, booleanResult(kinds), nullptr);
  op.eval = [test](const EvalContext& c) { mapBinary<kinds, bool>(c, test); };
  return op;
}

/// A comparison of numbers. Sizes are compared through their order, for which it asks no more than the test needs.
template <Kinds kinds, class Test>
OpDef comparisonOfNumbers(std::string name, Test test) {
  return onGuardedSizes(comparison<kinds>(std::move(name), test), [test](const Dim& a, const Dim& b) {
    const bool ifLess = test(0, 1);
    const bool ifEqual = test(0, 0);
    const std::optional<bool> differs = ifLess != ifEqual && test(1, 0) != ifEqual ? negated(areEqual(a, b))
                                        : ifLess != ifEqual                        ? isLess(a, b)
                                                                                   : isLess(b, a);
    return differs ? Dim(int{*differs != ifEqual}) : Dim::unknown();
  });
}

const OpDef kEq = commutative(comparisonOfNumbers<Kinds::any>("eq", std::equal_to{}));
const OpDef kLt = comparisonOfNumbers<Kinds::numeric>("lt", std::less{});

const OpDef kAnd = commutative(comparison<Kinds::boolean>("and", std::logical_and{}));
const OpDef kXor = commutative(comparison<Kinds::boolean>("xor", std::not_equal_to{}));

void evalWhere(const EvalContext& c) {
  const bool* condition = c.input(0).values<bool>().data();
  dispatchStored(c.output().dataType(), [&]<class T>() {
    const T* a = c.input(1).values<T>().data();
    const T* b = c.input(2).values<T>().data();
    T* out = c.output().mutableValues<T>().data();
    forEachBroadcastRow(c, [&](const Row& row) {
      for (int64_t i = 0; i < row.length; ++i) {
        out[row.at(3, i)] = condition[row.at(0, i)] ? a[row.at(1, i)] : b[row.at(2, i)];
      }
    });
  });
}

}  // namespace

const OpDef kOr = commutative(comparison<Kinds::boolean>("or", std::logical_or{}));
const OpDef kGt = comparisonOfNumbers<Kinds::numeric>("gt", std::greater{});

const OpDef kNeq = commutative(comparisonOfNumbers<Kinds::any>("neq", std::not_equal_to{}));
const OpDef kLte = comparisonOfNumbers<Kinds::numeric>("lte", std::less_equal{});
const OpDef kGte = comparisonOfNumbers<Kinds::numeric>("gte", std::greater_equal{});

const OpDef kNot = unary<Kinds::boolean>("not", std::logical_not{}, nullptr);

const OpDef kWhere{
    .name = "where",
    .traits = {.elementwise = true, .movesData = true},
    .operands = {Role::selector, Role::data, Role::data},
    .inferTypes =
        [](const InferContext& c) {
          if (c.dtype() != DType::boolean) fail("the condition must be bool, but is {}", c.type());
          return DTypes{checkOperands(c, Kinds::any)};
        },
    .inferShapes = broadcastShape,
    .doDiff =
        [](const GradContext& c) { return Variables{{}, where(c.arg(), c.grad(), 0), where(c.arg(), 0, c.grad())}; },
    .eval = evalWhere,
};

const OpDef kCast{
    .name = "cast",
    .traits = {.elementwise = true, .handlesHalves = true},
    .operands = {Role::data},
    .attributes = {{"to", DType::f32}},
    .inferTypes = [](const InferContext& c) { return DTypes{c.attr<DType>("to")}; },
    .inferShapes = sameShape,
    .inferElements =
        [](const InferContext& c) { return isInteger(c.attr<DType>("to")) ? c.value(0).elements : std::vector<Dim>(); },
    .doDiff = [](const GradContext& c) { return Variables{castTo(c.grad(), c.arg().dataType())}; },
    .forward = linearForward,
    .eval = [](const EvalContext& c) { convertInto(c.input(), c.output()); },
};

SDVariable eq(const Operand& a, const Operand& b) { return applyBinary(kEq, a, b); }
SDVariable neq(const Operand& a, const Operand& b) { return applyBinary(kNeq, a, b); }
SDVariable lt(const Operand& a, const Operand& b) { return applyBinary(kLt, a, b); }
SDVariable lte(const Operand& a, const Operand& b) { return applyBinary(kLte, a, b); }
SDVariable gt(const Operand& a, const Operand& b) { return applyBinary(kGt, a, b); }
SDVariable gte(const Operand& a, const Operand& b) { return applyBinary(kGte, a, b); }
SDVariable logicalAnd(const Operand& a, const Operand& b) { return applyBinary(kAnd, a, b); }
SDVariable logicalOr(const Operand& a, const Operand& b) { return applyBinary(kOr, a, b); }
SDVariable logicalXor(const Operand& a, const Operand& b) { return applyBinary(kXor, a, b); }
SDVariable logicalNot(const SDVariable& x) { return applyOp(kNot, {x}); }

SDVariable isNaN(const SDVariable& x) { return neq(x, x); }

SDVariable isInf(const SDVariable& x) {
  return isFloat(x.dataType()) ? abs(x) == std::numeric_limits<double>::infinity() : neq(x, x);
}

SDVariable isFinite(const SDVariable& x) {
  return isFloat(x.dataType()) ? abs(x) < std::numeric_limits<double>::infinity() : eq(x, x);
}

SDVariable where(const SDVariable& condition, const Operand& a, const Operand& b) {
  const Variables branches = withContext([] { return kWhere.name; }, [&] { return toVariables({a, b}); });
  return applyOp(kWhere, {condition, branches[0], branches[1]});
}

SDVariable castTo(const SDVariable& x, DType dtype) {
  return x.dataType() == dtype ? x : applyOp(kCast, {x}, {{"to", dtype}});
}

void registerLogic(OpRegistry& registry) {
  registry.add({&kEq, &kNeq, &kLt, &kLte, &kGt, &kGte, &kAnd, &kOr, &kXor, &kNot, &kWhere, &kCast});
}

}  // namespace dodiff
