#include <array>

#include <dodiff/activations.h>
#include <dodiff/control_flow.h>
#include <dodiff/generators.h>
#include <dodiff/matmul.h>
#include <dodiff/rnn.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "ops/support/family.h"
#include "ops/support/half_precision.h"
#include "ops/support/operands.h"

namespace dodiff::rnn {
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
  SDVariable steps = permute(x, options.batchFirst ? Sizes{1, 0, 2} : Sizes{0, 1, 2});
  const SDVariable stateShape = concat({sizesOf(steps, 1, 2), sizesOf(weights.recurrent, 0, 1)}, 0);
  const auto firstState = [&](const SDVariable& given) {
    return broadcastTo(given ? given : scalarLike(x, 0), stateShape);
  };
  SDVariable isFilled;
  if (options.lengths) {
    const SDVariable lengths = reshape(castTo(options.lengths, DType::i64), sizesOf(steps, 1, 2));
    isFilled = expandDims(range(sizeAt(steps, 0)), {1, 2}) < expandDims(lengths, {1});
    // The padding may hold anything, and no mask leaves the scan to keep it from the gradient of the input weights.
    steps = where(isFilled, steps, 0);
  }
  Variables sequences = {plus(mmul(steps, weights.input), plus(weights.bias, weights.recurrentBias))};
  if (isFilled) sequences.push_back(isFilled);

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

template <class Build>
auto named(std::string_view name, const Build& build) {
  return withContext([&] { return name; }, build);
}

/// Builds a layer from x, its weights and options, and its cell's own operands.
using Layer = std::function<Result(const SDVariable&, const Weights&, const Options&, const Variables&)>;

/// Checks the shapes, names the layer in errors, and rounds halves only at its end.
Result layer(std::string_view name, const SDVariable& x, const Weights& weights, const Options& options, int64_t gates,
             const Variables& ofCell, const Layer& build) {
  const Variables common = {
      x, weights.input, weights.recurrent, weights.bias, weights.recurrentBias, options.initialHidden};
  const Variables results = named(name, [&] {
    checkShapes(x, weights, gates);
    return allRoundedOnce(joined(common, ofCell), [&](const Variables& given) {
      Options withState = options;
      withState.initialHidden = given[5];
      const Result result =
          build(given[0], {given[1], given[2], given[3], given[4]}, withState, partOf(given, common.size()));
      return Variables{result.sequence, result.hidden, result.cell};
    });
  });
  return {results[0], results[1], results[2]};
}

/// An activation of the user's may hold values of its own. So it gets the type of x, also if the layer computes in f32.
Activation inTypeOf(const SDVariable& x, const Activation& activation) {
  if (!activation) return {};
  return [dtype = x.dataType(), activation](const SDVariable& sums) {
    return castTo(activation(castTo(sums, dtype)), sums.dataType());
  };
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

/// The places of an LSTM's input, forget and output gates, and of its candidate.
using Places = std::array<size_t, 4>;

Places placesOf(GateOrder order) {
  return order == GateOrder::ifco   ? Places{0, 1, 3, 2}
         : order == GateOrder::iofc ? Places{0, 2, 1, 3}
                                    : Places{0, 2, 3, 1};
}

/// The arguments must outlive the cell.
Cell lstmStep(const SDVariable& recurrent, const Options& options, const LstmOptions& lstm) {
  if (lstm.cellClip && !(*lstm.cellClip > 0)) fail("the cell's bound must be positive, but is {}", *lstm.cellClip);
  const Places places = placesOf(lstm.order);
  const Variables peepholes = lstm.peepholes ? split(lstm.peepholes, 3, 0) : Variables{};
  return [&, places, peepholes](const Variables& states, const SDVariable& projected) {
    Variables sums = split(mmul(states[0], recurrent) + projected, 4, 1);
    if (lstm.forgetBias != 0) sums[places[1]] += lstm.forgetBias;
    const auto gate = [&](size_t place, const SDVariable& seen) {
      const size_t amongGates = place > places[3] ? place - 1 : place;
      const SDVariable sum = peepholes.empty() ? sums[place] : sums[place] + peepholes[amongGates] * seen;
      return activated(clipped(sum, options), lstm.gate, nn::sigmoid);
    };
    const SDVariable input = gate(places[0], states[1]);
    const SDVariable forget = lstm.coupleGates ? 1 - input : gate(places[1], states[1]);
    SDVariable c = forget * states[1] + input * activated(clipped(sums[places[3]], options), lstm.candidate, tanh);
    if (lstm.cellClip) c = clipByValue(c, -*lstm.cellClip, *lstm.cellClip);
    return Variables{gate(places[2], c) * activated(c, lstm.output, tanh), c};
  };
}

Result lstm(std::string_view name, const SDVariable& x, const Weights& weights, const Options& options,
            LstmOptions cell) {
  for (Activation* activation : {&cell.gate, &cell.candidate, &cell.output}) *activation = inTypeOf(x, *activation);
  const Layer build = [&](auto& x, auto& weights, auto& options, auto& ofCell) {
    cell.peepholes = ofCell[1];
    return unrolled(x, weights, options, {options.initialHidden, ofCell[0]},
                    lstmStep(weights.recurrent, options, cell));
  };
  return layer(name, x, weights, options, 4, {cell.initialCell, cell.peepholes}, build);
}

Weights weightsOf(const LstmBlock& block) {
  expectShape("the weights", block.weights, unknownShape(2), "[inputs + hidden, 4 * hidden]");
  const SDVariable hidden = sizeAt(block.weights, 1) / 4;
  const Variables parts = splitV(block.weights, joinSizes({sizeAt(block.weights, 0) - hidden, hidden}));
  return {parts[0], parts[1], block.bias};
}

LstmOptions optionsOf(const LstmBlock& block, const SDVariable& initialCell) {
  return {.initialCell = initialCell,
          .peepholes = block.peepholes,
          .order = GateOrder::icfo,
          .forgetBias = block.forgetBias,
          .cellClip = block.cellClip};
}

/// What an SRU computes from x alone: the candidate, the forget gate and the reset gate.
Variables sruGates(const SDVariable& x, const SruWeights& weights) {
  const Dim inputs = x.hasRank() ? x.getShape().back() : Dim::unknown();
  expectShape("the weights", weights.weights, {inputs, inputs * 3}, "[inputs, 3 * inputs]");
  expectShape("the bias", weights.bias, {inputs * 2}, "[2 * inputs]");
  const Variables sums = split(mmul(x, weights.weights), 3, -1);
  const Variables biases = split(weights.bias, 2);
  return {sums[0], nn::sigmoid(sums[1] + biases[0]), nn::sigmoid(sums[2] + biases[1])};
}

State sruStep(const SDVariable& x, const SDVariable& cell, const Variables& gates) {
  const SDVariable c = gates[0] + gates[1] * (cell - gates[0]);
  return {x + gates[2] * (tanh(c) - x), c};
}

/// The hidden state of each step, and the last hidden and cell states.
Variables sruSteps(const SDVariable& x, const SDVariable& initialCell, const SruWeights& weights) {
  const SDVariable zeros = broadcastTo(scalarLike(x, 0), sizesOf(x, 1));
  const ScanBody body = [](const Variables& states, const Variables& items) {
    const auto [hidden, cell] = sruStep(items[0], states[1], partOf(items, 1));
    return ScanResult{{hidden, cell}, {hidden}};
  };
  const Variables initial = {zeros, initialCell ? broadcastTo(initialCell, shape(zeros)) : zeros};
  const auto [states, outputs] = scan(initial, joined(Variables{x}, sruGates(x, weights)), body);
  return joined(outputs, states);
}

}  // namespace

Result simpleRnn(const SDVariable& x, const Weights& weights, const Options& options, const Activation& activation) {
  const Activation given = inTypeOf(x, activation);
  return layer("simpleRnn", x, weights, options, 1, {}, [&](auto& x, auto& weights, auto& options, auto& /*ofCell*/) {
    const Cell cell = [&](const Variables& states, const SDVariable& projected) {
      return Variables{activated(clipped(mmul(states[0], weights.recurrent) + projected, options), given, tanh)};
    };
    return unrolled(x, weights, options, {options.initialHidden}, cell);
  });
}

Result gru(const SDVariable& x, const Weights& weights, const Options& options, const GruOptions& cell) {
  const GruOptions given{cell.resetAfter, inTypeOf(x, cell.gate), inTypeOf(x, cell.candidate)};
  return layer("gru", x, weights, options, 3, {}, [&](auto& x, auto& weights, auto& options, auto& /*ofCell*/) {
    return (cell.resetAfter ? gruResettingAfter : gruResettingBefore)(x, weights, options, given);
  });
}

Result lstmLayer(const SDVariable& x, const Weights& weights, const Options& options, const LstmOptions& cell) {
  return lstm("lstmLayer", x, weights, options, cell);
}

Result lstmblock(const SDVariable& x, const LstmBlock& block, const Options& options, const SDVariable& initialCell) {
  const Weights weights = named("lstmblock", [&] { return weightsOf(block); });
  return lstm("lstmblock", x, weights, options, optionsOf(block, initialCell));
}

State lstmCell(const SDVariable& x, const SDVariable& cell, const SDVariable& hidden, const LstmBlock& block) {
  const Formula step = [&](const Variables& given) {
    const LstmBlock own{given[3], given[4], given[5], block.forgetBias, block.cellClip};
    const Weights weights = weightsOf(own);
    return lstmStep(weights.recurrent, {}, optionsOf(own, {}))({given[1], given[2]},
                                                               nn::linear(given[0], weights.input, weights.bias));
  };
  return named("lstmCell", [&] {
    expectShape("x", x, unknownShape(2), "[batch, inputs]");
    const Variables next = allRoundedOnce({x, hidden, cell, block.weights, block.bias, block.peepholes}, step);
    return State{next[0], next[1]};
  });
}

SDVariable gruCell(const SDVariable& x, const SDVariable& hidden, const GruWeights& weights) {
  const auto step = [](auto& x, auto& hidden, auto& toGates, auto& gateBias, auto& toCandidate, auto& candidateBias) {
    const Variables gates = split(nn::sigmoid(nn::linear(concat({x, hidden}, 1), toGates, gateBias)), 2, 1);
    const SDVariable candidate = tanh(nn::linear(concat({x, gates[0] * hidden}, 1), toCandidate, candidateBias));
    return candidate + gates[1] * (hidden - candidate);
  };
  return named("gruCell", [&] {
    expectShape("x", x, unknownShape(2), "[batch, inputs]");
    return roundedOnce({x, hidden, weights.gates, weights.gateBias, weights.candidate, weights.candidateBias}, step);
  });
}

State sruCell(const SDVariable& x, const SDVariable& cell, const SruWeights& weights) {
  const Formula step = [](const Variables& given) {
    const auto [hidden, next] = sruStep(given[0], given[1], sruGates(given[0], {given[2], given[3]}));
    return Variables{hidden, next};
  };
  return named("sruCell", [&] {
    expectShape("x", x, unknownShape(2), "[batch, inputs]");
    const Variables next = allRoundedOnce({x, cell, weights.weights, weights.bias}, step);
    return State{next[0], next[1]};
  });
}

Result sru(const SDVariable& x, const SDVariable& initialCell, const SruWeights& weights) {
  const Formula steps = [](const Variables& given) { return sruSteps(given[0], given[1], {given[2], given[3]}); };
  return named("sru", [&] {
    expectShape("x", x, unknownShape(3), "[steps, batch, inputs]");
    const Variables results = allRoundedOnce({x, initialCell, weights.weights, weights.bias}, steps);
    return Result{results[0], results[1], results[2]};
  });
}

}  // namespace dodiff::rnn
