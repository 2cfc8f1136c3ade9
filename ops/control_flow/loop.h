#pragma once

#include <dodiff/control_flow.h>

#include "ops/control_flow/body.h"

namespace dodiff {

struct LoopStep {
  Variables states;
  Variables outputs;
  /// Whether there is another step.
  SDVariable goesOn;
  /// How many of the last outputs are vectors of any length. The loop pads them with zeros.
  size_t padded = 0;
};
using LoopBody = std::function<LoopStep(const Variables& states)>;

/// What holds in every step of a loop.
struct StepFacts {
  std::vector<Value> arguments;
  Types results;
};

/// From the first states and the captured values. It forgets the sizes that a step may change.
StepFacts inferSteps(const Graph& body, size_t states, std::vector<Value> operands);

struct TracedLoop {
  Closure body;
  /// False only if each state provably keeps its shape.
  bool sizesVary = false;
};

/// Traces the body again, with fewer sizes known, until its parameters fit every step.
TracedLoop traceLoop(Graph& graph, const Variables& initial, const LoopBody& body);

/// Runs the body if `begins` holds, and again for as long as it says so. Returns the last states and the stacked
/// outputs.
ScanResult loop(const SDVariable& begins, const Variables& initial, const LoopBody& body);

Variables loopGradients(const GradContext& c);

}  // namespace dodiff
