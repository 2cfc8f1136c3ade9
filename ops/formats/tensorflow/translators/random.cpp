// Random ops. They have TensorFlow's distributions, and the graph's own draws.

#include <dodiff/control_flow.h>
#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/ordering.h>
#include <dodiff/random.h>
#include <dodiff/special.h>

#include "ops/formats/common/idioms.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

Translator drawing(SDVariable (*draw)(V, const Operand&, const Operand&, DType)) {
  return [draw](N n) { return draw(asSizes(n[0]), 0, 1, typeIn(n, "dtype", DType::f32)); };
}

SDVariable uniformIntegers(N n) {
  const SDVariable high = guarded(n[2], assertAll(n[1] < n[2], "the range of the draws is empty"));
  return random::uniform(asSizes(n[0]), n[1], high, n[1].dataType());
}

SDVariable drawnClasses(N n) {
  return castTo(random::multinomial(n[0], idioms::fixedInteger(n[1])), typeIn(n, "output_dtype", DType::i64));
}

SDVariable shuffled(N n) {
  if (n[0].hasRank() && n[0].rank() == 0) return n[0];
  return gather(n[0], sort(random::uniform(sizesOf(n[0], 0, 1), 0, 1, DType::f64)).indices);
}

/// Inverse transform sampling for a distribution function of positive f64 numbers, by bisection of their logarithms.
/// The draws have the sizes in input 0, followed by those of the parameters in input 1.
SDVariable drawnFrom(N n, const std::function<SDVariable(V)>& distribution) {
  constexpr double kLeastLogarithm = -700;
  constexpr double kFirstStep = 400;
  constexpr int64_t kSteps = 60;
  const SDVariable sizes = joinSizes({asIndices("the sizes", asSizes(n[0])), shape(n[1])});
  const SDVariable levels = random::uniform(sizes, 0, 1, DType::f64);
  const ScanBody bisect = [&](const Variables& states, const Variables& items) {
    const SDVariable middle = states[0] + items[0];
    return ScanResult{{reshape(where(distribution(exp(middle)) < levels, middle, states[0]), shape(states[0]))}, {}};
  };
  const SDVariable steps = kFirstStep * pow(0.5, castTo(iota(integerBeside(sizes, kSteps)), DType::f64));
  return withoutGradient(exp(scan({fill(sizes, DType::f64, kLeastLogarithm)}, {steps}, bisect).states[0]));
}

/// The gradient is that of a draw which keeps its level of the distribution function: implicit reparameterization.
SDVariable gammaDraws(N n) {
  const SDVariable a = castTo(n[1], DType::f64);
  const SDVariable x = drawnFrom(n, [&](V at) { return igamma(a, at); });
  const SDVariable density = withoutGradient(exp(((a - 1) * log(x)) - x - lgamma(a)));
  return castTo(withGradientOf(x, -igamma(a, x) / density), n[1].dataType());
}

/// A count is at most k with the probability igammac(k + 1, rate).
SDVariable poissonDraws(N n) {
  const SDVariable rate = castTo(n[1], DType::f64);
  return castTo(floor(drawnFrom(n, [&](V at) { return igammac(at, rate); })), typeIn(n, "dtype", DType::i64));
}

}  // namespace

void addRandom(Translators& table) {
  table.add("RandomUniform", "random_uniform", drawing(random::uniform));
  table.add("RandomStandardNormal", "", drawing(random::normal));
  table.add("TruncatedNormal", "", drawing(random::normalTruncated));
  table.add("RandomUniformInt", "random_uniform", uniformIntegers);
  table.add("Multinomial", "", drawnClasses);
  table.add("RandomShuffle", "", shuffled);
  table.add("RandomGamma", "", gammaDraws);
  table.add("RandomPoissonV2", "", poissonDraws);
}

}  // namespace dodiff::tensorflow
