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

jit::LoopContext contextOf(const FragmentBuilder& builder) {
  return {builder.binding(), builder.memo->get<jit::CodeCache>(), {.threads = builder.threads()}};
}

/// `Code` is `jit::Loop` or `jit::LoopNest`, and computes `results`.
template <class Code>
Arrays emit(FragmentBuilder& builder, const Code& code, const Region& body, const Arrays& inputs,
            const ValueIds& results) {
  Arrays outputs;
  for (const ValueId result : results) {
    outputs.push_back(builder.allocate(body->type(result).dtype, code.outputLayouts()[outputs.size()]));
  }
  builder.emit({.implementation = code.implementation(),
                .launch = std::bind_front(&Code::run, code),
                .scratchBytes = code.scratchBytes(),
                .mayOverwrite = std::bind_front(&Code::mayOverwrite, code),
                .signature = [body] { return structureOf(*body); }},
               inputs, outputs);
  return outputs;
}

/// Where the layouts rule out a nest, its loops run one after the other.
Arrays lowerNest(FragmentBuilder& builder, const Region& body, const Arrays& inputs) {
  ValueIds results;
  for (const ValueId output : body->outputs()) {
    const ValueId result = beforeReshapes(*body, output);
    if (std::ranges::count(results, result) == 0) results.push_back(result);
  }
  const auto nest = jit::LoopNest::of(*body, layoutsOf(inputs), results, contextOf(builder));
  if (!nest) return lowerGraph(builder, *body, inputs);

  const Arrays written = emit(builder, *nest, body, inputs, results);
  Arrays outputs;
  for (const ValueId output : body->outputs()) {
    const Array& array = written[std::ranges::find(results, beforeReshapes(*body, output)) - results.begin()];
    outputs.push_back(array.with(array.layout.reshaped(builder.binding().sizesOf(body->type(output))).value()));
  }
  return outputs;
}

Arrays lowerLoop(FragmentBuilder& builder, const Region& body, const Arrays& inputs) {
  const jit::Loop loop(*body, layoutsOf(inputs), contextOf(builder));
  return emit(builder, loop, body, inputs, body->outputs());
}

}  // namespace

Arrays lowerFusedLoop(const LowerContext& c) {
  const bool isNest = std::ranges::any_of(c.region(0)->nodes(), [](const Node& node) { return node.is(kFusedLoop); });
  return (isNest ? lowerNest : lowerLoop)(c.builder(), c.region(0), c.operands());
}

}  // namespace dodiff
