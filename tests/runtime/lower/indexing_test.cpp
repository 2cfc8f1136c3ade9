// What plans make of the ops that index.

#include <dodiff/arithmetic.h>
#include <dodiff/grad.h>
#include <dodiff/indexing.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "runtime/exec/graph_executor.h"
#include "tests/passes/sketch.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

struct Planning : Sketch {
  /// Requires that the outputs are one plan, whatever the values of the inputs.
  Schedule scheduleOf(const Variables& outputs) const {
    std::vector<Type> types;
    for (const Tensor& argument : arguments()) types.push_back(Type::of(argument));
    const auto previews = GraphExecutor(graph(outputs), {}).preview(types);
    REQUIRE((previews.size() == 1 && previews[0].plan));
    return previews[0].plan->schedule();
  }
};

}  // namespace

TEST_CASE_METHOD(Planning, "one plan serves every start of a dynamicSlice", "[runtime]") {
  CHECK_FALSE(scheduleOf({dynamicSlice(random({8, 4}), input(i64({}, {3})), 2, 0)}).steps.empty());
}

TEST_CASE_METHOD(Planning, "the parts of a split are views", "[runtime]") {
  const Variables halves = split(random({4, 8}), 2, 1);
  CHECK(scheduleOf({halves[0] * halves[1]}).steps.size() == 1);
}

TEST_CASE_METHOD(Planning, "the gradients of slices and lookups add up in one array", "[runtime]") {
  const SDVariable x = random({64, 32});
  SDVariable loss = sum(square(gather(x, input(i64({5, 9})))));
  for (int64_t i = 0; i < 4; ++i) loss += sum(square(stridedSlice(x, {i}, {i + 1}, {1})));
  const Schedule schedule = scheduleOf({sum(square(grad(loss, x)))});

  std::vector<size_t> positions;
  for (const Buffer& buffer : schedule.buffers) {
    if (buffer.kind != Buffer::Kind::input && buffer.bytes == arguments()[0].bytes().size())
      positions.push_back(buffer.position);
  }
  REQUIRE(positions.size() == 5);
  CHECK(positions == std::vector(5, positions[0]));
}

TEST_CASE_METHOD(Planning, "a pad keeps the channels last", "[runtime]") {
  const SDVariable image = permute(random({6, 6, 4}), {2, 0, 1});
  CHECK(scheduleOf({permute(nn::pad(image, {0, 1, 1}, {0, 1, 1}), {1, 2, 0})}).steps.size() == 1);
}

TEST_CASE("copies interleave short rows, and take them apart", "[runtime]") {
  for (const Sizes& sizes : {Sizes{13, 2}, {2500, 5}, {300, 11}, {300, 12}, {23'000, 3}}) {
    CAPTURE(sizes);
    Network net;
    const SDVariable rows = net.input(sizes);
    const SDVariable columns = net.input({sizes[1], sizes[0]});
    net.check({transpose(rows), transpose(columns), stack(unstack(columns), 1),
               concat({rows, net.input({sizes[0], 1}), net.input({sizes[0], 13}), reverse(transpose(columns))}, 1)});
  }
}
