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

}  // namespace dodiff::onnx_ops
