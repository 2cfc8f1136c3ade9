// Fused loops in f64: the math functions on short vectors, and loops whose last axis is short.

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

void reportLoop(std::string_view label, const Sizes& sizes,
                const std::function<SDVariable(const SDVariable&)>& function) {
  SameDiff sd;
  const SDVariable result = function(sd.placeHolder("x", DType::f64, Shape(sizes.begin(), sizes.end())));
  Call call(sd, {result}, {{"x", init::uniform(0.1, 3)(sizes, 1).castTo(DType::f64)}});
  report(label, measure(std::ref(call)));
  call.showProfile();
}

SDVariable squaredDistances(const SDVariable& x) { return sum(square(expandDims(x, {1}) - expandDims(x, {0})), {2}); }

const Benchmark kFunctions("f64-functions", [] {
  const Sizes sizes = {2000};
  reportLoop("x + 1 of 2,000", sizes, [](const SDVariable& x) { return x + 1; });
  reportLoop("exp", sizes, [](const SDVariable& x) { return exp(x); });
  reportLoop("log", sizes, [](const SDVariable& x) { return log(x); });
  reportLoop("pow", sizes, [](const SDVariable& x) { return pow(x, x); });
  reportLoop("sin", sizes, [](const SDVariable& x) { return sin(x); });
  reportLoop("sin * cos", sizes, [](const SDVariable& x) { return sin(x) * cos(x); });
  reportLoop("tanh", sizes, [](const SDVariable& x) { return tanh(x); });
  reportLoop("erf", sizes, [](const SDVariable& x) { return erf(x); });
});

const Benchmark kShortAxes("f64-short-axes", [] {
  reportLoop("Gaussian kernel of 600 points in 3-D", {600, 3},
             [](const SDVariable& x) { return exp(-squaredDistances(x)); });
  reportLoop("forces between 700 particles", {700, 3}, [](const SDVariable& x) {
    const SDVariable distances = sqrt(squaredDistances(x) + 0.1);
    return grad(sum(exp(-distances) / distances), x);
  });
  reportLoop("softmax of 2,000 rows of 3", {2000, 3}, [](const SDVariable& x) { return nn::softmax(x); });
  reportLoop("5 columns of 2,000, stacked", {2000},
             [](const SDVariable& x) { return stack({x + 1, x * 2, x * 3, x * 4, x * 5}, 1); });
});

}  // namespace
}  // namespace dodiff::bench
