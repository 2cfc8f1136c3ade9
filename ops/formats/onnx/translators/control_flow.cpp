#include "ops/formats/onnx/translators/control_flow.h"

#include <array>

#include "graph/copy.h"
#include "graph/transaction.h"
#include "graph/walk.h"
#include "ops/control_flow/loop.h"
#include "ops/formats/onnx/containers/appended_items.h"
#include "ops/formats/onnx/containers/carriers.h"
#include "ops/support/family.h"
#include "ops/support/require.h"

namespace dodiff::onnx_ops {
namespace {

/// The values, but running throws that error unless the bool `holds`.
Bindings onlyIf(const SDVariable& holds, const Bindings& values, const MissingElement& error) {
  const SDVariable token = assertAll(holds, error.what());
  return mapped(values, [&](const Binding& value) { return guardedBy(value, token); });
}

bool isKnownToHold(const SDVariable& condition) {
  return knownValue(condition) != nullptr && holds(*knownValue(condition));
}

/// Whether the loop goes on, if that is the same after each step and the states and outputs keep their shapes.
/// Else an empty handle.
SDVariable steadyCondition(const Variables& initial, const LoopBody& step) {
  Graph& graph = Graph::of(initial[0]);
  Transaction transaction(graph);
  bool isPadded = false;
  const auto [body, sizesVary] = traceLoop(graph, initial, [&](const Variables& states) {
    LoopStep next = step(states);
    isPadded = next.padded > 0;
    return next;
  });
  const Graph& region = *body.region;
  const ValueIds states = partOf(region.inputs(), 0, initial.size());
  const ValueIds condition = {region.outputs().back()};
  const auto isState = [&](ValueId id) { return std::ranges::count(states, id) > 0; };
  if (sizesVary || isPadded || !reachedInputs(region, condition, isState).empty()) return {};
  GraphCopier copier(region, graph);
  copier.bind(partOf(region.inputs(), initial.size()), graph.idsOf(body.captures));
  const SDVariable goesOn = graph.handle(copier.copyUpTo(condition)[0]);
  return isKnownToHold(goesOn) ? transaction.commit({goesOn})[0] : SDVariable();
}

/// ONNX's Loop.
class CarryingLoop {
 public:
  /// The count and the condition may be left out.
  CarryingLoop(const ForeignNode& n, const SDVariable& count, const SDVariable& condition, Bindings initial, Body body)
      : yes_(n.constant(Tensor::scalar(true))),
        begins_(condition ? reshape(condition, {}) : yes_),
        limit_(count ? reshape(count, {}) : n.constant(Tensor::scalar(INT64_MAX))),
        isCounted_(count),
        initial_(std::move(initial)),
        body_(std::move(body)),
        carriers_(n.graph()) {
    checkBody(body_, initial_.size() + 2, initial_.size() + 1);
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (std::holds_alternative<Sequence>(initial_[i]) && body_.onlyAppends(i + 2, i + 1)) growing_.push_back(i);
    }
  }

  /// The last states, and then the scan outputs.
  Bindings results() try {
    const ScanResult last = carriers_.settle([&] { return run(); });
    const size_t firstPadded = last.outputs.size() - padded_;
    const LoopOutputs outputs{partOf(last.outputs, 0, firstPadded), partOf(last.outputs, firstPadded)};
    Bindings states = carriers_.unpack(partOf(last.states, 1));
    for (size_t next = 0; const size_t i : growing_) {
      states[i] = std::get<Sequence>(initial_[i]).followedBy(appended_[next++].collected(outputs));
    }
    return joined(states, partOf(outputs.stacked, 0, scanOutputCount()));
  } catch (const MissingElement& error) {
    // No step can run. Only one could tell the types of scan outputs.
    if (scanOutputCount() > 0) throw;
    return onlyIf(~(begins_ & (limit_ > 0)), initial_, error);
  }

 private:
  size_t scanOutputCount() const { return body_.outputCount - initial_.size() - 1; }

  /// Each step gets the growing sequences empty.
  Variables carried(const SDVariable& number, Bindings states) {
    for (const size_t i : growing_) states[i] = Sequence();
    return joined(Variables{number}, carriers_.pack(states));
  }

  /// The first state is the number of the step.
  LoopStep step(const Variables& states) {
    const Bindings results = body_.build(joined(Bindings{states[0], yes_}, carriers_.unpack(partOf(states, 1))));
    const Bindings next = partOf(results, 1, initial_.size() + 1);
    LoopOutputs outputs{mapped(partOf(results, initial_.size() + 1),
                               [](const Binding& output) { return tensorOf(output, "a scan output"); })};
    appended_ = mapped(
        growing_, [&](size_t i) { return AppendedItems(Graph::of(yes_), sequenceOf(next[i], "a state"), outputs); });
    padded_ = outputs.padded.size();
    return {carried(states[0] + 1, next), joined(outputs.stacked, outputs.padded),
            reshape(tensorOf(results[0], "the condition"), {}), padded_};
  }

  /// A loop that only counts, and whose states keep their shapes, is a scan, which plans run faster.
  ScanResult run() {
    const Variables initial = carried(scalarLike(limit_, 0), initial_);
    const SDVariable goesOn = isCounted_ && isKnownToHold(begins_)
                                  ? steadyCondition(initial, std::bind_front(&CarryingLoop::step, this))
                                  : SDVariable();
    if (!goesOn) {
      return loop(begins_ & (limit_ > 0), initial, [&](const Variables& states) {
        LoopStep next = step(states);
        next.goesOn = next.goesOn & (next.states[0] < limit_);
        return next;
      });
    }
    const ScanBody countedStep = [&](const Variables& states, const Variables& /*items*/) {
      const LoopStep next = step(states);
      return ScanResult{next.states, next.outputs};
    };
    // Both conditions hold for now, but may be constants that the user changes.
    const SDVariable count = maximum(limit_, 0);
    const SDVariable steps = ifCond(
        begins_ & goesOn, [&] { return count; }, [&] { return minimum(count, castTo(begins_, count.dataType())); });
    return scan(initial, {}, countedStep, {.steps = steps});
  }

  SDVariable yes_;
  SDVariable begins_;
  SDVariable limit_;
  bool isCounted_;
  Bindings initial_;
  Body body_;
  Carriers carriers_;
  /// The states that are sequences to which the body only appends.
  std::vector<size_t> growing_;
  /// From the last trace of the body: what it appends to each of those, and how many of its outputs are padded.
  std::vector<AppendedItems> appended_;
  size_t padded_ = 0;
};

/// What the body of a SequenceMap gives for the items at that position.
Variables mapItems(const ContainerNode& n, const Body& body, const SDVariable& position) {
  const Bindings results = body.build(mapped(n.inputs, [&](const Binding& input) -> Binding {
    const auto* sequence = std::get_if<Sequence>(&input);
    return sequence != nullptr ? sequence->at(position) : input;
  }));
  return mapped(results, [](const Binding& result) { return tensorOf(result, "an output of its body"); });
}

Bindings mapLists(const ContainerNode& n, const Body& body, int64_t length) {
  std::vector<Variables> lists(body.outputCount);
  for (int64_t position = 0; position < length; ++position) {
    const Variables items = mapItems(n, body, n.node.constant(Tensor::scalar(position)));
    for (size_t i = 0; i < items.size(); ++i) lists[i].push_back(items[i]);
  }
  return mapped(lists, [](const Variables& items) { return Binding(Sequence::listed(items)); });
}

Bindings mapInLoop(const ContainerNode& n, const Body& body, const SDVariable& length) {
  const auto step = [&](const Bindings& arguments) {
    Bindings results = {arguments[1]};
    for (const SDVariable& item : mapItems(n, body, std::get<SDVariable>(arguments[0]))) {
      results.emplace_back(Sequence::listed({item}));
    }
    return results;
  };
  const Body appending{body.outputCount + 2, body.outputCount + 1, step, [](size_t, size_t) { return true; }};
  return CarryingLoop(n.node, length, {}, Bindings(body.outputCount, Sequence()), appending).results();
}

/// That of all the sequences among the inputs.
SDVariable commonLength(const ContainerNode& n) {
  SDVariable length = n.sequence(0).length(n.node.graph());
  for (const Binding& input : partOf(n.inputs, 1)) {
    const auto* sequence = std::get_if<Sequence>(&input);
    if (sequence == nullptr) continue;
    length = require(length, length == sequence->length(n.node.graph()), "its sequences must have one length");
  }
  return length;
}

}  // namespace

void checkBody(const Body& body, size_t inputs, size_t leastOutputs) {
  if (body.inputCount != inputs || body.outputCount < leastOutputs) {
    fail("its body must have {} inputs and at least {} outputs, but has {} and {}", inputs, leastOutputs,
         body.inputCount, body.outputCount);
  }
}

Bindings translateIf(const ContainerNode& n) {
  const SDVariable condition = n.tensor(0);
  const std::array branches = {n.body("else_branch"), n.body("then_branch")};
  Carriers carriers(n.node.graph());
  bool tracedLast = false;
  const auto branchFor = [&](bool truth) {
    return [&, truth] {
      tracedLast = truth;
      const Variables tensors = carriers.pack(branches[truth ? 1 : 0].build({}));
      // A node needs a result, and empty lists have no tensor.
      return tensors.empty() ? Variables{condition} : tensors;
    };
  };
  try {
    return carriers.unpack(carriers.settle([&] { return ifCond(condition, branchFor(true), branchFor(false)); }));
  } catch (const MissingElement& error) {
    // Only the other branch can run.
    if (knownValue(condition) != nullptr && holds(*knownValue(condition)) == tracedLast) throw;
    return onlyIf(tracedLast ? ~condition : condition, branches[tracedLast ? 0 : 1].build({}), error);
  }
}

Bindings translateLoop(const ContainerNode& n) {
  return CarryingLoop(n.node, n.tensorOrNone(0), n.tensorOrNone(1), partOf(n.inputs, 2), n.body("body")).results();
}

Bindings translateSequenceMap(const ContainerNode& n) {
  const Body body = n.body("body");
  checkBody(body, n.inputs.size(), 1);
  const SDVariable length = commonLength(n);
  const bool isUnrolled = n.sequence(0).items() != nullptr && knownValue(length) != nullptr;
  return isUnrolled ? mapLists(n, body, knownValue(length)->item<int64_t>()) : mapInLoop(n, body, length);
}

}  // namespace dodiff::onnx_ops
