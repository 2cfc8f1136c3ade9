// Ops that pass their operand on and change only its gradient.

#include <fmt/ranges.h>

#include "ops/control_flow/body.h"
#include "ops/control_flow/transform_rules.h"
#include "ops/support/family.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

size_t ruledOperands(const NodeContext& c) { return static_cast<size_t>(c.attr<int64_t>("inputs")); }

/// Throws unless the rule takes the value, its gradient, and the operands that get no gradient from it.
void checkRuleParameters(const InferContext& c) {
  Types arguments = {c.type(), c.type()};
  for (size_t i = 1 + ruledOperands(c); i < c.inputCount(); ++i) arguments.push_back(c.type(i));
  const Types parameters = typesOf(*c.region(0), c.region(0)->inputs());
  if (!std::ranges::equal(parameters, arguments, {}, &Type::dtype, &Type::dtype)) {
    fail("its rule takes ({}), but would be given ({})", fmt::join(parameters, ", "), fmt::join(arguments, ", "));
  }
}

DTypes customTypes(const InferContext& c) {
  const Graph& rule = *c.region(0);
  const size_t count = ruledOperands(c);
  if (count >= c.inputCount() || rule.outputs().size() != count) {
    fail("its rule gives {} gradients, but there are {} inputs", rule.outputs().size(), c.attr<int64_t>("inputs"));
  }
  checkRuleParameters(c);
  for (size_t i = 0; i < count; ++i) {
    const Type& input = c.type(i + 1);
    const Type& gradient = rule.type(rule.outputs()[i]);
    if (!canMatch(input, gradient)) fail("input {} is {}, but the rule gives it a gradient of {}", i, input, gradient);
  }
  if (!isFloat(c.dtype())) fail("the value must be floating-point, but is {}", c.type());
  return {c.dtype()};
}

Variables customGradients(const GradContext& c) {
  const Closure rule{c.region(0), partOf(c.args(), 1 + ruledOperands(c))};
  return joined(Variables{SDVariable()}, rule(Graph::of(c.arg()), {c.out(), c.grad()}));
}

}  // namespace

const OpDef kStopGradient{
    .name = "stop_gradient",
    .traits = {.movesData = true, .zeroGradient = true, .guardsSizes = true},
    .operands = {Role::data},
    .inferTypes = sameType(Kinds::any),
    .inferShapes = sameShape,
    .batch = batchLeadingAxes,
    .view = [](const InferContext&, const Layout& layout, const Sizes&) { return layout; },
};

const OpDef kCustomGradient{
    .name = "custom_gradient",
    .traits = {.handlesHalves = true, .variadic = true},
    .operands = {Role::data},
    .regionCount = 1,
    .attributes = {{"inputs", int64_t{0}}},
    .inferTypes = customTypes,
    .inferShapes = sameShape,
    .doDiff = customGradients,
    .batch = batchCustomGradient,
    .decompose = [](const BuildContext& c) { return Variables{c.arg()}; },
};

}  // namespace dodiff
