#include <dodiff/indexing.h>
#include <dodiff/slicing.h>

#include "graph/copy.h"
#include "ops/control_flow/loop.h"
#include "ops/support/family.h"

namespace dodiff {
namespace {

const SDVariable& stepsOf(const GradContext& c) { return c.out(c.node().outputs.size() - 1); }

/// Once the number of steps is known, a loop whose states keep their shapes is a scan.
Variables throughScan(const GradContext& c) {
  const size_t states = BodyParts(c.node()).states;
  Variables arguments = partOf(c.args(), 1);
  std::vector<size_t> needed;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!c.needs(i + 1)) continue;
    // Operands may be the same value or depend on each other, which is the caller's business.
    arguments[i] = identity(arguments[i]);
    needed.push_back(i);
  }
  const Closure body{c.region(0), partOf(arguments, states)};
  const ScanBody step = [&](const Variables& before, const Variables& /*items*/) {
    const Variables results = body(Graph::of(c.arg()), before);
    return ScanResult{partOf(results, 0, states), partOf(results, states, results.size() - 1)};
  };
  const ScanResult again = scan(partOf(arguments, 0, states), {}, step, {.steps = stepsOf(c)});
  const Variables results = joined(again.states, again.outputs);
  const Variables found =
      c.pullBack(results, mapped(std::views::iota(size_t{0}, results.size()), [&](size_t i) { return c.grad(i); }),
                 mapped(needed, [&](size_t i) { return arguments[i]; }));
  Variables gradients(c.inputCount());
  for (size_t i = 0; i < needed.size(); ++i) gradients[needed[i] + 1] = found[i];
  return gradients;
}

/// The start of a padded row, in the shape `sizes`.
SDVariable unpadded(const SDVariable& row, const SDVariable& sizes) {
  return reshape(stridedSlice(row, {0}, prod(sizes, Axes::all(), KeepDims::yes), {1}), sizes);
}

/// A loop whose sizes vary runs again to record its states. Another loop goes back through them, and computes each
/// step anew.
class VaryingLoopGradient {
 public:
  explicit VaryingLoopGradient(const GradContext& c)
      : c_(c),
        body_(*c.region(0)),
        stateCount_(BodyParts(c.node()).states),
        backward_(c, body_, inferSteps(body_, stateCount_, argumentsOf(c)).arguments, stateCount_) {
    for (size_t i = stateCount_; i < body_.inputs().size(); ++i) {
      if (backward_.gradients[i]) summed_.push_back(i);
    }
    recordStates();
  }

  Variables run() const {
    const Variables initial =
        joined(mapped(backward_.states, [&](size_t i) { return gradientOrZeros(c_, i); }),
               mapped(summed_, [&](size_t i) { return zerosLike(c_.arg(i + 1)); }), Variables{stepsOf(c_)});
    const Variables finals =
        loop(stepsOf(c_) > 0, initial, std::bind_front(&VaryingLoopGradient::stepBack, this)).states;
    Variables gradients(c_.inputCount());
    for (size_t next = 0; const size_t i : joined(backward_.states, summed_)) gradients[i + 1] = finals[next++];
    return gradients;
  }

 private:
  void recordStates() {
    const auto recorder = std::make_shared<Graph>(body_);
    const Variables states = recorder->handles(partOf(body_.inputs(), 0, stateCount_));
    const Variables shapes = mapped(states, shape);
    const Variables recorded = joined(mapped(shapes, [](const SDVariable& sizes) { return shape(sizes); }), shapes,
                                      mapped(states, [](const SDVariable& x) { return reshape(x, {-1}); }));
    recorder->setOutputs(
        joined(partOf(body_.outputs(), 0, stateCount_), recorder->idsOf(recorded), ValueIds{body_.outputs().back()}));
    const auto count = static_cast<int64_t>(stateCount_);
    records_ = partOf(applyAll(kLoop, c_.args(), {{"states", count}, {"padded", 2 * count}}, {recorder}), stateCount_);
  }

  SDVariable stateBefore(const SDVariable& step, size_t state) const {
    const auto row = [&](size_t list) { return gather(records_[(list * stateCount_) + state], step); };
    const bool keepsRank = backward_.graph->type(body_.inputs()[state]).shape.has_value();
    return unpadded(row(2), keepsRank ? row(1) : unpadded(row(1), row(0)));
  }

  /// The states are the gradients of the loop's states, the sums for captured values, and the number of steps left.
  LoopStep stepBack(const Variables& states) const {
    Graph& graph = Graph::of(c_.arg());
    Graph& step = *backward_.graph;
    GraphCopier copier(step, graph);
    const SDVariable index = states.back() - 1;
    for (size_t i = 0; i < body_.inputs().size(); ++i) {
      copier.bind(body_.inputs()[i], graph.idOf(i < stateCount_ ? stateBefore(index, i) : c_.arg(i + 1)));
    }
    copier.bind(backward_.stateGrads, graph.idsOf(states));
    const size_t firstPadded = body_.outputs().size() - 1 - static_cast<size_t>(c_.attr<int64_t>("padded"));
    for (size_t next = 0; const size_t i : backward_.outputs) {
      SDVariable row = gather(c_.grad(i), index);
      if (i >= firstPadded) row = unpadded(row, shape(graph.handle(copier.copyUpTo({&body_.outputs()[i], 1})[0])));
      copier.bind(backward_.outputGrads[next++], graph.idOf(row));
    }

    const auto gradientOf = [&](size_t i) { return step.idOf(backward_.gradients[i]); };
    Variables next = graph.handles(copier.copyUpTo(mapped(joined(backward_.states, summed_), gradientOf)));
    for (size_t i = backward_.states.size(); i < next.size(); ++i) next[i] += states[i];
    return {.states = joined(next, Variables{index}), .goesOn = index > 0};
  }

  const GradContext& c_;
  const Graph& body_;
  size_t stateCount_;
  Backward backward_;
  /// The captured values that get a gradient, by their parameters.
  std::vector<size_t> summed_;
  /// With a row for each step: the ranks of the states, then their padded shapes, then their padded elements.
  Variables records_;
};

}  // namespace

Variables loopGradients(const GradContext& c) {
  const bool isScan = !c.attr<bool>("sizesVary") && c.attr<int64_t>("padded") == 0;
  return isScan ? throughScan(c) : VaryingLoopGradient(c).run();
}

}  // namespace dodiff
