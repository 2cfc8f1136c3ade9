#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/rnn.h>
#include <dodiff/shape.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

using Vars = std::vector<SDVariable>;

Vars all(const rnn::Result& r) { return r.cell ? Vars{r.sequence, r.hidden, r.cell} : Vars{r.sequence, r.hidden}; }

/// As an activation, it lets results be worked out in whole numbers.
SDVariable linear(Var x) { return x; }

void simpleRows(Table& t) {
  const auto layer = [](const rnn::Options& options) {
    return [=](Var x, Var w, Var r) { return all(rnn::simpleRnn(x, {w, r}, options, linear)); };
  };
  const Tensor one = f32({1, 1}, {1});
  const Tensor two = f32({1, 1}, {2});
  const Tensor x = f32({3, 1, 1}, {1, 2, 3});
  t.add("simpleRnn", layer({}), {x, one, two})
      .gives({f32({3, 1, 1}, {1, 4, 11}), f32({1, 1}, {11})})
      .hasGradients({f32({3, 1, 1}, {11, 5, 2}), f32({1, 1}, {27}), f32({1, 1}, {13})});
  t.add("reversed", layer({.reverse = true}), {x, one, two}).gives({f32({3, 1, 1}, {17, 8, 3}), f32({1, 1}, {17})});
  t.add("clipped", layer({.clip = 5}), {x, one, two}).gives({f32({3, 1, 1}, {1, 4, 5}), f32({1, 1}, {5})});
  t.add("batch first", layer({.batchFirst = true}), {x, one, two}).gives({x, f32({3, 1}, {1, 2, 3})});
  t.add("no steps", layer({}), {random({0, 2, 1}), one, two}).gives({f32({0, 2, 1}, {}), f32({2, 1}, {0, 0})});
  t.add("reversed from each length",
        [](Var steps, Var w, Var r, Var lengths, Var first) {
          return all(
              rnn::simpleRnn(steps, {w, r}, {.initialHidden = first, .lengths = lengths, .reverse = true}, linear));
        },
        {f32({2, 3, 1}, {1, 1, 1, 5, 5, 5}), one, two, i32({2, 1, 0}), f32({3, 1}, {1, 2, 3})})
      .gives({f32({2, 3, 1}, {15, 5, 0, 7, 0, 0}), f32({3, 1}, {15, 5, 3})});
  t.add("with tanh and both biases",
        [](Var steps, Var w, Var r, Var b) { return all(rnn::simpleRnn(steps, {w, r, b, b})); },
        {f32({1, 1, 1}, {0.5}), one, two, f32({0.25})})
      .gives({f32({1, 1, 1}, {std::tanh(1)}), f32({1, 1}, {std::tanh(1)})});
  t.add("weights for other inputs", layer({}), {x, random({2, 1}), two}).fails("the input weights must be [1,1]");
  t.add("no batch axis", layer({}), {one, one, two}).fails("x must be [steps,batch,inputs]");
}

void gruRows(Table& t) {
  const auto layer = [](const rnn::GruOptions& cell) {
    return [=](Var x, Var w, Var r, Var b, Var h) {
      return rnn::gru(x, {.input = w, .recurrent = r, .recurrentBias = b}, {.initialHidden = h}, cell).hidden;
    };
  };
  // The update gate is 0.5 and the reset gate 3.
  const std::vector<Input> step = {f32({1, 1, 1}, {1}), f32({1, 3}, {0.5, 1, 4}), f32({1, 3}, {0, 1, 2}),
                                   f32({0, 0, 1}), f32({1, 1}, {2})};
  t.add("gru", layer({false, linear, linear}), step).gives(f32({1, 1}, {(2 + 17) / 2.0}));
  t.add("gru that resets after", layer({true, linear, linear}), step).gives(f32({1, 1}, {(2 + 19) / 2.0}));
  const std::vector<Input> many = {random({3, "n", 2}), random({2, 6}), random({2, 6}), random({6}), random({"n", 2})};
  t.add("gru", layer({}), many);
  t.add("gru that resets after", layer({.resetAfter = true}), many);
}

void lstmRows(Table& t) {
  const auto layer = [](const rnn::LstmOptions& cell) {
    return [=](Var x, Var w, Var r, Var peepholes, Var c) {
      rnn::LstmOptions options = cell;
      options.initialCell = c;
      options.peepholes = peepholes;
      const rnn::Result result = rnn::lstmLayer(x, {w, r}, {}, options);
      return Vars{result.hidden, result.cell};
    };
  };
  const auto step = [](const Tensor& peepholes) {
    return std::vector<Input>{f32({1, 1, 1}, {1}), f32({1, 4}, {1, 2, 3, 4}), f32({1, 4}, {1, 1, 1, 1}), peepholes,
                              f32({1, 1}, {2})};
  };
  const auto results = [](double hidden, double cell) {
    return std::vector{f32({1, 1}, {hidden}), f32({1, 1}, {cell})};
  };
  rnn::LstmOptions cell{.gate = linear, .candidate = linear, .output = linear};
  t.add("lstm", layer(cell), step(f32({0, 0, 0}))).gives(results(4 * 7, (2 * 2) + (1 * 3)));
  t.add("peepholes", layer(cell), step(f32({1, -0.5, 0.25}))).gives(results((4 + 2.75) * 11, (1 * 2) + (3 * 3)));
  cell.order = rnn::GateOrder::iofc;
  t.add("the other order", layer(cell), step(f32({0, 0, 0.5}))).gives(results(2 * 12, (4 * 2) + (1 * 4)));
  cell.coupleGates = true;
  t.add("coupled gates", layer(cell), step(f32({0, 0, 0}))).gives(results(2 * 4, (0 * 2) + (1 * 4)));
  t.add("lstm",
        [](Var x, Var w, Var r, Var b, Var lengths) { return all(rnn::lstmLayer(x, {w, r, b}, {.lengths = lengths})); },
        {random({3, "n", 3}), random({3, 8}), random({2, 8}), random({8}), random(DType::i64, {"n"}, {0, 4})});
  t.add("three gates", layer({}), {random({1, 1, 1}), random({1, 3}), random({1, 3}), random({3}), random({1, 1})})
      .fails("lstmLayer: the recurrent weights must be [1,4]");
}

void cellRows(Table& t) {
  const auto block = [](Var x, Var w) { return all(rnn::lstmblock(x, {w})); };
  t.add("a block for other inputs", block, {random({2, 1, 3}), random({4, 8})})
      .fails("lstmblock: the input weights must be [3,8]");
  const auto sru = [](Var x, Var w, Var b) { return all(rnn::sru(x, {}, {w, b})); };
  t.add("sru from zeros", sru, {f32({2, 1, 1}, {2, 4}), f32({1, 3}, {1, 0, 0}), f32({0, 0})})
      .gives({f32({2, 1, 1}, {1 + (std::tanh(1) / 2), 2 + (std::tanh(2.5) / 2)}),
              f32({1, 1}, {2 + (std::tanh(2.5) / 2)}), f32({1, 1}, {2.5})});
  t.add("transposed weights", sru, {random({2, 1, 2}), random({6, 2}), random({4})})
      .fails("sru: the weights must be [inputs, 3 * inputs]");
}

}  // namespace

void recurrentCases(Table& t) {
  simpleRows(t);
  gruRows(t);
  lstmRows(t);
  cellRows(t);
}

}  // namespace dodiff::test
