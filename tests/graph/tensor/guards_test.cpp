#include "graph/tensor/guards.h"

#include "graph/tensor/polynomial.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

Binding bindingOf(const Sizes& symbols) {
  Binding binding;
  binding.symbols = symbols;
  return binding;
}

}  // namespace

TEST_CASE("questions about symbols have no answer outside a compilation", "[guards]") {
  CHECK_FALSE(areEqual(Dim("n"), 3).has_value());
  CHECK(hasUnknown(larger(Dim("n"), 3)));
  CHECK(isLess(2, 3) == true);
}

TEST_CASE("an answer that the form of a size does not give becomes a guard", "[guards]") {
  const Guards guards(bindingOf({5, 7}));
  const Dim a = Guards::symbol(0);
  const Dim b = Guards::symbol(1);
  CHECK(isLess(a + b, a) == false);
  CHECK(areEqual(a * b, -1) == false);
  CHECK(guards.program().run(bindingOf({0, 0})));

  CHECK(smaller(a, b) == a);
  CHECK(guards.program().run(bindingOf({7, 7})));
  CHECK_FALSE(guards.program().run(bindingOf({8, 7})));
}

TEST_CASE("an equation replaces a symbol", "[guards]") {
  const Guards guards(bindingOf({12, 5, 7}));
  const Dim total = Guards::symbol(0);
  const Dim parts = Guards::symbol(1) + Guards::symbol(2);
  CHECK(areEqual(total, parts) == true);
  CHECK(guards.simplified(total * 2) == parts * 2);
  CHECK(guards.simplified(total * Guards::symbol(1) * 6 / (parts * 3)) == Guards::symbol(1) * 2);
  CHECK_FALSE(guards.program().run(bindingOf({12, 5, 6})));
}

TEST_CASE("computed integers become symbols of the same sign", "[guards]") {
  Guards guards(bindingOf({3}));
  const Dim element = guards.elementsOf(guards.compute(
      "less 5", [](const Binding& binding) { return std::vector{Tensor::scalar(binding.symbols[0] - 5)}; }))[0];
  CHECK(guards.program().run(bindingOf({1})).value()(element) == -4);
  CHECK_FALSE(guards.program().run(bindingOf({5})));
}
