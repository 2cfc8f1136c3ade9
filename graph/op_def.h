#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <dodiff/sdvariable.h>

#include "graph/attributes.h"
#include "graph/tensor/layout.h"
#include "graph/tensor/type.h"

namespace dodiff {

struct Node;
struct Value;
class ForwardContext;
class BatchContext;

/// A closed graph inside a node. Its placeholders are its parameters, in order.
using Region = std::shared_ptr<const Graph>;

/// What an op does with one operand.
enum class Role : uint8_t {
  data,       ///< Computes with it or moves it. Gradients flow back to it.
  selector,   ///< Picks elements of the data with it: indices or a mask.
  shape,      ///< Takes sizes or axes from its values, so they have to be known before a plan is made.
  sizesOnly,  ///< Looks at its sizes and not at its values.
};

/// What passes may assume about an op. They keep no lists of ops.
struct Traits {
  /// Each result element depends on the same element of the operands, which broadcast.
  bool elementwise = false;
  /// Combines elements of operand 0 over the axes in operand 1, or over all. It has the attribute `keepDims`.
  bool reduction = false;
  /// Result elements are copies of data elements, so `eval` takes any element type.
  bool movesData = false;
  /// `eval` takes f16 and bf16 as they are. Other ops that compute get f32 in their place.
  bool handlesHalves = false;
  bool commutative = false;
  /// The results are piecewise constant. That differs from a missing `doDiff`, which is an error.
  bool zeroGradient = false;
  /// Its integer results stand for the floats that it takes, so gradients pass through them, and through the integers
  /// that are computed from them. Such an integer's gradient is f32.
  bool quantizes = false;
  /// The results' sizes depend on the data. `eval` sets the results, and the plan is cut at the node.
  bool dynamicShape = false;
  /// The parameters of its regions stand for its last operands. `eval` checks the operands' sizes itself, and gives the
  /// results to `setOutput`. The plan is cut at the node if it would be cut in a region.
  bool controlFlow = false;
  /// Its shape rule asks about symbolic sizes through guards (`unify`, `areEqual`, `isLess`) and leaves no check out,
  /// as those of elementwise ops and reductions do. Any other rule runs again whenever its operands have new sizes.
  bool guardsSizes = false;
  /// The last operand can be repeated.
  bool variadic = false;
};

/// The parts of a node that all its rules can read.
class NodeContext {
 public:
  explicit NodeContext(const Node& node) : node_(&node) {}

  const Node& node() const { return *node_; }
  size_t inputCount() const;
  Role role(size_t input) const;
  const Attributes& attributes() const;
  template <class T>
  const T& attr(std::string_view name) const {
    return attributes().get<T>(name);
  }
  const Region& region(size_t index) const;

 private:
  const Node* node_;
};

/// What is known about the operands before the graph runs. Rules throw with `fail`; the caller adds op and name,
/// and the operands' types if the message has none of them.
class InferContext : public NodeContext {
 public:
  /// Leaves a shape rule that needs a rank that is not known. The results then have none.
  struct RankUnknown {};

  InferContext(const Graph& graph, const Node& node) : NodeContext(node), graph_(&graph) {}
  /// With other facts about the operands than a graph has.
  InferContext(const Node& node, const Value* operands) : NodeContext(node), operands_(operands) {}

  /// All that is known about the operand.
  const Value& value(size_t input) const;
  const Type& type(size_t input = 0) const;
  DType dtype(size_t input = 0) const { return type(input).dtype; }
  /// Throws RankUnknown.
  const Shape& shape(size_t input = 0) const;
  size_t rank(size_t input = 0) const { return shape(input).size(); }

  /// The operand's value, or null if it is not known yet. Shape operands are known once sizes are.
  const Tensor* constant(size_t input) const;
  /// The values of an integer operand, if all are known.
  std::optional<Sizes> ints(size_t input) const;
  /// The values of an integer scalar or vector, with unknowns for those that are not known.
  /// Throws RankUnknown if not even their number is.
  std::vector<Dim> dims(size_t input) const;

 private:
  const Graph* graph_ = nullptr;
  const Value* operands_ = nullptr;
};

/// The operands' types for a message: "f32[2] and f32[3]".
std::string operandTypes(const InferContext& c);

/// Dense operands, and results that are already allocated.
class EvalContext : public NodeContext {
 public:
  using RegionRunner = std::function<std::vector<Tensor>(const Region&, std::span<const Tensor>)>;

  EvalContext(const Node& node, std::span<const Tensor> inputs, std::span<Tensor> outputs, const RegionRunner& runner)
      : NodeContext(node), inputs_(inputs), outputs_(outputs), runner_(&runner) {}

  const Tensor& input(size_t index = 0) const { return inputs_[index]; }
  std::span<const Tensor> inputs() const { return inputs_; }
  /// The values of an integer operand.
  Sizes ints(size_t index) const;
  /// Write its elements. Only an op with `dynamicShape` assigns to it.
  Tensor& output(size_t index = 0) const { return outputs_[index]; }
  std::span<Tensor> outputs() const { return outputs_; }
  /// For an op with `controlFlow`, whose results are allocated only in a plan.
  void setOutput(size_t index, const Tensor& value) const;
  std::vector<Tensor> runRegion(size_t index, std::span<const Tensor> arguments) const {
    return (*runner_)(region(index), arguments);
  }

 private:
  std::span<const Tensor> inputs_;
  std::span<Tensor> outputs_;
  const RegionRunner* runner_;
};

using Variables = std::vector<SDVariable>;

/// The operands as variables, for rules that build other ops.
class BuildContext : public NodeContext {
 public:
  BuildContext(const Node& node, Variables args) : NodeContext(node), args_(std::move(args)) {}

  const SDVariable& arg(size_t index = 0) const { return args_[index]; }
  const Variables& args() const { return args_; }

 private:
  Variables args_;
};

class GradContext : public BuildContext {
 public:
  /// What the backward pass does for a rule.
  struct Pass {
    std::function<bool(const Node&, size_t input)> needs;
    std::function<Variables(const Variables& results, const Variables& grads, const Variables& wrt)> pullBack;
  };

  GradContext(const Node& node, Variables args, Variables outs, Variables grads, const Pass& pass)
      : BuildContext(node, std::move(args)), outs_(std::move(outs)), grads_(std::move(grads)), pass_(&pass) {}

  const SDVariable& out(size_t index = 0) const { return outs_[index]; }
  /// The gradient that arrives at a result. Of several results, one that gets none has an empty handle.
  const SDVariable& grad(size_t index = 0) const { return grads_[index]; }
  /// Whether the operand's gradient will be used. Only a rule that makes several in one node has to ask.
  bool needs(size_t input) const { return pass_->needs(node(), input); }
  /// Differentiates other values, in any graph: returns the gradients of `wrt`, given those that arrive at `results`.
  /// In both lists an empty handle stands for none.
  Variables pullBack(const Variables& results, const Variables& grads, const Variables& wrt) const {
    return pass_->pullBack(results, grads, wrt);
  }

 private:
  Variables outs_;
  Variables grads_;
  const Pass* pass_;
};

using DTypes = std::vector<DType>;
/// One for each result; absent where the rank is not known.
using Shapes = std::vector<std::optional<Shape>>;

/// Everything about one op. It needs `inferTypes`, `inferShapes`, and one of `view`, `eval` and `decompose`.
struct OpDef {
  Role role(size_t input) const { return operands[std::min(input, operands.size() - 1)]; }

  /// Saved in files, so it never changes.
  std::string name;
  Traits traits;
  std::vector<Role> operands;
  /// How many operands at the end may be left out.
  size_t optionalOperands = 0;
  size_t regionCount = 0;
  /// The schema: each attribute's name and default, which also fixes its type.
  Attributes attributes;

  /// Checks the operands' element types and returns the results'.
  std::function<DTypes(const InferContext&)> inferTypes;
  /// Checks the operands' shapes and returns the results'. It runs on symbolic sizes, and again on the real ones.
  std::function<Shapes(const InferContext&)> inferShapes;
  /// The elements of a small integer result, where they are expressions over sizes. Ops that move data need no such
  /// rule.
  std::function<std::vector<Dim>(const InferContext&)> inferElements;

  /// The gradient for each operand; empty or left off where there is none. The pass drops those that it does not need,
  /// and sums each over the axes along which its operand was broadcast.
  std::function<Variables(const GradContext&)> doDiff;
  /// The tangent of each result. Without it, that follows from the traits, or else by transposing `doDiff`.
  std::function<Variables(const ForwardContext&)> forward;
  /// The results for a whole batch of operands, or nothing if it cannot give them. Without it, they follow from the
  /// traits, or else from a `scan` over the batch.
  std::function<Variables(const BatchContext&)> batch;

  /// For an op that only renumbers operand 0: where the result's elements lie, given the operand's layout and the
  /// result's sizes. May be absent only if the operand is not row-major. Plans run such an op for free.
  std::function<std::optional<Layout>(const InferContext&, const Layout&, const Sizes&)> view;
  /// The plain implementation: constant folder, test oracle and last fallback. Not called if all results are empty.
  std::function<void(const EvalContext&)> eval;
  /// The same results from simpler ops, once sizes are bindable. Plans use it unless they have a kernel for the op.
  std::function<Variables(const BuildContext&)> decompose;
};

}  // namespace dodiff
