// The value and all gradients of two elementwise chains: one bound by its math functions, and one by memory.

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

void timeValueAndGradients(const SameDiff& sd, const SDVariable& loss, const TensorMap& feeds) {
  std::vector<SDVariable> outputs = gradients(loss, sd.inputs());
  outputs.push_back(loss);
  Call call(sd, outputs, feeds);
  report("value and gradients, 2^20 elements", measure(std::ref(call)));
  reportAtMost("passes over memory", call.passesOverMemory(), 2);
  call.showProfile();
}

const Benchmark kSeedChain("grad-seed-chain", [] {
  SameDiff sd;
  TensorMap feeds;
  const SDVariable x = randomInput(sd, feeds, "x", {1 << 20}, init::uniform(-1, 1));
  const SDVariable y = randomInput(sd, feeds, "y", {1 << 20}, init::uniform(0.5, 1.5));
  const SDVariable a = atanh(atan(x) * 0.5) + tan(x * 0.25);
  const SDVariable b = log(sqrt(y) + 1) * pow(y, x);
  timeValueAndGradients(sd, mean(nn::elu(a - b) + 2 / (y + a * a)), feeds);
});

const Benchmark kCheapChain("grad-cheap-chain", [] {
  SameDiff sd;
  TensorMap feeds;
  const SDVariable x = randomInput(sd, feeds, "x", {1024, 1024});
  const SDVariable y = randomInput(sd, feeds, "y", {1024, 1024});
  const SDVariable bias = randomInput(sd, feeds, "bias", {1024});
  const SDVariable a = nn::relu(x * 1.5 + bias) - y;
  const SDVariable b = a * a * 0.5 + abs(y - x) * bias;
  timeValueAndGradients(sd, mean(sum(where(b > 1, b - 0.5, b * b * 0.5), {1})), feeds);
});

}  // namespace
}  // namespace dodiff::bench
