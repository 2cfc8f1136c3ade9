#include "passes/fusion/unroll_short_axes.h"

#include <dodiff/dodiff.h>

#include "graph/tensor/random.h"
#include "passes/fusion/fuse_loops.h"
#include "tests/passes/sketch.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

bool always(const Graph& /*graph*/, const Node& /*node*/) { return true; }

struct Unrolling : Sketch {
  Graph unrolled(const Variables& outputs) const {
    return after([](Graph& graph) { unrollShortAxes(graph, always); }, outputs);
  }
  bool isKept(const Variables& outputs) const { return opsOf(unrolled(outputs)) == opsOf(graph(outputs)); }

  /// The ops of each fused loop.
  std::vector<std::string> loops(const Variables& outputs) const {
    Graph result = unrolled(outputs);
    fuseLoops(result, always);
    std::vector<std::string> bodies;
    for (const Node& node : result.nodes()) {
      if (!node.regions.empty()) bodies.push_back(opsOf(*node.regions[0]));
    }
    return bodies;
  }
};

SDVariable pairwiseOffsets(const SDVariable& x) { return expandDims(x, {1}) - expandDims(x, {0}); }

SDVariable pairEnergy(const SDVariable& x) {
  const SDVariable distances = sqrt(sum(square(pairwiseOffsets(x)), {2}) + 0.1);
  return sum(exp(-distances) / distances);
}

}  // namespace

TEST_CASE_METHOD(Unrolling, "a sum over a short axis fuses with what comes before and after it", "[passes]") {
  const SDVariable distances = sum(square(pairwiseOffsets(random({20, 2}))), {2});
  CHECK(loops({exp(-distances)}) == std::vector<std::string>{"sub sub square square add neg exp"});
}

TEST_CASE_METHOD(Unrolling, "components pass through values whose last axis has size 1", "[passes]") {
  const SDVariable x = random({100, 2});
  CHECK(loops({x / sqrt(sum(square(x), {1}, KeepDims::yes))}) ==
        std::vector<std::string>{"fused_loop{square square add sqrt div div} reshape reshape concat"});
}

TEST_CASE_METHOD(Unrolling, "two short axes are unrolled in turn", "[passes]") {
  const SDVariable nearest = min(sum(square(random({100, 1, 2}) - random({3, 2})), {2}), {1});
  CHECK(loops({nearest}).size() == 1);
  CHECK(countOf(unrolled({nearest}), "concat") == 0);
}

TEST_CASE_METHOD(Unrolling, "the parts of a stack are its components", "[passes]") {
  const Graph result = unrolled({max(concat({random({100, 1}), random({100, 1})}, 1), {1})});
  CHECK(opsOf(result) == "reshape reshape maximum");
}

TEST_CASE_METHOD(Unrolling, "an unrolled maximum or minimum keeps NaN", "[passes]") {
  std::vector<double> values(size_t{40} * 3, 1);
  values[0] = values[4] = values[8] = kNan;
  const SDVariable x = input(f32({40, 3}, values));
  CHECK_FALSE(isKept({max(x, {1}), min(x, {1})}));
}

TEST_CASE_METHOD(Unrolling, "an axis stays where unrolling gains nothing", "[passes]") {
  CHECK(isKept({sum(random({100, 40}), {1})}));
  CHECK(isKept({sum(random({4, 3}), {1})}));
  // These loops join their rows.
  CHECK(isKept({exp(random({100, 3}) + random({3}))}));
  CHECK(isKept({sum(random({100, 3}), {0}), sum(random({100, 3}))}));
  // The copies would cost more than the loop.
  CHECK(isKept({random({100, 6}) * random({100, 1})}));
  // The last axis is not the innermost.
  CHECK(isKept({sum(exp(transpose(random({3, 100}))), {1})}));
  CHECK(isKept({sum(exp(cnn::maxPooling(random({1, 40, 4, 4}), {.kernel = {2, 2}})), {3})}));
}

TEST_CASE_METHOD(Network, "pair forces are one loop, for any number of particles", "[passes]") {
  dtype = DType::f64;
  const SDVariable x = sd.placeHolder("x", dtype, {"n", 3});
  const SDVariable energy = pairEnergy(x);
  const Variables outputs = {energy, grad(energy, x)};
  for (const int64_t count : {0, 1, 2, 37}) {
    feeds["x"] = randomTensor(dtype, {count, 3}, 1);
    check(outputs);
  }
  // The others stack the forces on the second particle of each pair, and add them to those on the first.
  CHECK(kernels(outputs) == "loop copy loop");
}

TEST_CASE_METHOD(Network, "the body of a scan may unroll its axes and stack its columns", "[passes]") {
  for (const int64_t count : {2, 40}) {
    const ScanResult run =
        scan({input({count, 2})}, {input({5, count})}, [](const Variables& states, const Variables& rows) {
          const SDVariable length = sqrt(sum(square(states[0]), {1}) + 1);
          const SDVariable pull = stack({sin(length) * rows[0], cos(length)}, 1);
          return ScanResult{.states = {states[0] / expandDims(length, {1}) + pull}, .outputs = {pull}};
        });
    check({run.states[0], run.outputs[0]});
  }
}

TEST_CASE("loops over short axes are right for any broadcasts and reductions", "[passes]") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const RandomStream random(seed);
    uint64_t draws = 0;
    const auto below = [&](uint64_t limit) { return static_cast<int64_t>(random.bits(draws++) % limit); };
    const Sizes sizes = {33 + below(40), 1 + below(4), 2 + below(3)};
    Network net;
    net.dtype = seed % 2 == 0 ? DType::f32 : DType::f64;
    const auto operand = [&] {
      Sizes own = sizes;
      for (int64_t& size : own) size = below(3) == 0 ? 1 : size;
      return net.input(own);
    };
    const SDVariable x = operand();
    const SDVariable y = tanh(x * broadcastTo(operand(), sizes)) + operand();
    const SDVariable shifted = y - mean(y, {1 + below(2)}, KeepDims::yes) / 2;
    const SDVariable z = where(shifted > 0.3, shifted, operand());
    net.check(net.withGradients(sum(z * z, {below(3)}), {x}));
    net.check({max(y, {below(2), 2}, KeepDims::yes), min(y, {below(3)}), shifted});
  }
}
