#include <array>

#include <dodiff/activations.h>
#include <dodiff/control_flow.h>
#include <dodiff/generators.h>
#include <dodiff/matmul.h>
#include <dodiff/rnn.h>
#include <dodiff/slicing.h>

#include "ops/control_flow/lists.h"
#include "ops/family.h"
#include "ops/operands.h"
#include "ops/registry.h"

namespace dodiff {
namespace rnn {
namespace {

/// From the states, of which the first is the hidden one, and the projected input of a step: the next states.
using Cell = std::function<Variables(const Variables& states, const SDVariable& projected)>;

SDVariable plus(const SDVariable& a, const SDVariable& b) { return a && b ? a + b : a ? a : b; }

SDVariable activated(const SDVariable& x, const Activation& given, const Activation& fallback) {
  return given ? given(x) : fallback(x);
}

SDVariable clipped(const SDVariable& x, const Options& options) {
  return options.clip ? clipByValue(x, -*options.clip, *options.clip) : x;
}

void checkShapes(const SDVariable& x, const Weights& weights, int64_t gates) {
  const auto expect = [](std::string_view name, const SDVariable& value, const Shape& shape) {
    expectShape(name, value, shape, toString(shape));
  };
  const auto lastOr = [](const SDVariable& v) { return v.hasRank() && v.rank() > 0 ? v.getShape().back() : "inputs"; };
  const bool isMatrix = weights.recurrent.hasRank() && weights.recurrent.rank() == 2;
  const Dim hidden = isMatrix ? weights.recurrent.getShape()[0] : "hidden";
  expect("x", x, {"steps", "batch", "inputs"});
  expect("the recurrent weights", weights.recurrent, {hidden, hidden * gates});
  expect("the input weights", weights.input, {lastOr(x), hidden * gates});
  for (const SDVariable& bias : {weights.bias, weights.recurrentBias}) {
    if (bias) expect("a bias", bias, {hidden * gates});
  }
}

/// `initial` has an empty handle for each state that starts as zeros.
Result unrolled(const SDVariable& x, const Weights& weights, const Options& options, const Variables& initial,
                const Cell& cell) {
  // This also tells the rank of an x that has none.
  const SDVariable steps = permute(x, options.batchFirst ? Sizes{1, 0, 2} : Sizes{0, 1, 2});
  const SDVariable stateShape = concat({sizesOf(steps, 1, 2), sizesOf(weights.recurrent, 0, 1)}, 0);
  const auto firstState = [&](const SDVariable& given) {
    return broadcastTo(given ? given : scalarLike(x, 0), stateShape);
  };
  Variables sequences = {plus(mmul(steps, weights.input), plus(weights.bias, weights.recurrentBias))};
  if (options.lengths) {
    const SDVariable lengths = reshape(castTo(options.lengths, DType::i64), sizesOf(steps, 1, 2));
    sequences.push_back(expandDims(range(sizeAt(steps, 0)), {1, 2}) < expandDims(lengths, {1}));
  }

  const ScanBody body = [&](const Variables& states, const Variables& items) {
    Variables next = cell(states, items[0]);
    if (!options.lengths) return ScanResult{next, {next[0]}};
    const SDVariable output = where(items[1], next[0], 0);
    for (size_t i = 0; i < next.size(); ++i) next[i] = where(items[1], next[i], states[i]);
    return ScanResult{next, {output}};
  };
  const auto [states, outputs] = scan(mapped(initial, firstState), sequences, body, {.reverse = options.reverse});
  return {options.batchFirst ? permute(outputs[0], {1, 0, 2}) : outputs[0], states[0],
          states.size() > 1 ? states[1] : SDVariable()};
}

/// Checks the shapes, and names the layer in errors.
Result layer(std::string_view name, const SDVariable& x, const Weights& weights, int64_t gates,
             const std::function<Result()>& build) {
  return withContext([&] { return name; },
                     [&] {
                       checkShapes(x, weights, gates);
                       return build();
                     });
}

Result gruResettingAfter(const SDVariable& x, const Weights& weights, const Options& options, const GruOptions& gru) {
  const Cell cell = [&](const Variables& states, const SDVariable& projected) {
    const Variables fromX = split(projected, 3, 1);
    const Variables fromH = split(plus(mmul(states[0], weights.recurrent), weights.recurrentBias), 3, 1);
    const auto gate = [&](size_t i) { return activated(clipped(fromX[i] + fromH[i], options), gru.gate, nn::sigmoid); };
    const SDVariable candidate = activated(clipped(fromX[2] + gate(1) * fromH[2], options), gru.candidate, tanh);
    return Variables{candidate + gate(0) * (states[0] - candidate)};
  };
  return unrolled(x, {weights.input, weights.recurrent, weights.bias}, options, {options.initialHidden}, cell);
}

Result gruResettingBefore(const SDVariable& x, const Weights& weights, const Options& options, const GruOptions& gru) {
  const SDVariable hidden = sizesOf(weights.recurrent, 0, 1);
  const SDVariable widths = concat({hidden * 2, hidden}, 0);
  const Variables recurrent = splitV(weights.recurrent, widths, 1);
  const Cell cell = [&](const Variables& states, const SDVariable& projected) {
    const Variables fromX = splitV(projected, widths, 1);
    const Variables sums = split(mmul(states[0], recurrent[0]) + fromX[0], 2, 1);
    const auto gate = [&](size_t i) { return activated(clipped(sums[i], options), gru.gate, nn::sigmoid); };
    const SDVariable candidate =
        activated(clipped(mmul(gate(1) * states[0], recurrent[1]) + fromX[1], options), gru.candidate, tanh);
    return Variables{candidate + gate(0) * (states[0] - candidate)};
  };
  return unrolled(x, weights, options, {options.initialHidden}, cell);
}

Result lstm(const SDVariable& x, const Weights& weights, const Options& options, const LstmOptions& lstm) {
  // The places of the input, forget and output gates, and of the candidate.
  using Places = std::array<size_t, 4>;
  const Places places = lstm.order == GateOrder::ifco ? Places{0, 1, 3, 2} : Places{0, 2, 1, 3};
  const Variables peepholes = lstm.peepholes ? split(lstm.peepholes, 3, 0) : Variables{};
  const Cell cell = [&](const Variables& states, const SDVariable& projected) {
    const Variables sums = split(mmul(states[0], weights.recurrent) + projected, 4, 1);
    const auto gate = [&](size_t place, const SDVariable& seen) {
      const SDVariable sum =
          peepholes.empty() ? sums[place] : sums[place] + peepholes[std::min<size_t>(place, 2)] * seen;
      return activated(clipped(sum, options), lstm.gate, nn::sigmoid);
    };
    const SDVariable input = gate(places[0], states[1]);
    const SDVariable forget = lstm.coupleGates ? 1 - input : gate(places[1], states[1]);
    const SDVariable c =
        forget * states[1] + input * activated(clipped(sums[places[3]], options), lstm.candidate, tanh);
    return Variables{gate(places[2], c) * activated(c, lstm.output, tanh), c};
  };
  return unrolled(x, weights, options, {options.initialHidden, lstm.initialCell}, cell);
}

}  // namespace

Result simpleRnn(const SDVariable& x, const Weights& weights, const Options& options, const Activation& activation) {
  const Cell cell = [&](const Variables& states, const SDVariable& projected) {
    return Variables{activated(clipped(mmul(states[0], weights.recurrent) + projected, options), activation, tanh)};
  };
  return layer("simpleRnn", x, weights, 1,
               [&] { return unrolled(x, weights, options, {options.initialHidden}, cell); });
}

Result gru(const SDVariable& x, const Weights& weights, const Options& options, const GruOptions& cell) {
  return layer("gru", x, weights, 3,
               [&] { return (cell.resetAfter ? gruResettingAfter : gruResettingBefore)(x, weights, options, cell); });
}

Result lstmLayer(const SDVariable& x, const Weights& weights, const Options& options, const LstmOptions& cell) {
  return layer("lstmLayer", x, weights, 4, [&] { return lstm(x, weights, options, cell); });
}

}  // namespace rnn

void registerRecurrent(OpRegistry& /*registry*/) {}

}  // namespace dodiff
