#include "runtime/jit/loop.h"

#include "graph/threads/parallel.h"
#include "runtime/jit/loop_driver.h"

namespace dodiff::jit {

Loop::Loop(const Graph& body, std::span<const Layout> inputs, const LoopContext& context) : inputCount_(inputs.size()) {
  IterationSpace space(body, inputs, context.binding);
  std::shared_ptr<const LoopCode> code = context.cache.get(body, space.streams, context.options.backend);
  driver_ = std::make_shared<const LoopDriver>(std::move(space), std::move(code), context.options.threads);
}

const std::vector<Layout>& Loop::outputLayouts() const { return driver_->space().outputLayouts; }

bool Loop::mayOverwrite(size_t output, size_t input) const {
  return driver_->mayOverwrite(inputCount_ + output, input);
}

size_t Loop::scratchBytes() const { return driver_->scratchBytes() * driver_->blocking().chunks; }

std::string Loop::implementation() const { return describe(driver_->backend(), driver_->blocking().chunks); }

void Loop::run(Operands operands, std::byte* scratch) const {
  const Blocking& blocking = driver_->blocking();
  parallelFor(blocking.chunks, [&](int chunk) {
    std::byte* own = scratch + (chunk * driver_->scratchBytes());
    driver_->beginChunk(own);
    driver_->runBlocks(blocking.firstBlock(chunk), blocking.firstBlock(chunk + 1), operands, own);
    driver_->endChunk(operands, own);
  });
  driver_->mergeChunks(operands, scratch, blocking.chunks, driver_->scratchBytes());
}

}  // namespace dodiff::jit
