// Recurrent layers, and what one step of a loop costs.

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

using Variables = std::vector<SDVariable>;

void raceLstm(int64_t steps, int64_t batch, int64_t hidden) {
  SameDiff sd;
  TensorMap feeds;
  SDVariable sequence = randomInput(sd, feeds, "x", {steps, batch, hidden});
  for (const char* layer : {"first", "second"}) {
    const NameScope scope = sd.withNameScope(layer);
    const auto matrix = [&](const char* name) {
      return sd.var(name, DType::f32, {hidden, 4 * hidden}, init::xavier());
    };
    sequence = rnn::lstmLayer(sequence, {matrix("w"), matrix("r"), sd.var("b", DType::f32, {4 * hidden})}).sequence;
  }
  const SDVariable loss = mean(square(sequence));
  Variables lossAndGradients = gradients(loss, sd.variables(VariableType::variable));
  lossAndGradients.push_back(loss);
  Call forward(sd, {sequence}, feeds);
  Call backward(sd, lossAndGradients, feeds);

  const std::vector<Timing> times = race({std::ref(forward), std::ref(backward)});
  const std::string sizes = std::to_string(steps) + 'x' + std::to_string(batch) + 'x' + std::to_string(hidden);
  report(sizes + " forward", times[0]);
  report(sizes + " with gradients", times[1]);
  reportAtMost(sizes + " ratio", times[1].median / times[0].median, 3.5);
  forward.showProfile();
  backward.showProfile();
}

/// A thousand steps of almost no work.
void raceSteps() {
  SameDiff sd;
  TensorMap feeds;
  const SDVariable x = randomInput(sd, feeds, "x", {8});
  const SDVariable steps = sd.constant(Tensor::scalar(1000));
  const auto next = [&](const SDVariable& state) { return (state * 0.5) + x; };
  const ScanBody step = [&](const Variables& s, const Variables& /*items*/) { return ScanResult{{next(s[0])}}; };
  const Variables looped = whileLoop(
      {x, steps}, [](const Variables& s) { return s[1] > 0; },
      [&](const Variables& s) { return Variables{next(s[0]), s[1] - 1}; });
  report("scan", measure(Call(sd, scan({x}, {}, step, {.steps = steps}).states, feeds)));
  report("whileLoop", measure(Call(sd, looped, feeds)));
}

const Benchmark kLstm("lstm", [] {
  raceLstm(100, 32, 256);
  raceLstm(100, 1, 256);
  raceLstm(100, 16, 64);
});
const Benchmark kSteps("steps", raceSteps);

}  // namespace
}  // namespace dodiff::bench
