#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <dodiff/sdvariable.h>

#include "graph/names.h"
#include "graph/op_def.h"
#include "graph/stored_variable.h"
#include "graph/support/scoped_value.h"
#include "graph/support/small_vector.h"
#include "graph/support/stable_vector.h"

namespace dodiff {

using NodeId = uint32_t;
using ValueIds = std::vector<ValueId>;
/// They lie within their node, so that a walk over a large graph reads memory in order.
using NodeValues = SmallVector<ValueId, 4>;

/// The ops of a graph's leaves.
extern const OpDef kPlaceholder;
extern const OpDef kVariable;
extern const OpDef kConstant;
/// In a graph that is being compiled: a value that follows from the sizes, and is constant once those are bound.
extern const OpDef kSizeValue;

/// What a node that a pass or an importer made stands for.
struct Origin {
  /// The name of the node that the user wrote. Empty if that is this node.
  std::string source;
  /// Whether the node is part of the gradient of `source`.
  bool gradient = false;
};

struct Node {
  bool is(const OpDef& def) const { return op == &def; }
  bool isLeaf() const { return is(kPlaceholder) || is(kVariable) || is(kConstant) || is(kSizeValue); }

  const OpDef* op = nullptr;
  NodeValues inputs;
  Attributes attributes;
  std::vector<Region> regions;
  Origin origin;
  NodeValues outputs;
  /// The name of the kernel that `selectKernels` has chosen for it. Empty in a graph that is not being compiled.
  std::string_view kernel;
};

struct Value {
  /// Whether its contents are known once sizes are bound.
  bool isKnownWhenBound() const;

  Type type;
  NodeId producer = 0;
  /// The contents of a constant, and of a small value that follows from constants and sizes alone.
  std::optional<Tensor> constant;
  /// Otherwise, the contents of a small integer value where they are expressions over sizes. Empty if not known.
  std::vector<Dim> elements;
  /// Otherwise, for a `size_value`: where a `Binding` has the contents.
  std::optional<uint32_t> slot;
  /// Set for a variable.
  std::shared_ptr<StoredVariable> variable;
  /// What handles know it by. Unlike its id, it is never given to another value.
  uint32_t serial = 0;
};

/// A graph in SSA form, whose nodes are in topological order. References to them stay valid until it is rearranged.
/// Copies share their variables' values.
class Graph : public std::enable_shared_from_this<Graph> {
 public:
  Graph();
  DODIFF_DECLARE_SPECIAL_MEMBERS(Graph);

  /// The placeholder's sizes must be numbers, names, unknowns or bindable.
  ValueId addPlaceholder(Type type);
  /// A placeholder for a region. Its sizes may be any expressions, and `facts` may tell what it holds.
  ValueId addParameter(Value facts);
  ValueId addVariable(std::shared_ptr<StoredVariable> variable);
  ValueId addConstant(const Tensor& tensor);
  /// A constant or a `size_value`, for a value that `isKnownWhenBound`.
  ValueId addKnown(const Value& facts);
  /// Checks the node and infers its results. If that fails, it throws with the op and name, and adds nothing.
  const Node& add(const OpDef& op, ValueIds inputs, const Attributes& attributes = {},
                  std::vector<Region> regions = {});
  /// Adds a node of `source`, which may be a leaf, on other inputs. It keeps its origin, its aliases and its
  /// names, if they are free.
  const Node& addCopy(const Graph& source, const Node& node, ValueIds inputs);
  /// The same for inputs of the same types. The results keep their types as they are written, where inference might
  /// spell an equal size in another way, and nothing else is known about them.
  const Node& addCopyOfSameTypes(const Graph& source, const Node& node, const ValueIds& inputs);
  /// Removes what was added since `valueCount()` was `first`, but for the nodes that `kept` need, and returns the new
  /// ids of `kept`. Handles to any of those values throw from then on.
  ValueIds rollBack(ValueId first, std::span<const ValueId> kept = {});
  /// Turns leaves into other constants or variables, and infers anew what follows from them. Handles stay valid.
  void setLeaves(const std::map<ValueId, Value>& leaves);
  /// Rewrites what is known about each value, also within regions, to something that means the same. Nothing is
  /// inferred anew. A `size_value` that gets contents becomes a constant.
  void substitute(const std::function<void(Value&)>& rewrite);

  /// `name` outlives the graph.
  void setKernel(NodeId id, std::string_view name) { nodes_[id].kernel = name; }

  // For `GraphEdit`, which restores the order.
  /// Replaces each operand of the node, and infers its results anew if something else is then known.
  void redirect(NodeId id, const std::function<ValueId(ValueId)>& replacementOf);
  /// Keeps these nodes, in this order. All ids change, and no handle may be used again.
  void rearrange(std::span<const NodeId> order);

  const StableVector<Node>& nodes() const { return nodes_; }
  const Node& node(NodeId id) const { return nodes_[id]; }
  const Node& producer(ValueId id) const { return nodes_[values_[id].producer]; }
  size_t valueCount() const { return values_.size(); }
  const Value& value(ValueId id) const { return values_[id]; }
  const Type& type(ValueId id) const { return values_[id].type; }

  /// The placeholders, in the order of their declaration.
  const ValueIds& inputs() const { return inputs_; }
  const ValueIds& outputs() const { return outputs_; }
  void setOutputs(ValueIds outputs) { outputs_ = std::move(outputs); }

  const std::string& name(ValueId id) const { return names_.of(id); }
  Names& names() { return names_; }
  const Names& names() const { return names_; }
  /// The origin that nodes which replace or differentiate `node` should have.
  Origin originOf(const Node& node) const;
  /// Such as `mmul "encoder/q"`, to begin a message.
  std::string describe(const Node& node) const;

  /// A handle that keeps this graph alive if a shared_ptr owns it. Otherwise it dangles once the graph moves or ends.
  SDVariable handle(ValueId id);
  Variables handles(std::span<const ValueId> ids);
  /// Throws if the handle is empty or its value was rolled back.
  static Graph& of(const SDVariable& variable);
  /// Throws then too, and if the handle is of another graph.
  ValueId idOf(const SDVariable& variable) const;
  ValueIds idsOf(std::span<const SDVariable> variables) const;
  /// Lets this graph, an edited copy of `old`, take the handles of `old` once it is assigned to that object. `copyOf`
  /// gives what each old value has become, if it is still there.
  void inheritHandles(const Graph& old, const std::function<std::optional<ValueId>(ValueId)>& copyOf);
  /// Throws if there is no such name.
  ValueId resolve(const VariableRef& reference) const;
  ValueIds resolve(const VariableList& references) const;

  /// Put before the names of new values: empty, or such as "encoder/layer1/".
  std::string scope;
  /// Given to new nodes.
  Origin origin;
  /// How many a `Transaction` holds open, as while a branch or a loop's body is built.
  uint32_t openTransactions = 0;

 private:
  std::optional<ValueId> find(const SDVariable& variable) const;
  const Node& append(Node node, std::vector<Value> results, std::span<const std::string> stems);
  const Node& appendCopy(const Graph& source, const Node& original, Node copy, std::vector<Value> results);
  ValueId appendLeaf(const OpDef& op, Value value);
  void checkGrowth(const Node& node, size_t results) const;
  void setResults(const Node& node, std::vector<Value> results);

  StableVector<Node> nodes_;
  StableVector<Value> values_;
  ValueIds inputs_;
  ValueIds outputs_;
  Names names_;
  uint32_t nextSerial_ = 0;
  /// The values by their serials in the graphs that this one is an edited copy of. Null if there were none.
  std::shared_ptr<const absl::flat_hash_map<uint32_t, ValueId>> inherited_;
  /// The serials below this are of those graphs.
  uint32_t firstSerial_ = 0;
  /// How deep regions nest in it.
  uint32_t depth_ = 0;
  /// For each value, whether `redirect` has changed what is known about it. Its readers then have to follow.
  std::vector<bool> changed_;
};

}  // namespace dodiff
