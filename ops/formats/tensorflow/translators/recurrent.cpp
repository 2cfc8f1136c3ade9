// The fused recurrent cells, and the decoder for their outputs. Unlike those of `rnn`, they also give their gates.

#include <dodiff/activations.h>
#include <dodiff/control_flow.h>
#include <dodiff/indexing.h>
#include <dodiff/matmul.h>
#include <dodiff/ordering.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "ops/formats/tensorflow/translators/families.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

/// What the versions of the block LSTM differ in.
struct LstmVersion {
  /// The places among the gates. The input gate is first, and the output gate last.
  size_t candidate;
  size_t forget;
  double defaultForgetBias;
  double defaultClip;
};

constexpr LstmVersion kFirstLstm{.candidate = 1, .forget = 2, .defaultForgetBias = 1, .defaultClip = 3};
constexpr LstmVersion kSecondLstm{.candidate = 2, .forget = 1, .defaultForgetBias = 0, .defaultClip = 0};

/// The last eight inputs of an LSTM node.
struct BlockLstm {
  enum Result : uint8_t { cellResult = 1, hiddenResult = 6 };

  BlockLstm(N n, size_t first, const LstmVersion& kind)
      : version(kind),
        x(n[first]),
        cell(n[first + 1]),
        hidden(n[first + 2]),
        weights(splitV(n[first + 3], joinSizes({sizeAt(x, -1), sizeAt(hidden, -1)}), 0)),
        peepholes{n[first + 4], n[first + 5], n[first + 6]},
        bias(n[first + 7]),
        forgetBias(n.real("forget_bias", kind.defaultForgetBias)),
        clip(n.real("cell_clip", kind.defaultClip)),
        usesPeepholes(n.flag("use_peephole")) {}

  SDVariable projectedInput() const { return nn::linear(x, weights[0], bias); }

  /// The input gate, the cell, the forget gate, the output gate, the candidate, the cell's tanh and the hidden state.
  Variables step(V projected, V oldCell, V oldHidden) const {
    const Variables sums = split(projected + mmul(oldHidden, weights[1]), 4, 1);
    const auto gate = [&](V total, size_t peephole, V seen) {
      return nn::sigmoid(usesPeepholes ? total + (peepholes[peephole] * seen) : total);
    };
    const SDVariable input = gate(sums[0], 0, oldCell);
    const SDVariable forget = gate(sums[version.forget] + forgetBias, 1, oldCell);
    const SDVariable candidate = tanh(sums[version.candidate]);
    const SDVariable unclipped = (input * candidate) + (forget * oldCell);
    const SDVariable newCell = clip > 0 ? clipByValue(unclipped, -clip, clip) : unclipped;
    const SDVariable output = gate(sums[3], 2, newCell);
    const SDVariable squashed = tanh(newCell);
    return {input, newCell, forget, output, candidate, squashed, output * squashed};
  }

  LstmVersion version;
  SDVariable x;
  SDVariable cell;
  SDVariable hidden;
  /// For x, and for the hidden state.
  Variables weights;
  Variables peepholes;
  SDVariable bias;
  double forgetBias;
  double clip;
  bool usesPeepholes;
};

Variables lstmStep(N n) {
  const BlockLstm lstm(n, 0, kFirstLstm);
  return lstm.step(lstm.projectedInput(), lstm.cell, lstm.hidden);
}

/// The results of all steps. From the step in input 0 on, they are zeros.
Variables lstmSteps(N n, const LstmVersion& version) {
  const BlockLstm lstm(n, 1, version);
  const ScanBody body = [&](const Variables& states, const Variables& items) {
    const Variables results = lstm.step(items[0], states[0], states[1]);
    return ScanResult{{reshape(results[BlockLstm::cellResult], shape(states[0])),
                       reshape(results[BlockLstm::hiddenResult], shape(states[1]))},
                      results};
  };
  const SDVariable isFilled = positionsAlong(lstm.x, 0) < integerBeside(lstm.x, asSizes(n[0]));
  return mapped(scan({lstm.cell, lstm.hidden}, {lstm.projectedInput()}, body).outputs,
                [&](V result) { return where(isFilled, result, 0); });
}

/// The reset gate, the update gate, the candidate and the hidden state.
Variables gruStep(N n) {
  const SDVariable& hidden = n[1];
  const Variables gates = split(nn::sigmoid(nn::linear(concat({n[0], hidden}, 1), n[2], n[4])), 2, 1);
  const SDVariable candidate = tanh(nn::linear(concat({n[0], gates[0] * hidden}, 1), n[3], n[5]));
  return {gates[0], gates[1], candidate, candidate + (gates[1] * (hidden - candidate))};
}

/// For logits [steps, batch, classes]: the best class of each step but for blanks, as a sparse tensor, and minus the
/// sum of the best logits.
Variables greedyPaths(N n) {
  const SDVariable logits = permute(n[0], {1, 0, 2});
  const SDVariable given = asIndices("the lengths", withRank(n[1], 1));
  const SDVariable lengths = require(given, given <= sizeAt(logits, 1), "a length cannot exceed the number of steps");
  const SDVariable isFilled = iota(sizeAt(logits, 1)) < expandDims(lengths, {1});
  const SDVariable best = argmax(logits, 2);
  SDVariable isKept = isFilled & (best != floorMod(n.integer("blank_index", -1), sizeAt(logits, 2)));
  if (n.flag("merge_repeated")) {
    const SDVariable padded = nn::pad(best, {1}, {0}, {.value = -1, .axes = {1}});
    isKept = isKept & (best != stridedSlice(padded, {0}, {-1}, {1}, {1}));
  }
  const SDVariable places = booleanMask(cumsum(castTo(isKept, DType::i64), 1, {.exclusive = true}), isKept);
  return {stack({component(nonzero(isKept), 0), places}, 1), booleanMask(best, isKept),
          joinSizes({sizeAt(logits, 0), countUpTo(places)}),
          -sum(where(isFilled, max(logits, {2}), 0), {1}, KeepDims::yes)};
}

}  // namespace

void addRecurrent(Translators& table) {
  table.add("LSTMBlockCell", "", lstmStep);
  table.add("BlockLSTM", "scan", [](N n) { return lstmSteps(n, kFirstLstm); });
  table.add("BlockLSTMV2", "scan", [](N n) { return lstmSteps(n, kSecondLstm); });
  table.add("GRUBlockCell", "", gruStep);
  table.add("CTCGreedyDecoder", "", greedyPaths);
}

}  // namespace dodiff::tensorflow
