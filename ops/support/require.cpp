#include "ops/support/require.h"

#include <algorithm>

#include "graph/settable.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

const OpDef kRequire{
    .name = "require",
    .traits = {.zeroGradient = true},
    .operands = {Role::data, Role::selector},
    .attributes = {{"rule", std::string()}},
    .inferTypes =
        [](const InferContext& c) {
          if (c.dtype(0) != DType::i64 || c.dtype(1) != DType::boolean) fail("needs i64 values and bools");
          return DTypes{DType::i64};
        },
    .inferShapes =
        [](const InferContext& c) {
          if (!canMatch(c.shape(0), c.shape(1))) fail("needs one bool for each value");
          return sameShape(c);
        },
    .batch = batchLeadingAxes,
    .eval =
        [](const EvalContext& c) {
          const std::span<const int64_t> values = c.input(0).values<int64_t>();
          const std::span<const bool> hold = c.input(1).values<bool>();
          if (const auto broken = std::ranges::find(hold, false); broken != hold.end()) {
            fail("{}, but got {}", c.attr<std::string>("rule"), values[broken - hold.begin()]);
          }
          std::ranges::copy(values, c.output().mutableValues<int64_t>().begin());
        },
};

const OpDef kAssert{
    .name = "assert",
    .traits = {.zeroGradient = true},
    .operands = {Role::data},
    .attributes = {{"message", std::string()}},
    .inferTypes = sameType(Kinds::boolean),
    .inferShapes =
        [](const InferContext& c) {
          if (c.rank() != 0) fail("needs one bool");
          return sameShape(c);
        },
    .batch = [](const BatchContext& c) { return rebuilt(c, {all(c.arg())}); },
    .eval =
        [](const EvalContext& c) {
          if (!c.input().item<bool>()) fail("{}", c.attr<std::string>("message"));
          c.output().mutableValues<bool>()[0] = true;
        },
};

Shapes expectedShape(const InferContext& c) {
  Shape result = c.shape();
  Dim& size = result[normalizeAxis(c.attr<int64_t>("axis"), c.rank())];
  const Shape expected = c.dims(1);
  if (expected.size() != 1) fail("needs one size, but got {}", c.type(1));
  if (!unify(size, expected[0])) fail("{}, but they are {} and {}", c.attr<std::string>("rule"), expected[0], size);
  if (!size.isNumber()) size = expected[0];
  return {result};
}

const OpDef kRequireSize{
    .name = "require_size",
    .traits = {.movesData = true, .guardsSizes = true},
    .operands = {Role::data, Role::shape},
    .attributes = {{"axis", int64_t{0}}, {"rule", std::string()}},
    .inferTypes = sameType(Kinds::any),
    .inferShapes = expectedShape,
    .doDiff = [](const GradContext& c) { return Variables{reshape(c.grad(), shape(c.arg()))}; },
    .batch = batchAlongAxis,
    .view = [](const InferContext&, const Layout& layout, const Sizes&) { return layout; },
};

}  // namespace

const OpDef kGuard{
    .name = "guard",
    .traits = {.elementwise = true, .handlesHalves = true},
    .operands = {Role::data, Role::selector},
    .inferTypes =
        [](const InferContext& c) {
          if (c.type(1) != Type{DType::boolean, Shape{}}) fail("needs one bool as its token");
          return DTypes{c.dtype()};
        },
    .inferShapes = sameShape,
    .doDiff = [](const GradContext& c) { return Variables{guarded(c.grad(), c.arg(1))}; },
    .batch =
        [](const BatchContext& c) { return Variables{guarded(withBatchAxis(c.operand(0), c.size()), all(c.arg(1)))}; },
    .decompose = [](const BuildContext& c) { return Variables{where(c.arg(1), c.arg(), 0)}; },
};

SDVariable require(const SDVariable& values, const SDVariable& hold, const std::string& rule) {
  return applyOp(kRequire, {values, hold}, {{"rule", rule}});
}

SDVariable requireSize(const SDVariable& x, int64_t axis, const SDVariable& size, const std::string& rule) {
  return applyOp(kRequireSize, {x, size}, {{"axis", axis}, {"rule", rule}});
}

SDVariable assertAll(const SDVariable& hold, const std::string& message) {
  return applyOp(kAssert, {all(hold)}, {{"message", message}});
}

bool canFail(const SDVariable& token) { return token && (knownValue(token) == nullptr || valueMayChange(token)); }

SDVariable guarded(const SDVariable& x, const SDVariable& token) {
  return canFail(token) ? applyOp(kGuard, {x, token}) : x;
}

SDVariable asIndices(std::string_view what, const SDVariable& x) {
  if (!isInteger(x.dataType())) fail("{} must be integers, but {:?} is {}", what, x.name(), typeOf(x));
  return castTo(x, DType::i64);
}

SDVariable asNonNegative(std::string_view what, const SDVariable& x) {
  const SDVariable values = asIndices(what, x);
  return require(values, values >= 0, fmt::format("{} cannot be negative", what));
}

void registerRequire(OpRegistry& registry) { registry.add({&kRequire, &kRequireSize, &kAssert, &kGuard}); }

}  // namespace dodiff
