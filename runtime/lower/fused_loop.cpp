#include "runtime/lower/fused_loop.h"

#include <algorithm>

#include "graph/structure.h"
#include "passes/fusion/nest_loops.h"
#include "passes/fusion/outline.h"
#include "runtime/jit/loop_nest.h"
#include "runtime/lower/lower.h"

namespace dodiff {
namespace {

std::vector<Layout> layoutsOf(const Arrays& arrays) {
  std::vector<Layout> layouts;
  for (const Array& array : arrays) layouts.push_back(array.layout);
  return layouts;
}

/// `Code` is `jit::Loop` or `jit::LoopNest`, and computes `results`.
template <class Code>
Arrays emit(ScheduleBuilder& builder, const Code& code, const Region& body, const Arrays& inputs,
            const ValueIds& results) {
  Arrays outputs;
  for (const ValueId result : results) {
    outputs.push_back(builder.allocate(body->type(result).dtype, code.outputLayouts()[outputs.size()]));
  }
  builder.emit({.implementation = code.implementation(),
                .instantiate = stateless(std::bind_front(&Code::run, code)),
                .scratchBytes = code.scratchBytes(),
                .mayOverwrite = std::bind_front(&Code::mayOverwrite, code),
                .signature = [body] { return structureOf(*body); }},
               inputs, outputs);
  return outputs;
}

/// Where the layouts rule out a nest, its loops run one after the other.
Arrays lowerNest(ScheduleBuilder& builder, const Region& body, const Arrays& inputs) {
  ValueIds results;
  for (const ValueId output : body->outputs()) {
    const ValueId result = beforeReshapes(*body, output);
    if (std::ranges::count(results, result) == 0) results.push_back(result);
  }
  const auto nest = jit::LoopNest::of(*body, layoutsOf(inputs), results, {.threads = builder.threads()});
  if (!nest) return lowerGraph(builder, *body, inputs);

  const Arrays written = emit(builder, *nest, body, inputs, results);
  Arrays outputs;
  for (const ValueId output : body->outputs()) {
    const Array& array = written[std::ranges::find(results, beforeReshapes(*body, output)) - results.begin()];
    outputs.push_back(array.with(array.layout.reshaped(body->type(output).sizes()).value()));
  }
  return outputs;
}

Arrays lowerLoop(ScheduleBuilder& builder, const Region& body, const Arrays& inputs) {
  const jit::Loop loop(*body, layoutsOf(inputs), {.threads = builder.threads()});
  return emit(builder, loop, body, inputs, body->outputs());
}

}  // namespace

Arrays lowerFusedLoop(const LowerContext& c) {
  const bool isNest = std::ranges::any_of(c.region(0)->nodes(), [](const Node& node) { return node.is(kFusedLoop); });
  return (isNest ? lowerNest : lowerLoop)(c.builder(), c.region(0), c.operands());
}

}  // namespace dodiff
