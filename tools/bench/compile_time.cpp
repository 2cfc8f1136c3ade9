// Ten times the nodes may cost at most twelve times as long to differentiate, compile and plan.

#include <algorithm>

#include <fmt/format.h>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/grad.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

/// With its gradients.
constexpr int kNodesPerLayer = 20;

/// Residual layers, each with weights of its own, all of whose activations the backward pass needs.
double secondsToCompile(int nodes) {
  SameDiff sd;
  TensorMap feeds;
  SDVariable x = randomInput(sd, feeds, "x", {4, 16});
  for (int layer = 0; layer < nodes / kNodesPerLayer; ++layer) {
    const SDVariable w = sd.var(fmt::format("w{}", layer), DType::f32, {16, 16}, init::xavier());
    const SDVariable b = sd.var(fmt::format("b{}", layer), DType::f32, {16});
    x = (x * 0.5) + nn::sigmoid(mmul(x, w) + b);
  }
  return secondsOf([&] { sd.compile(gradients(sum(x), sd.variables(VariableType::variable))).run(feeds); });
}

const Benchmark kCompileTime("compile-time", [] {
  double smaller = 0;
  for (const int nodes : {1'000, 10'000, 100'000}) {
    const double seconds = std::min({secondsToCompile(nodes), secondsToCompile(nodes), secondsToCompile(nodes)});
    report(fmt::format("ms for {} nodes", nodes), seconds * 1e3);
    if (smaller > 0) reportAtMost("over a tenth of the nodes", seconds / smaller, 12);
    smaller = seconds;
  }
});

}  // namespace
}  // namespace dodiff::bench
