#pragma once

// Finds the initializer behind an operand, and what the readers of PyTorch's two exporters have in common.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include "graph/model/aliases.h"

namespace dodiff::onnx_ops {

/// An operand that is an initializer, maybe behind Identity, Cast, Transpose and DequantizeLinear.
struct StoredOperand {
  /// Whether the file has the same elements for both.
  bool equals(const StoredOperand& other) const;

  /// That of the initializer, or of its duplicate.
  std::string name;
  const onnx::TensorProto* tensor;
  bool isTransposed = false;
};

/// The nodes and initializers of a graph and of those within it.
class Wiring {
 public:
  explicit Wiring(const onnx::GraphProto& graph) { add(graph); }

  std::optional<StoredOperand> stored(const onnx::NodeProto& node, int input) const;
  /// The only node that reads the result of this one, or null.
  const onnx::NodeProto* onlyReader(const onnx::NodeProto& node) const;

  std::vector<const onnx::NodeProto*> nodes;
  std::map<std::string, const onnx::TensorProto*> initializers;

 private:
  void add(const onnx::GraphProto& graph);

  std::map<std::string, const onnx::NodeProto*> producers_;
  std::multimap<std::string, const onnx::NodeProto*> readers_;
};

/// By the name of an initializer or of its duplicate.
using AliasTable = std::map<std::string, std::vector<Alias>>;

bool holdsFloats(const onnx::TensorProto& tensor);

/// The name that an initializer had before ONNX Runtime's quantizers replaced it.
std::string_view unquantizedName(std::string_view name);

/// The operand of a matmul, quantized or not, that holds a layer's weights. Nothing for other ops.
std::optional<int> weightInputOfMatmul(const onnx::NodeProto& node);

/// Nothing unless the node is an RNN, a GRU or an LSTM.
std::optional<AliasForm> recurrentForm(const onnx::NodeProto& node);
/// The parameters of a module's `layer` that input 1, 2 or 3 of such a node stacks.
std::vector<Alias> recurrentAliases(const onnx::NodeProto& node, int input, const onnx::TensorProto& tensor,
                                    std::string_view module, size_t layer);

/// Empty if there is no such key.
std::string_view metadataOf(const google::protobuf::RepeatedPtrField<onnx::StringStringEntryProto>& entries,
                            std::string_view key);

}  // namespace dodiff::onnx_ops
