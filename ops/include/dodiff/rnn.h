#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <dodiff/sdvariable.h>

// Recurrent layers. Each takes x as [steps, batch, inputs], multiplies all steps by the input weights at once, and then
// scans. For both directions, call one twice. They throw if the shapes do not fit.

namespace dodiff::rnn {

/// The last axis of each holds the layer's gates one after the other, each of the hidden size.
struct Weights {
  /// [inputs, gates * hidden]
  SDVariable input;
  /// [hidden, gates * hidden]
  SDVariable recurrent;
  /// Added to the product with `input`. It may be left out.
  SDVariable bias = {};
  /// Added to the product with `recurrent`. It may be left out.
  SDVariable recurrentBias = {};
};

struct Options {
  /// [batch, hidden]. Zeros if it is left out.
  SDVariable initialHidden = {};
  /// An integer for each sequence of the batch. Steps from there on leave its state alone, and their output is 0.
  SDVariable lengths = {};
  /// Runs from each sequence's end to its start.
  bool reverse = false;
  /// x and the resulting sequence have the batch first and the steps second.
  bool batchFirst = false;
  /// Bounds the magnitude of each gate before its activation.
  std::optional<double> clip = {};
};

struct Result {
  /// The hidden state after each step: [steps, batch, hidden].
  SDVariable sequence;
  /// The last states: [batch, hidden]. Only an LSTM has a cell.
  SDVariable hidden;
  SDVariable cell = {};
};

/// An empty one stands for the default.
using Activation = std::function<SDVariable(const SDVariable&)>;

/// h = activation(x * input + h * recurrent + biases), by default with tanh.
DODIFF_API Result simpleRnn(const SDVariable& x, const Weights& weights, const Options& options = {},
                            const Activation& activation = {});

struct GruOptions {
  /// Applies the reset gate after the recurrent product and its bias, as PyTorch does, and not to the hidden state.
  bool resetAfter = false;
  /// By default sigmoid and tanh.
  Activation gate = {};
  Activation candidate = {};
};

/// The gates are update, reset and candidate, and h = update * h + (1 - update) * candidate.
DODIFF_API Result gru(const SDVariable& x, const Weights& weights, const Options& options = {},
                      const GruOptions& cell = {});

/// The order of an LSTM's input, forget and output gates and its candidate.
enum class GateOrder : uint8_t {
  ifco,  ///< As in SameDiff, PyTorch and Keras.
  iofc,  ///< As in ONNX.
};

struct LstmOptions {
  /// [batch, hidden]. Zeros if it is left out.
  SDVariable initialCell = {};
  /// [3 * hidden], in the order of the gates. They weigh the old cell into the input and forget gates, and the new one
  /// into the output gate.
  SDVariable peepholes = {};
  GateOrder order = GateOrder::ifco;
  /// Takes 1 minus the input gate for the forget gate.
  bool coupleGates = false;
  /// By default sigmoid, tanh and tanh.
  Activation gate = {};
  Activation candidate = {};
  Activation output = {};
};

/// c = forget * c + input * candidate, and h = the output gate times the `output` activation of c.
DODIFF_API Result lstmLayer(const SDVariable& x, const Weights& weights, const Options& options = {},
                            const LstmOptions& cell = {});

}  // namespace dodiff::rnn
