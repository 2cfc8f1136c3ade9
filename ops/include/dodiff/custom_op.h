#pragma once

// Ops of your own. docs/custom-ops.md has the rules, and docs/examples/custom_op.cpp an example.

#include <functional>
#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include <dodiff/sdvariable.h>

namespace dodiff {

struct OpDef;

/// Settings of one node, which are saved with it.
using OpAttributes =
    std::map<std::string, std::variant<bool, int64_t, double, std::string, DType, Sizes, std::vector<double>>>;

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;
};

/// What a gradient rule builds on.
struct GradientArguments {
  std::vector<SDVariable> inputs;
  std::vector<SDVariable> outputs;
  /// The gradient that arrives at each output. It holds zeros where none does.
  std::vector<SDVariable> gradients;
  OpAttributes attributes;
};

/// What a forward rule builds on.
struct TangentArguments {
  std::vector<SDVariable> inputs;
  std::vector<SDVariable> outputs;
  /// How each input moves. It holds zeros for one that does not.
  std::vector<SDVariable> tangents;
  OpAttributes attributes;
};

/// The rules report a fault by throwing `Error`; the message then gains the node's name.
struct CustomOpDefinition {
  /// Saved in files. It needs a prefix and a dot, as in "acme.soft_clip", so that no later built-in op can take it.
  /// An ONNX node with that domain and type is imported as this op.
  std::string name;
  size_t inputCount = 1;
  /// Each attribute with its default, which also fixes its type.
  OpAttributes attributes{};

  /// The shape rule: checks the inputs' types and returns the outputs'. It runs on symbolic sizes when a node is
  /// added, and again on the real ones, for which it has to give numbers.
  std::function<std::vector<TensorType>(std::span<const TensorType> inputs, const OpAttributes&)> infer;
  /// The kernel: writes every element of the outputs, which are allocated. It gets f32 in place of f16 and bf16.
  /// Its results depend on its arguments alone: calls may be merged, skipped, made early, or made by several threads.
  std::function<void(std::span<const Tensor> inputs, std::span<Tensor> outputs, const OpAttributes&)> eval;
  /// Builds the gradient of each input from other ops; an empty handle stands for zeros. A gradient may be left in the
  /// shape to which its input was broadcast. Without this rule, differentiating through the op throws.
  std::function<std::vector<SDVariable>(const GradientArguments&)> doDiff{};
  /// Builds the tangent of each output from other ops; an empty handle stands for zeros. Without this rule, forward
  /// mode differentiates the ops of `doDiff`.
  std::function<std::vector<SDVariable>(const TangentArguments&)> forward{};
  /// Whether `infer` and `eval` take further leading axes on all inputs as a batch, and give them to all outputs.
  /// `vmap` then calls the kernel once, and otherwise once for each example.
  bool takesBatches = false;
};

/// An op that is registered until the process ends. Register it before loading a model that uses it.
class DODIFF_API CustomOp {
 public:
  /// Throws if the name is taken or has no dot, or if `infer` or `eval` is missing.
  explicit CustomOp(CustomOpDefinition definition);

  /// Adds a node and returns its outputs.
  std::vector<SDVariable> operator()(const std::vector<SDVariable>& inputs, const OpAttributes& attributes = {}) const;

 private:
  const OpDef* op_;
};

}  // namespace dodiff
