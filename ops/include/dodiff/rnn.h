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
  /// The last states: [batch, hidden]. Only an LSTM and an SRU have a cell.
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
  icfo,  ///< As in `lstmblock`, and in TensorFlow's cells.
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
  /// Added to the forget gate before its activation.
  double forgetBias = 0;
  /// Bounds the magnitude of the new cell.
  std::optional<double> cellClip = {};
};

/// c = forget * c + input * candidate, and h = the output gate times the `output` activation of c.
DODIFF_API Result lstmLayer(const SDVariable& x, const Weights& weights, const Options& options = {},
                            const LstmOptions& cell = {});

// SameDiff's other layers and cells, with its weights. A cell is one step: it takes x as [batch, inputs].

/// An LSTM whose weights multiply x and the hidden state side by side. The gates are in the order `icfo`.
struct LstmBlock {
  /// [inputs + hidden, 4 * hidden]
  SDVariable weights;
  /// [4 * hidden]. It may be left out.
  SDVariable bias = {};
  /// These three are as in `LstmOptions`.
  SDVariable peepholes = {};
  double forgetBias = 0;
  std::optional<double> cellClip = {};
};

struct State {
  SDVariable hidden;
  SDVariable cell;
};

DODIFF_API State lstmCell(const SDVariable& x, const SDVariable& cell, const SDVariable& hidden,
                          const LstmBlock& block);
DODIFF_API Result lstmblock(const SDVariable& x, const LstmBlock& block, const Options& options = {},
                            const SDVariable& initialCell = {});

/// They multiply x and the hidden state side by side. The biases may be left out.
struct GruWeights {
  /// [inputs + hidden, 2 * hidden]: the reset gate, and then the update gate.
  SDVariable gates;
  /// [inputs + hidden, hidden]
  SDVariable candidate;
  SDVariable gateBias = {};
  SDVariable candidateBias = {};
};

/// The next hidden state, as in `gru` with the default options.
DODIFF_API SDVariable gruCell(const SDVariable& x, const SDVariable& hidden, const GruWeights& weights);

struct SruWeights {
  /// [inputs, 3 * inputs]: the candidate, the forget gate and the reset gate.
  SDVariable weights;
  /// [2 * inputs], for the two gates.
  SDVariable bias;
};

/// The simple recurrent unit: c = forget * c + (1 - forget) * candidate, and h = reset * tanh(c) + (1 - reset) * x.
DODIFF_API State sruCell(const SDVariable& x, const SDVariable& cell, const SruWeights& weights);
/// An empty `initialCell` stands for zeros.
DODIFF_API Result sru(const SDVariable& x, const SDVariable& initialCell, const SruWeights& weights);

}  // namespace dodiff::rnn
