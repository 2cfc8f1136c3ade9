// A call that fails or is cancelled leaves its objects usable, and no graph is too long for the stack.

#include <thread>

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/arithmetic.h>
#include <dodiff/control_flow.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/indexing.h>
#include <dodiff/logic.h>
#include <dodiff/samediff.h>
#include <dodiff/shape.h>

#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/scoped_limits.h"

using namespace dodiff;
using namespace dodiff::test;
using namespace std::chrono_literals;

namespace {

/// Counts up to `end`, and so never ends if that is negative.
Executable counter() {
  SameDiff sd;
  const SDVariable end = sd.placeHolder("end", DType::i64, {});
  const auto goesOn = [&](const auto& state) { return state[0] != end; };
  const auto step = [](const auto& state) { return std::vector{state[0] + 1}; };
  return sd.compile({whileLoop({zerosLike(end)}, goesOn, step)[0].rename("count")});
}

Tensor count(const Executable& executable, int64_t end) {
  return executable.run({{"end", i64({}, {end})}}).at("count");
}

}  // namespace

TEST_CASE("a run ends at its deadline, or when another thread asks", "[limits]") {
  const Executable executable = counter();
  SECTION("deadline") {
    const CancelScope outer(20ms);
    const CancelScope inner(1h);
    CHECK_THROWS_AS(count(executable, -1), Cancelled);
  }
  SECTION("request") {
    const std::stop_source source;
    const CancelScope scope(source.get_token());
    CHECK_THAT(count(executable, 2), equalTo(i64({}, {2})));
    const std::jthread other([&] {
      std::this_thread::sleep_for(20ms);
      source.request_stop();
    });
    CHECK_THROWS_AS(count(executable, -1), Cancelled);
  }
  CHECK_THAT(count(executable, 3), equalTo(i64({}, {3})));
}

TEST_CASE("a fault in a run names its node, and the next run works", "[limits]") {
  SameDiff sd;
  sd.setCompileOptions({.optimize = GENERATE(false, true)});
  const SDVariable n = sd.placeHolder("n", DType::i64, {1});
  const auto expectFault = [&](const SDVariable& y, int64_t wrong, const std::string& cause, const Tensor& forOne) {
    const Executable executable = sd.compile({(y + 1).rename("y" + y.name())});
    CHECK_FAILS(executable.run({{"n", i64({wrong})}}), cause);
    CHECK_FAILS(executable.run({{"n", i64({wrong})}}), y.name() + '"');
    CHECK_THAT(executable.run({{"n", i64({1})}}).begin()->second, equalTo(forOne));
  };
  expectFault(gather(sd.constant(i64({5, 6})), n).rename("picked"), 2, "out of range", i64({7}));
  expectFault((6 / n).rename("share"), 0, "by zero", i64({7}));
  const ScopedLimits little({.memoryBytes = 1 << 20});
  expectFault(broadcastTo(n, n).rename("many"), 1 << 20, "memoryBytes", i64({2}));
}

TEST_CASE("empty functions and absurd numbers of threads are refused", "[limits]") {
  SameDiff sd;
  CHECK_FAILS(sd.setCompileOptions({.threads = -1}), "cannot run on -1 threads");
  CHECK_FAILS(sd.setCompileOptions({.threads = 1'000'000}), "give at most 1024");
  CHECK_FAILS(sd.var("w", DType::f32, {2}, WeightInit()), "the initializer is an empty function");
  sd.setLossVariables({sd.var("w", DType::f32, {2})});
  CHECK_FAILS(sd.fit(BatchSource()), "the batch source is an empty function");
}

TEST_CASE("a chain of a million nodes loads, differentiates, runs and ends", "[limits][long-chain]") {
  constexpr int kNodes = 1'000'000;
  const ScratchFolder folder;
  {
    SameDiff sd;
    const SDVariable x = sd.placeHolder("x", DType::f64, {});
    SDVariable y = x;
    for (int node = 0; node < kNodes; ++node) y += x;
    y.rename("y");
    sd.save(folder / "chain.ddg");
  }
  const SameDiff sd = SameDiff::load(folder / "chain.ddg");
  const SDVariable slope = grad(sd.getVariable("y"), sd.getVariable("x")).rename("slope");
  const TensorMap results = sd.output({{"x", f64({}, {2})}}, {"y", slope});
  CHECK_THAT(results.at("y"), equalTo(f64({}, {2 * (kNodes + 1)})));
  CHECK_THAT(results.at("slope"), equalTo(f64({}, {kNodes + 1})));
}
