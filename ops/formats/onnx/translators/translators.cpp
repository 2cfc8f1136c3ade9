#include "ops/formats/onnx/translators/translators.h"

#include <dodiff/arithmetic.h>

namespace dodiff::onnx_ops {

const Translators& translators() {
  static const Translators all = [] {
    Translators table;
    addActivations(table);
    addArithmetic(table);
    addAttention(table);
    addCnn(table);
    addContrib(table);
    addContribAttention(table);
    addExperimental(table);
    addFeatures(table);
    addImage(table);
    addIndexing(table);
    addLinalg(table);
    addLosses(table);
    addNorms(table);
    addPredictors(table);
    addQuantization(table);
    addRandom(table);
    addRecurrent(table);
    addReductions(table);
    addScan(table);
    addSignal(table);
    addTensors(table);
    return table;
  }();
  return all;
}

DType typeIn(const ForeignNode& n, std::string_view name, DType fallback) {
  return n.integer(name, 0) == 0 ? fallback : elementType(n.attr<int64_t>(name));
}

SDVariable plusOptional(const SDVariable& x, const SDVariable& term) { return term ? x + term : x; }

}  // namespace dodiff::onnx_ops
