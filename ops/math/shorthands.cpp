#include <dodiff/shorthands.h>

#include "graph/support/lists.h"
#include "ops/support/family.h"
#include "ops/support/half_precision.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"

namespace dodiff {

SDVariable floorDiv(const Operand& a, const Operand& b) {
  // The quotient itself may round up to a whole number; the remainders are exact.
  const Variables both = toVariables({a, b});
  const SDVariable rest = fmod(a, b);
  const SDVariable whole =
      isFloat(rest.dataType()) ? round((widened(both[0]) - widened(rest)) / widened(both[1])) : a / b;
  const SDVariable lowered = whole - castTo((rest != 0) & ((rest < 0) ^ (both[1] < 0)), whole.dataType());
  if (!isFloat(rest.dataType())) return lowered;
  return where(isNaN(rest), floor(a / b), castTo(lowered, rest.dataType()));
}

SDVariable rationalTanh(const SDVariable& x) {
  if (!isFloat(x.dataType())) fail("rationalTanh needs floating-point elements, but {:?} is {}", x.name(), typeOf(x));
  // sign(y) (1 - 1 / (1 + |y| + y² + 1.41645 y⁴)), in a form that has its slope at 0. The bounds keep y⁴ finite.
  const SDVariable y = clipByValue(widened(x) * (2.0 / 3), -1e5, 1e5);
  const SDVariable odd = y * (1 + abs(y) * (1 + 1.41645 * square(y)));
  return castTo(1.7159 * odd / (1 + abs(odd)), x.dataType());
}

SDVariable assign(const SDVariable& x, const Operand& values) {
  const SDVariable given = castTo(scalarLike(x, values), x.dataType());
  return withContext([&] { return fmt::format("assign of {} to {}", typeOf(given), typeOf(x)); },
                     [&] { return reshape(broadcastTo(given, shape(x)), shape(x)); });
}

SDVariable flatten(const Variables& parts) { return concat(mapped(parts, flattened), 0); }

Variables batchMmul(const Variables& a, const Variables& b) {
  if (a.size() != b.size()) fail("batchMmul needs pairs, but got {} and {} matrices", a.size(), b.size());
  Variables products;
  for (size_t i = 0; i < a.size(); ++i) products.push_back(mmul(a[i], b[i]));
  return products;
}

SDVariable nn::biasAdd(const SDVariable& x, const SDVariable& bias, int64_t axis) {
  const Dim length = x.hasRank() ? x.getShape()[normalizeAxis(axis, x.rank())] : Dim::unknown();
  expectShape("biasAdd: the bias", bias, {length}, toString(Shape{length}));
  return x + linedAlong(bias, x, axis);
}

SDVariable nn::softmaxDerivative(const SDVariable& x, const SDVariable& incoming, int64_t axis) {
  return roundedOnce({x, incoming}, [&](auto& x, auto& incoming) {
    const SDVariable shares = softmax(x, axis);
    return shares * (incoming - sum(incoming * shares, {axis}, KeepDims::yes));
  });
}

}  // namespace dodiff
