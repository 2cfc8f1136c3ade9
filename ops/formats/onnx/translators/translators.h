#pragma once

#include "ops/formats/common/translators.h"

namespace dodiff::onnx_ops {

/// An op of another domain than the default one has that before its name: "com.microsoft.Gelu".
/// An op that has no row here is expanded from the function that the standard defines it by, if there is one.
const Translators& translators();

/// The element type that ONNX numbers so, as in the attribute `to`. Throws, with its name, for one that dodiff lacks.
DType elementType(int64_t number);
/// The same for its name, such as "FLOAT".
DType elementType(const std::string& name);
/// i8 or u8 for INT4 and UINT4, whose values are held so.
std::optional<DType> unpackedType(int64_t number);
/// The element type in that attribute, unless it is missing or undefined.
DType typeIn(const ForeignNode& n, std::string_view name, DType fallback);

/// x alone, if the term is an input that was left out.
SDVariable plusOptional(const SDVariable& x, const SDVariable& term);

// One for each file.
void addActivations(Translators& table);
void addArithmetic(Translators& table);
void addAttention(Translators& table);
void addCnn(Translators& table);
void addContrib(Translators& table);
void addContribAttention(Translators& table);
void addExperimental(Translators& table);
void addFeatures(Translators& table);
void addImage(Translators& table);
void addIndexing(Translators& table);
void addLinalg(Translators& table);
void addLosses(Translators& table);
void addNorms(Translators& table);
void addPredictors(Translators& table);
void addQuantization(Translators& table);
void addRandom(Translators& table);
void addRecurrent(Translators& table);
void addReductions(Translators& table);
void addScan(Translators& table);
void addSignal(Translators& table);
void addTensors(Translators& table);

}  // namespace dodiff::onnx_ops
