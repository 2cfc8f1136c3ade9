// What plans make of the ops that index.

#include <dodiff/arithmetic.h>
#include <dodiff/generators.h>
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

namespace {

/// Whole numbers, whose sums are exact in any order.
Tensor wholeNumbers(DType dtype, const Sizes& sizes, uint64_t seed) {
  return randomTensor(DType::i32, sizes, seed, {0, 4}).castTo(dtype);
}

/// Rounds of message passing in a batch of graphs, by plain loops: [batch, nodes, width] along [batch, edges].
Tensor passedByHand(const Tensor& nodes, const Tensor& senders, const Tensor& receivers, ScatterMode mode) {
  const Tensor wide = nodes.castTo(DType::f64);
  const std::span given = wide.values<double>();
  std::vector<double> totals(given.begin(), given.end());
  const int64_t count = nodes.shape()[1];
  const int64_t width = nodes.shape()[2];
  for (int64_t edge = 0; edge < senders.size(); ++edge) {
    const auto startOf = [&](const Tensor& ends) {
      return ((edge / senders.shape()[1] * count) + ((ends.values<int32_t>()[edge] + count) % count)) * width;
    };
    for (int64_t i = 0, from = startOf(senders), to = startOf(receivers); i < width; ++i) {
      double& total = totals[to + i];
      const double message = given[from + i];
      total = mode == ScatterMode::add   ? total + message
              : mode == ScatterMode::max ? std::max(total, message)
                                         : message;
    }
  }
  return tensorOf(nodes.dataType(), nodes.shape(), totals);
}

}  // namespace

TEST_CASE("threads share gathers and scatters of rows, with all kinds of indices", "[runtime]") {
  struct Row {
    DType dtype;
    Sizes nodes;
    int64_t edges;
    ScatterMode mode;
  };
  for (const auto& [dtype, sizes, edges, mode] : {Row{DType::f32, {1, 700, 37}, 3000, ScatterMode::add},
                                                  {DType::f64, {5, 40, 16}, 1300, ScatterMode::max},
                                                  {DType::u8, {2, 9, 50}, 1100, ScatterMode::replace},
                                                  {DType::i64, {4, 50, 1}, 25'000, ScatterMode::add}}) {
    CAPTURE(sizes);
    const Domain anyNode{-static_cast<double>(sizes[1]), static_cast<double>(sizes[1])};
    const Tensor nodes = wholeNumbers(dtype, sizes, 1);
    const Tensor senders = randomTensor(DType::i32, {sizes[0], edges, 1}, 2, anyNode);
    const Tensor receivers = randomTensor(DType::i32, {sizes[0], edges, 1}, 3, anyNode);
    Network net;
    const SDVariable x = net.input(nodes);
    const SDVariable from = net.input(senders);
    const SDVariable to = broadcastTo(net.input(receivers), {sizes[0], edges, sizes[2]});
    const SDVariable stored = gatherElements(x, broadcastTo(from, shape(to)), 1);
    const Variables results = {scatterElements(x, to, gatherNd(x, from, 1), 1, mode),
                               scatterElements(x, to, stored, 1, mode),
                               scatterElements(x, net.input(net.sd.output(net.feeds, {to}).begin()->second),
                                               gatherElements(x, broadcastTo(from, shape(to)), -2), -2, mode)};
    const Tensor expected = passedByHand(nodes, senders, receivers, mode);
    for (const int threads : {1, 3}) {
      net.sd.setCompileOptions({.threads = threads});
      const TensorMap actual = net.sd.output(net.feeds, {results[0], results[1], results[2], stored});
      for (const SDVariable& result : results) CHECK_THAT(actual.at(result.name()), equalTo(expected));
    }
  }
}

TEST_CASE("message passing and its gradient store no messages", "[runtime]") {
  Network net;
  const SDVariable x = net.input({50, 3, 5});
  const SDVariable senders = net.input(randomTensor(DType::i64, {700}, 1, {0, 50}));
  const SDVariable receivers = net.input(randomTensor(DType::i64, {700}, 2, {0, 50}));
  const SDVariable messages = gather(x, senders);
  for (const SDVariable& updates :
       {messages, messages * 0.5, net.input({700, 1, 1}) * messages, messages * net.input({700, 3, 1})}) {
    const Variables outputs = net.withGradients(scatter(zerosLike(x), receivers, updates, 0, ScatterMode::add), {x});
    CHECK_THAT(net.kernels(outputs), !Catch::Matchers::ContainsSubstring("gather"));
    net.check(outputs);
  }

  const SDVariable byElement = scatter(x, receivers, messages * net.input({700, 3, 5}), 0, ScatterMode::add);
  CHECK(net.kernels({byElement}) == "gather loop scatter");
  CHECK(net.kernels({scatter(x, receivers, messages), messages}) == "gather scatter");
  net.check({byElement, scatter(x, receivers, messages * 2, 0, ScatterMode::max)});
}

TEST_CASE("a scatter reads slices and broadcasts of rows in place", "[runtime]") {
  Network net;
  const SDVariable table = net.input({30, 9});
  const SDVariable ids = net.input(randomTensor(DType::i64, {40, 100}, 1, {0, 30}));
  for (const SDVariable& updates :
       {broadcastTo(net.input({40, 1, 9}), {40, 100, 9}), split(net.input({40, 100, 18}), 2, 2)[1],
        permute(net.input({100, 40, 9}), {1, 0, 2})}) {
    const SDVariable sums = scatter(table, ids, updates, 0, ScatterMode::add);
    CHECK(net.kernels({sums}) == "scatter");
    net.check({sums});
  }
}

TEST_CASE("one program passes messages along any number of edges, and checks both ends", "[runtime]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"nodes", "width"});
  const SDVariable messages = gather(x, sd.placeHolder("from", DType::i64, {"edges"})).rename("messages");
  const SDVariable to = broadcastTo(sd.placeHolder("to", DType::i64, {"edges", 1}), shape(messages));
  const SDVariable sums = scatterElements(x, to, messages, 0, ScatterMode::add);
  const auto run = [&](const Sizes& senders, const Sizes& receivers) {
    const TensorMap feeds = {{"x", f32({3, 2}, {1, 2, 3, 4, 5, 6})},
                             {"from", i64(senders)},
                             {"to", i64({std::ssize(senders), 1}, receivers)}};
    return sd.output(feeds, {sums}).at(sums.name());
  };
  CHECK_THAT(run({0, 2, 1}, {1, 1, -1}), equalTo(f32({3, 2}, {1, 2, 9, 12, 8, 10})));
  CHECK_THAT(run({2}, {0}), equalTo(f32({3, 2}, {6, 8, 3, 4, 5, 6})));
  CHECK_THAT(run({}, {}), equalTo(f32({3, 2}, {1, 2, 3, 4, 5, 6})));
  CHECK_FAILS(run({0, 3}, {0, 0}), "\"messages\": index 3 is out of range for axis 0, which has size 3");
  CHECK_FAILS(run({0, 1}, {0, -4}), "index -4 is out of range for axis 0, which has size 3");
}
