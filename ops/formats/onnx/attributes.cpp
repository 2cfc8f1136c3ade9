#include "ops/formats/onnx/attributes.h"

#include <map>
#include <set>

namespace dodiff::onnx_ops {

bool changesNothing(std::string_view op, std::string_view attribute) {
  static const std::map<std::string_view, std::set<std::string_view>> opsByAttribute = {
      // These repeat what the operands' shapes or the list of outputs tell.
      {"broadcast", {"Gemm"}},
      {"dtype", {"SequenceEmpty"}},
      {"hidden_size", {"GRU", "LSTM", "RNN"}},
      {"kv_num_heads", {"Attention"}},
      {"mask_index_type", {"com.microsoft.EmbedLayerNormalization"}},
      {"num_heads", {"RotaryEmbedding", "com.microsoft.RotaryEmbedding"}},
      {"output_sequence", {"GRU", "LSTM", "RNN"}},
      {"q_num_heads", {"Attention"}},
      {"qk_output", {"com.microsoft.GroupQueryAttention"}},
      {"type", {"Optional"}},
      // These describe the model or its use, and enter no formula.
      {"classlabels_int64s", {"ai.onnx.ml.ZipMap"}},
      {"classlabels_strings", {"ai.onnx.ml.ZipMap"}},
      {"is_packed_batching", {"com.microsoft.RotaryEmbedding"}},
      {"multi_class", {"ai.onnx.ml.LinearClassifier"}},
      {"training_mode", {"com.microsoft.MatMulBnb4"}},
      // These are read wherever an activation takes them.
      {"activation_alpha", {"GRU", "LSTM", "RNN"}},
      {"activation_beta", {"GRU", "LSTM", "RNN"}},
      // These leave a runtime a choice: of the precision of inner steps, or of the results' order.
      {"accuracy_level", {"com.microsoft.MatMulNBits"}},
      {"sorted", {"TopK"}},
      {"stash_type",
       {"GroupNormalization", "LayerNormalization", "Range", "RMSNormalization", "SimplifiedLayerNormalization"}},
      // These are about floats of 8 bits, which are refused.
      {"round_mode", {"Cast", "CastLike"}},
      {"saturate", {"Cast", "CastLike", "QuantizeLinear"}},
      // The graph's seed fixes all draws.
      {"seed",
       {"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform",
        "RandomUniformLike"}},
  };
  // The one was a hint about memory, and the standard leaves names like the other to tools.
  if (attribute == "consumed_inputs" || attribute.starts_with("__")) return true;
  const auto ops = opsByAttribute.find(attribute);
  return ops != opsByAttribute.end() && ops->second.contains(op);
}

onnx::AttributeProto::AttributeType kindOf(const onnx::AttributeProto& attribute) {
  using Kind = onnx::AttributeProto;
  if (attribute.type() != Kind::UNDEFINED) return attribute.type();
  if (attribute.has_i()) return Kind::INT;
  if (attribute.has_f()) return Kind::FLOAT;
  if (attribute.has_s()) return Kind::STRING;
  if (attribute.has_t()) return Kind::TENSOR;
  if (attribute.has_g()) return Kind::GRAPH;
  if (attribute.ints_size() > 0) return Kind::INTS;
  if (attribute.floats_size() > 0) return Kind::FLOATS;
  return attribute.strings_size() > 0 ? Kind::STRINGS : Kind::UNDEFINED;
}

}  // namespace dodiff::onnx_ops
