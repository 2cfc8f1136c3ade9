#include "ops/onnx/translators.h"

namespace dodiff::onnx_ops {

const Translators& translators() {
  static const Translators all = [] {
    Translators table;
    addActivations(table);
    addArithmetic(table);
    addAttention(table);
    addCnn(table);
    addContrib(table);
    addControlFlow(table);
    addImage(table);
    addIndexing(table);
    addLinalg(table);
    addLosses(table);
    addNorms(table);
    addQuantization(table);
    addRandom(table);
    addRecurrent(table);
    addReductions(table);
    addSignal(table);
    addTensors(table);
    return table;
  }();
  return all;
}

}  // namespace dodiff::onnx_ops
