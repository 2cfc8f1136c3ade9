#include "passes/compose/invoke.h"

#include <algorithm>

#include <absl/cleanup/cleanup.h>

#include <dodiff/shape.h>

#include "graph/copy.h"
#include "graph/model/model_copy.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/walk.h"
#include "ops/math/random.h"
#include "ops/support/modes.h"
#include "passes/compose/replace.h"
#include "passes/specialize/bind_context.h"

namespace dodiff {
namespace {

bool holdTheSame(const Value& a, const Value& b) {
  if (a.type != b.type) return false;
  if (a.variable && b.variable && a.variable->version() == b.variable->version()) return true;
  return std::ranges::equal(contentsOf(a).bytes(), contentsOf(b).bytes());
}

Region forInference(const Region& region) {
  const auto copy = std::make_shared<Graph>(*region);
  bindMode(*copy, Mode::inference);
  return copy;
}

class Inliner {
 public:
  Inliner(Model& caller, const Invocation& call)
      : caller_(caller), call_(call), source_(*call.callee.graph), target_(*caller.graph), copies_(source_, target_) {}

  ValueIds run() {
    checkInputs();
    const auto isGiven = [&](ValueId value) { return call_.inputs.contains(value); };
    const ValueIds roots = joined(call_.outputs, guardsOf(source_, call_.outputs, isGiven));
    const std::vector<NodeId> nodes = nodesUpTo(source_, roots, isGiven);
    resultScope_ = freeScope(nodes);

    absl::Cleanup undo = [&, first = static_cast<ValueId>(target_.valueCount())] { target_.rollBack(first); };
    const ScopedValue scope(target_.scope, resultScope_);
    // An input keeps its name too, so that a later call or edit can begin there.
    for (const auto& [input, value] : call_.inputs) bindResult(input, target_.idOf(identity(target_.handle(value))));
    for (const NodeId id : nodes) copy(source_.node(id));
    std::move(undo).Cancel();
    caller_.frozen.insert(frozen_.begin(), frozen_.end());
    return copies_(call_.outputs);
  }

 private:
  void checkInputs() const {
    std::map<std::string, Dim> namedSizes;
    for (const auto& [input, value] : call_.inputs) {
      const Type& needed = source_.type(input);
      const auto check = [&] {
        checkCanStandFor(target_.type(value), needed);
        for (size_t axis = 0; const Dim& size : needed.shape.value_or(Shape{})) {
          const Dim& given = (*target_.type(value).shape)[axis++];
          if (!size.name() || !given.isNumber()) continue;
          const Dim& earlier = namedSizes.emplace(*size.name(), given).first->second;
          if (earlier != given) fail("its size {} is given as {}, and elsewhere as {}", size, given, earlier);
        }
      };
      withContext([&] { return fmt::format("input {:?}", source_.name(input)); }, check);
    }
  }

  bool isTaken(const std::string& name) const {
    const std::optional<ValueId> holder = target_.names().find(name);
    return holder && target_.names().isChosen(*holder);
  }

  /// The first of "a/", "a_1/" and so on that no earlier call has used for these results.
  std::string freeScope(const std::vector<NodeId>& nodes) const {
    const std::string stem = call_.scope.empty() ? "call" : call_.scope.substr(0, call_.scope.size() - 1);
    std::string scope = call_.scope;
    const auto clashes = [&](NodeId id) {
      return !source_.node(id).isLeaf() && std::ranges::any_of(source_.node(id).outputs, [&](ValueId result) {
        return source_.names().isChosen(result) && isTaken(scope + source_.name(result));
      });
    };
    for (int number = 1; std::ranges::any_of(nodes, clashes); ++number) scope = fmt::format("{}_{}/", stem, number);
    return scope;
  }

  void bindResult(ValueId original, ValueId copy) {
    copies_.bind(original, copy);
    const std::string name = resultScope_ + source_.name(original);
    if (source_.names().isChosen(original) && !isTaken(name)) target_.names().choose(copy, name);
  }

  void copy(const Node& node) {
    const ValueId first = node.outputs[0];
    const std::string& source = node.origin.source;
    const std::string& scope = node.isLeaf() ? call_.scope : resultScope_;
    const Origin origin = source.empty() ? target_.origin : Origin{scope + source, node.origin.gradient};
    const ScopedValue scopedOrigin(target_.origin, origin);
    if (node.isLeaf()) return copies_.bind(first, leafFor(first));
    const ValueIds operands = copies_(node.inputs);
    // Each call makes draws of its own.
    if (node.is(kRandomKey)) return copies_.bind(first, target_.idOf(nextKey(target_.handle(operands[0]))));
    if (node.is(kTrainingMode) && call_.isFrozen) return copies_.bind(first, operands[0]);
    // Unlike a copy, a new node gets unknown sizes of its own.
    const Node& added = target_.add(*node.op, operands, node.attributes,
                                    call_.isFrozen ? mapped(node.regions, forInference) : node.regions);
    for (size_t i = 0; const ValueId result : node.outputs) {
      if (!call_.inputs.contains(result)) bindResult(result, added.outputs.at(i));
      ++i;
    }
  }

  ValueId leafFor(ValueId leaf) {
    if (&source_ == &target_) return shared(leaf);
    const Value& value = source_.value(leaf);
    if (source_.producer(leaf).is(kPlaceholder))
      fail("the input {:?} is not bound; it needs {}", source_.name(leaf), value.type);
    if (!value.variable && !source_.names().isChosen(leaf)) return target_.addConstant(*value.constant);

    const std::string name = call_.scope + source_.name(leaf);
    if (!isTaken(name)) return addWeight(leaf, name);
    const ValueId earlier = target_.names().find(name).value();
    const bool isWeight = target_.producer(earlier).is(kVariable) || target_.producer(earlier).is(kConstant);
    if (isWeight && holdTheSame(target_.value(earlier), value)) return shared(earlier);
    fail(
        "the graph has another {:?}. Give another model another scope; to share weights that have changed since the "
        "first call, let the graph invoke itself",
        name);
  }

  ValueId shared(ValueId leaf) const {
    if (call_.isFrozen && target_.value(leaf).variable && !caller_.frozen.contains(leaf)) {
      fail("{:?} is shared and trainable, so it cannot be frozen for one call; use stopGradient, or another scope",
           target_.name(leaf));
    }
    return leaf;
  }

  ValueId addWeight(ValueId leaf, const std::string& name) {
    const Value& value = source_.value(leaf);
    if (value.variable && target_.openTransactions > 0)
      fail("a branch, a loop or a transformation cannot declare the variable {:?}; make a first call before it", name);
    const ValueId copy = value.variable ? target_.addVariable(std::make_shared<StoredVariable>(*value.variable))
                                        : target_.addConstant(*value.constant);
    target_.names().choose(copy, name);
    target_.names().setAliases(copy, mapped(source_.names().aliasesOf(leaf), [&](const Alias& alias) {
                                 return Alias{call_.scope + alias.name, alias.isTransposed};
                               }));
    if (value.variable && (call_.isFrozen || call_.callee.frozen.contains(leaf))) frozen_.push_back(copy);
    return copy;
  }

  Model& caller_;
  const Invocation& call_;
  const Graph& source_;
  Graph& target_;
  GraphCopier copies_;
  std::string resultScope_;
  ValueIds frozen_;
};

}  // namespace

ValueIds inlineCall(Model& caller, const Invocation& call) { return Inliner(caller, call).run(); }

}  // namespace dodiff
