#include "runtime/lower/lowering.h"

#include <algorithm>
#include <unordered_map>

#include "graph/infer.h"
#include "graph/structure.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/polynomial.h"
#include "ops/control_flow/ops.h"
#include "passes/specialize/narrow_weights.h"
#include "runtime/lower/lower.h"
#include "runtime/lower/scan.h"

namespace dodiff {
namespace {

/// The part of a binding that some values depend on, as it was when it was last seen.
class Dependencies {
 public:
  void add(const Value& value) {
    const auto addSymbols = [&](const Dim& dim) {
      if (isBindable(dim)) forEachSymbol(dim, [&](size_t index) { remember(symbols_, index); });
    };
    if (value.type.shape) std::ranges::for_each(*value.type.shape, addSymbols);
    std::ranges::for_each(value.elements, addSymbols);
    if (value.slot) remember(tensors_, *value.slot);
  }

  void add(const Graph& region) {
    for (ValueId id = 0; id < region.valueCount(); ++id) add(region.value(id));
    for (const Node& node : region.nodes()) {
      for (const Region& inner : node.regions) add(*inner);
    }
  }

  /// Returns whether anything has changed.
  bool update(const Binding& binding) {
    bool changed = false;
    for (auto& [index, number] : symbols_)
      changed |= std::exchange(number, binding.symbols[index]) != binding.symbols[index];
    for (auto& [slot, tensor] : tensors_)
      changed |= !identical(std::exchange(tensor, binding.tensors[slot]), binding.tensors[slot]);
    return changed;
  }

 private:
  template <class T>
  static void remember(std::vector<std::pair<size_t, T>>& list, size_t index) {
    if (std::ranges::count(list, index, &std::pair<size_t, T>::first) == 0) list.emplace_back(index, T());
  }

  std::vector<std::pair<size_t, int64_t>> symbols_;
  std::vector<std::pair<size_t, Tensor>> tensors_;
};

/// Text that is equal for nodes that are lowered alike.
std::string classOf(const Graph& graph, const Node& node) {
  std::string text = node.isLeaf() ? "" : structureOf(node).append(node.kernel);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& operand = graph.value(node.inputs[i]);
    text += ';' + (BoundNode::seesContents(graph, node, i) ? structureOf(operand) : toString(operand.type));
  }
  for (const ValueId output : node.outputs) text += ':' + toString(graph.type(output));
  return text;
}

/// A fragment, with the operands that it is for.
struct Variant {
  struct Operand {
    Layout layout;
    bool isInvariant;
  };

  bool fits(std::span<const LinkedArray> arrays, int mostThreads) const {
    return threads == mostThreads &&
           std::ranges::equal(operands, arrays, [](const Operand& own, const LinkedArray& array) {
             return own.isInvariant == array.isInvariant && own.layout.strides == array.layout->strides;
           });
  }

  std::vector<Operand> operands;
  int threads;
  std::shared_ptr<const Fragment> fragment;
  uint64_t lastRun = 0;
};

}  // namespace

struct Lowering::NodeClass {
  NodeClass(const Graph& graph, const Node& node) : first(node), endsInvariance(node.is(eachRun())) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!BoundNode::seesContents(graph, node, i)) linkedOperands.push_back(i);
      // Or else each size would keep results of its own, of a slice of the weights.
      endsInvariance = endsInvariance || graph.producer(node.inputs[i]).is(kSizeValue);
    }
    for (const ValueId id : joined(node.inputs, node.outputs)) dependencies.add(graph.value(id));
    for (const Region& region : node.regions) dependencies.add(*region);
  }

  /// The member that is lowered for all.
  const Node& first;
  /// The operands whose contents differ from member to member.
  std::vector<size_t> linkedOperands;
  /// Whether its readers run each time, even if it follows from the weights alone.
  bool endsInvariance;
  Dependencies dependencies;
  Memo memo;

  uint64_t lastRun = 0;
  std::vector<Variant> variants;
  /// For leaves.
  std::optional<Layout> dense;
};

/// Makes one schedule.
class Lowering::Run {
 public:
  Run(const Lowering& lowering, const Binding& binding, const CompileOptions& options,
      std::span<const Parameter> parameters)
      : graph_(lowering.graph_),
        number_(++lowering.runCount_),
        binding_(binding),
        options_(options),
        parameters_(parameters),
        linker_(options),
        arrays_(graph_.valueCount()) {}

  void add(const Node& node, NodeClass& nodeClass) {
    if (std::exchange(nodeClass.lastRun, number_) != number_ && nodeClass.dependencies.update(binding_)) {
      nodeClass.variants.clear();
      nodeClass.dense.reset();
    }
    if (nodeClass.first.isLeaf()) return addLeaf(node, nodeClass);
    operands_.clear();
    for (const size_t i : nodeClass.linkedOperands) operands_.push_back(arrays_[node.inputs[i]]);
    for (size_t i = 0; LinkedArray result : linker_.link(fragmentFor(node, nodeClass), operands_, &node)) {
      result.isInvariant = result.isInvariant && !nodeClass.endsInvariance;
      arrays_[node.outputs[i++]] = result;
    }
  }

  Schedule finish(std::span<const Donation> donations) {
    return linker_.finish(mapped(graph_.outputs(), [&](ValueId output) { return arrayOfOutput(output); }), donations);
  }

 private:
  void addLeaf(const Node& node, NodeClass& nodeClass) {
    const Value& value = graph_.value(node.outputs[0]);
    if (!nodeClass.dense) nodeClass.dense = Layout::rowMajor(binding_.sizesOf(value.type));
    const Layout* layout = &*nodeClass.dense;
    Buffer buffer{.kind = Buffer::Kind::variable,
                  .bytes = bytesOf(value.type.dtype, layout->sizes),
                  .variable = value.variable.get()};
    if (value.constant) {
      buffer.kind = Buffer::Kind::constant;
      buffer.constant = &*value.constant;
    } else if (node.is(kPlaceholder)) {
      buffer.position = inputCount_++;
      const Parameter* given = parameters_.empty() ? nullptr : &parameters_[buffer.position];
      buffer.kind = given != nullptr && given->isInvariant ? Buffer::Kind::constant : Buffer::Kind::input;
      if (given != nullptr) layout = &given->layout;
    }
    arrays_[node.outputs[0]] = linker_.add(buffer, value.type.dtype, *layout);
  }

  const Fragment& fragmentFor(const Node& node, NodeClass& nodeClass) {
    std::vector<Variant>& variants = nodeClass.variants;
    auto variant =
        std::ranges::find_if(variants, [&](const Variant& known) { return known.fits(operands_, options_.threads); });
    if (variant == variants.end()) {
      checkCancelled();
      variant = variants.insert(variant,
                                withContext([&] { return graph_.describe(node); }, [&] { return lower(nodeClass); }));
    }
    if (std::exchange(variant->lastRun, number_) != number_) linker_.keepAlive(variant->fragment);
    return *variant->fragment;
  }

  Variant lower(NodeClass& nodeClass) const {
    const Node& node = nodeClass.first;
    FragmentBuilder builder(options_, binding_, nodeClass.memo);
    Variant variant{.threads = options_.threads};
    Arrays arrays(node.inputs.size());
    for (size_t i = 0; const LinkedArray& operand : operands_) {
      variant.operands.emplace_back(*operand.layout, operand.isInvariant);
      arrays[nodeClass.linkedOperands[i++]] = builder.operand(operand.dtype, *operand.layout, operand.isInvariant);
    }
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (BoundNode::seesContents(graph_, node, i)) arrays[i] = builder.known(graph_.value(node.inputs[i]));
    }
    variant.fragment = builder.finish(lowerNode({builder, graph_, node, std::move(arrays)}));
    return variant;
  }

  LinkedArray arrayOfOutput(ValueId output) {
    if (arrays_[output].layout != nullptr) return arrays_[output];
    Memo memo;
    FragmentBuilder builder(options_, binding_, memo);
    const std::shared_ptr<const Fragment> known = builder.finish({builder.known(graph_.value(output))});
    linker_.keepAlive(known);
    return linker_.link(*known, {}, nullptr)[0];
  }

  const Graph& graph_;
  uint64_t number_;
  const Binding& binding_;
  const CompileOptions& options_;
  std::span<const Parameter> parameters_;
  Linker linker_;
  /// For each value.
  std::vector<LinkedArray> arrays_;
  std::vector<LinkedArray> operands_;
  size_t inputCount_ = 0;
};

Lowering::Lowering(Graph graph, const CompileOptions& options) : graph_(std::move(graph)), options_(options) {
  std::unordered_map<std::string, NodeClass*> classes;
  for (const Node& node : graph_.nodes()) {
    checkCancelled();
    const std::optional<Tensor>& constant = graph_.value(node.outputs[0]).constant;
    if (node.is(kSizeValue) || (node.is(kConstant) && constant->size() <= kMaxInferredElements)) continue;
    NodeClass*& nodeClass = classes[classOf(graph_, node)];
    if (nodeClass == nullptr) {
      nodeClass = classes_.emplace_back(std::make_unique<NodeClass>(graph_, node)).get();
      if (node.is(kScan) || node.is(kLoop)) {
        withContext([&] { return graph_.describe(node); },
                    [&] { compileScan(graph_, node, options_, nodeClass->memo); });
      }
    }
    entries_.emplace_back(&node, nodeClass);
  }
}

Lowering::~Lowering() = default;

Schedule Lowering::schedule(const Binding& binding, int threads, std::span<const Donation> donations,
                            std::span<const Parameter> parameters) const {
  CompileOptions options = options_;
  options.threads = threads;
  const std::scoped_lock lock(mutex_);
  Run run(*this, binding, options, parameters);
  for (const auto& [node, nodeClass] : entries_) run.add(*node, *nodeClass);
  return run.finish(donations);
}

}  // namespace dodiff
