#pragma once

// What a file's initializers were in the framework that exported it.

#include <set>
#include <string>

#include <onnx/onnx_pb.h>

#include "ops/formats/onnx/initializers.h"
#include "ops/formats/onnx/pytorch/wiring.h"

namespace dodiff::onnx_ops {

/// The start of the keys in the metadata of an initializer that dodiff has written.
inline constexpr std::string_view kOwnKeyPrefix = "dodiff.";
/// Its value is "variable" or "constant".
inline constexpr std::string_view kKindKey = "dodiff.kind";
/// These two are followed by a number.
inline constexpr std::string_view kAliasKey = "dodiff.alias.";
inline constexpr std::string_view kTransposedAliasKey = "dodiff.transposed_alias.";
/// For an array of floats that is no weight.
inline constexpr std::string_view kMadeUpKey = "dodiff.made_up";

class Parameters {
 public:
  /// Edits the message so that, as far as it tells, each parameter has one name, and no two have the same.
  explicit Parameters(onnx::ModelProto& model);

  /// Gives the leaves their aliases, once the model is imported.
  void nameLeaves(const Initializers& initializers, Graph& graph) const;

 private:
  void readOwnMetadata(const onnx::GraphProto& graph);
  void addAliasesByName(const Wiring& wiring);
  void addAliasesOfQuantized(const Wiring& wiring);
  void joinRepeatedCalls(onnx::GraphProto& graph) const;

  AliasTable aliases_;
  /// The constants that the exporter has computed, which no checkpoint holds.
  std::set<std::string> madeUp_;
};

}  // namespace dodiff::onnx_ops
