#include "graph/copy.h"
#include "ops/control_flow/body.h"
#include "ops/control_flow/ops.h"
#include "ops/formats/onnx/export/loops.h"
#include "ops/formats/onnx/export/rows.h"

namespace dodiff::onnx_export {
namespace {

SDVariable scalar(const SDVariable& x) { return reshape(x, Sizes{}); }

Variables inlined(N n, size_t region, const Variables& arguments) {
  return inlineRegion(Graph::of(n[0]), *n.region(region), arguments);
}

/// A branch that does not fit the sizes is never taken.
std::optional<size_t> onlyBranch(N n) {
  if (const Tensor* condition = knownValue(n[0])) return holds(*condition) ? 0 : 1;
  const Graph& graph = Graph::of(n[0]);
  const auto facts = mapped(partOf(n.args(), 1), [&](const SDVariable& x) { return graph.value(graph.idOf(x)); });
  for (const size_t branch : {0, 1}) {
    if (!tryReplay(*n.region(branch), facts)) return 1 - branch;
  }
  return std::nullopt;
}

Variables branch(N n) {
  const Variables captures = partOf(n.args(), 1);
  if (const std::optional<size_t> only = onlyBranch(n)) return inlined(n, *only, captures);
  const auto subgraph = [&](size_t region) {
    return n.subgraph({}, [&](const Variables&) { return inlined(n, region, captures); });
  };
  return n.emit(n.resultTypes(), "If", {n[0]}, {}, {{"then_branch", subgraph(0)}, {"else_branch", subgraph(1)}});
}

/// ONNX's Loop.
struct Loop {
  /// An empty handle for no limit.
  SDVariable limit;
  SDVariable begins;
  Variables states;
  /// What holds for the states in every step.
  Types stateTypes;
  /// From the number of the step and the states: whether to go on, the next states, and the outputs.
  std::function<Variables(const SDVariable& step, const Variables& states)> body;
};

/// Returns the last states and the stacked outputs.
Variables emitLoop(N n, const Loop& loop) {
  Types results = loop.stateTypes;
  const Types parameters = joined(Types{{DType::i64, Shape{}}, {DType::boolean, Shape{}}}, loop.stateTypes);
  const auto body = n.subgraph(parameters, [&](const Variables& arguments) {
    const Variables next = loop.body(arguments[0], partOf(arguments, 2));
    for (const SDVariable& row : partOf(next, 1 + loop.states.size())) {
      results.push_back({row.dataType(), row.hasRank() ? std::optional(unknownShape(row.rank() + 1)) : std::nullopt});
    }
    return next;
  });
  return n.emit(results, "Loop", joined(Variables{loop.limit, loop.begins}, loop.states), {}, {{"body", body}});
}

/// The results of the node's body that something reads, and all its states.
std::vector<size_t> neededResults(N n, size_t end) {
  std::vector<size_t> needed;
  for (size_t i = 0; i < end; ++i) {
    if (i < BodyParts(n.node()).states || n.usesOf(n.result(i)) > 0) needed.push_back(i);
  }
  return needed;
}

Variables scan(N n) {
  const BodyParts parts(n.node());
  const Variables operands = partOf(n.args(), 1);
  const std::vector<size_t> needed = neededResults(n, n.node().outputs.size());
  const Scan scan{n[0], partOf(operands, 0, parts.states), partOf(operands, parts.states, parts.firstCapture()),
                  n.attr<bool>("reverse")};
  const Variables found = emitScan(n, scan, [&](const Variables& step) {
    const Variables results = inlined(n, 0, joined(step, partOf(operands, parts.firstCapture())));
    return mapped(needed, [&](size_t i) { return results[i]; });
  });
  Variables results(n.node().outputs.size());
  for (size_t i = 0; i < needed.size(); ++i) results[needed[i]] = found[i];
  return results;
}

/// Runs the node's loop with more states. `extend` makes their next values, and any outputs, of the body's outputs.
/// Returns the node's last states, and then the same for what `extend` gives.
Variables extendedLoop(N n, const Variables& more,
                       const std::function<Variables(const Variables& more, const Variables& outputs)>& extend) {
  const size_t count = BodyParts(n.node()).states;
  const auto body = [&](const SDVariable& /*step*/, const Variables& states) {
    const Variables results = inlined(n, 0, joined(partOf(states, 0, count), partOf(n.args(), 1 + count)));
    return joined(Variables{scalar(results.back())}, partOf(results, 0, count),
                  extend(partOf(states, count), partOf(results, count, results.size() - 1)));
  };
  return emitLoop(n, {.begins = scalar(n[0]),
                      .states = joined(partOf(n.args(), 1, 1 + count), more),
                      .stateTypes = joined(partOf(n.resultTypes(), 0, count), typesOf(more)),
                      .body = body});
}

/// For each output that is padded, its greatest length. ONNX stacks only equal shapes, so this takes a run of its own.
Variables paddedLengths(N n) {
  const auto count = static_cast<size_t>(n.attr<int64_t>("padded"));
  if (count == 0) return {};
  const Variables zeros(count, toVariable({0}, n[0]));
  const Variables results = extendedLoop(n, zeros, [&](Variables lengths, const Variables& outputs) {
    for (size_t i = 0; i < count; ++i) lengths[i] = maximum(lengths[i], size(outputs[outputs.size() - count + i]));
    return lengths;
  });
  return partOf(results, results.size() - count);
}

Variables loop(N n) {
  const Variables lengths = paddedLengths(n);
  Variables results = extendedLoop(n, {integerBeside(n[0], 0)}, [&](const Variables& steps, Variables outputs) {
    for (size_t i = outputs.size() - lengths.size(); const SDVariable& length : lengths) {
      outputs[i] = nn::pad(reshape(outputs[i], {-1}), {0}, length - size(outputs[i]));
      ++i;
    }
    return joined(Variables{steps[0] + 1}, outputs);
  });
  // The node gives the number of steps last.
  const auto steps = results.begin() + n.attr<int64_t>("states");
  std::rotate(steps, steps + 1, results.end());
  return results;
}

}  // namespace

/// ONNX's Scan cannot do without sequences or without steps, so this is a Loop.
Variables emitScan(N n, const Scan& scan, const std::function<Variables(const Variables&)>& body) {
  const SDVariable steps = integerBeside(scan.steps, scan.steps);
  const SDVariable last = steps - 1;
  const SDVariable yes = constantBeside(steps, Tensor::scalar(true));
  n.prepare(joined(scan.sequences, Variables{last}));
  const auto step = [&](const SDVariable& number, const Variables& states) {
    const SDVariable index = scan.reverse ? last - number : number;
    const Variables items = mapped(scan.sequences, [&](const SDVariable& sequence) { return gather(sequence, index); });
    return joined(Variables{yes}, body(joined(states, items)));
  };
  Variables results = emitLoop(n, {steps, yes, scan.states, typesOf(scan.states), step});
  for (size_t i = scan.states.size(); scan.reverse && i < results.size(); ++i) results[i] = reverse(results[i], {0});
  return results;
}

void addControlFlow(Rows& rows) {
  rows.add("if", kAllTypes, branch);
  rows.add("scan", kAllTypes, scan);
  rows.add("loop", kAllTypes, loop);
}

}  // namespace dodiff::onnx_export
