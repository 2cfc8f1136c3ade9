// A training step on two threads and on one, while other work keeps all cores but one busy.

#include <thread>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

/// Many steps in one call, so that a stall of a whole time slice counts.
Action trainingOn(int threads, int64_t width) {
  constexpr int kSteps = 20;
  const auto sd = std::make_shared<SameDiff>();
  TensorMap feeds;
  SDVariable layer = randomInput(*sd, feeds, "x", {128, width});
  for (const char* name : {"w1", "w2", "w3"}) {
    layer = nn::relu(mmul(layer, sd->var(name, DType::f32, {width, width}, init::xavier())));
  }
  sd->setLossVariables({mean(square(layer - 1))});
  sd->setCompileOptions({.threads = threads});
  return [=] {
    for (int step = 0; step < kSteps; ++step) sd->fitBatch(feeds);
  };
}

const Benchmark kBusyNeighbour("busy-neighbour", [] {
  std::vector<std::jthread> neighbours;
  while (neighbours.size() + 1 < std::thread::hardware_concurrency()) {
    neighbours.emplace_back([](const std::stop_token& token) {
      while (!token.stop_requested()) continue;
    });
  }
  for (const int64_t width : {128, 512}) {
    const std::vector<Timing> times = race({trainingOn(1, width), trainingOn(2, width)});
    report("20 steps of width " + std::to_string(width) + ", on one thread", times[0]);
    report("on two", times[1]);
    reportAtMost("two threads' time over one's", times[1].median / times[0].median, 1.3);
  }
});

}  // namespace
}  // namespace dodiff::bench
