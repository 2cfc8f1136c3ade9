// The work that an op does besides writing its results obeys the limit on memory, and can be cancelled.

#include <dodiff/cnn.h>
#include <dodiff/control_flow.h>
#include <dodiff/image.h>
#include <dodiff/loss.h>
#include <dodiff/samediff.h>
#include <dodiff/signal.h>

#include "graph/evaluate.h"
#include "ops/control_flow/loop.h"
#include "ops/support/family.h"
#include "tests/support/function.h"
#include "tests/support/matchers.h"
#include "tests/support/scoped_limits.h"

using namespace dodiff;
using namespace dodiff::test;
using namespace std::chrono_literals;

namespace {

constexpr int64_t kLittleMemory = 1 << 16;

/// Op by op, for a value that needs no placeholder.
void compute(const SDVariable& y) { Function{.outputs = {y}}.evaluate(); }

/// Calls the `eval` of a node whose operands are constants, when the time is already up.
void evaluateTooLate(const SDVariable& y, Tensor result) {
  const Graph& graph = Graph::of(y);
  const Node& node = graph.producer(graph.idOf(y));
  const std::vector<Tensor> operands = mapped(node.inputs, [&](ValueId id) { return *graph.value(id).constant; });
  const CancelScope scope(0s);
  evaluateInto({graph, node}, operands, {&result, 1});
}

}  // namespace

TEST_CASE("an op's scratch memory counts against the limit", "[limits]") {
  SameDiff sd;
  const ScopedLimits little({.memoryBytes = kLittleMemory});
  const SDVariable line = sd.constant(Tensor::ones(DType::f32, {1, 1, 1000}));
  CHECK_FAILS(compute(cnn::conv(line, line, {}, {.pads = {500}})), "memoryBytes");

  // 1021 is a prime, whose transform is a convolution of length 2048.
  const SDVariable signal = sd.constant(f32({1, 2}));
  CHECK_NOTHROW(compute(dsp::rfft(signal, {.length = 1024})));
  CHECK_FAILS(compute(dsp::rfft(signal, {.length = 1021})), "the Fourier transform would take");
  CHECK_FAILS(compute(dsp::rfft(signal, {.length = 2048})), "the Fourier transform would take");

  const SDVariable logits = sd.constant(Tensor::zeros(DType::f32, {0, INT32_MAX}));
  CHECK_FAILS(compute(loss::negativeLogLikelihood(logits, sd.constant(i64({0}, {})), LossReduce::none)), "memoryBytes");
}

TEST_CASE("the outputs of endless steps count against the limit on memory", "[limits]") {
  SameDiff sd;
  const ScopedLimits little({.memoryBytes = kLittleMemory});
  const SDVariable nothing = sd.constant(f32({0}, {}));
  const SDVariable always = sd.constant(bools({}, {1}));
  const LoopBody step = [&](const Variables& states) { return LoopStep{states, states, always}; };
  CHECK_FAILS(compute(loop(always, {nothing}, step).outputs[0]), "the outputs of its steps would take");

  const ScanBody body = [](const Variables& states, const Variables&) { return ScanResult{states, states}; };
  CHECK_FAILS(compute(scan({nothing}, {}, body, {.steps = sd.constant(i64({}, {INT32_MAX}))}).outputs[0]),
              "the outputs of its steps would take");
}

TEST_CASE("a scan whose body has no op ends at its deadline", "[limits]") {
  SameDiff sd;
  const ScanBody idle = [](const Variables& states, const Variables&) { return ScanResult{states}; };
  const SDVariable y = scan({sd.constant(f32({1}))}, {}, idle, {.steps = sd.constant(i64({}, {INT64_MAX}))}).states[0];
  const CancelScope scope(20ms);
  CHECK_THROWS_AS(compute(y), Cancelled);
}

TEST_CASE("ops whose work far exceeds their operands can be cancelled", "[limits]") {
  SameDiff sd;
  const Tensor one = f32({1, 1, 1}, {1});
  CHECK_THROWS_AS(evaluateTooLate(cnn::conv(sd.constant(one), sd.constant(one)), one), Cancelled);
  const SDVariable boxes = sd.constant(f32({1, 1, 4}, {0, 0, 1, 1}));
  CHECK_THROWS_AS(evaluateTooLate(image::nonMaxSuppression(boxes, sd.constant(one), 1), Tensor()), Cancelled);
}

TEST_CASE("a cancelled look at a region does not pass for a region that does not fit", "[limits]") {
  Graph region;
  const std::vector<Value> arguments = {{.type = Type::of(f32({1}))}};
  region.setOutputs({region.addParameter(arguments[0])});
  const CancelScope scope(0s);
  CHECK_THROWS_AS(tryReplay(region, arguments), Cancelled);
}
