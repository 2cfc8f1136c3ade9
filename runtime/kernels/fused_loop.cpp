#include "runtime/kernels/fused_loop.h"

#include "graph/structure.h"
#include "runtime/fused/loop.h"

namespace dodiff {

Arrays lowerLoop(Scheduler& scheduler, const Region& body, const Arrays& inputs) {
  std::vector<Layout> layouts;
  for (const Array& input : inputs) layouts.push_back(input.layout);
  const fused::Loop loop(*body, layouts, {.threads = scheduler.threads()});

  Arrays outputs;
  for (const ValueId output : body->outputs()) {
    outputs.push_back(scheduler.allocate(body->type(output).dtype, loop.outputLayouts()[outputs.size()]));
  }
  scheduler.emit({.implementation = loop.implementation(),
                  .instantiate = stateless(std::bind_front(&fused::Loop::run, loop)),
                  .scratchBytes = loop.scratchBytes(),
                  .mayOverwrite = std::bind_front(&fused::Loop::mayOverwrite, loop),
                  .signature = [body] { return structureOf(*body); }},
                 inputs, outputs);
  return outputs;
}

}  // namespace dodiff
