#include "runtime/jit/loop.h"

#include <fmt/format.h>

#include "graph/threads/parallel.h"
#include "runtime/jit/sweep.h"
#include "runtime/jit/translate.h"

namespace dodiff::jit {

std::string describe(Backend backend, int threads) {
  return fmt::format("{}, {} thread{}", toString(backend), threads, threads == 1 ? "" : "s");
}

Loop::Loop(const Graph& body, std::span<const Layout> inputs, const LoopOptions& options) : inputCount_(inputs.size()) {
  Space space(body, inputs);
  Program program = translate(body, space);
  sweep_ = std::make_shared<const Sweep>(std::move(space), std::move(program), options);
}

const std::vector<Layout>& Loop::outputLayouts() const { return sweep_->space().outputLayouts; }

bool Loop::mayOverwrite(size_t output, size_t input) const { return sweep_->mayOverwrite(inputCount_ + output, input); }

size_t Loop::scratchBytes() const { return sweep_->scratchBytes() * sweep_->blocking().parts; }

std::string Loop::implementation() const { return describe(sweep_->backend(), sweep_->blocking().parts); }

void Loop::run(Operands operands, std::byte* scratch) const {
  const Blocking& blocking = sweep_->blocking();
  parallelFor(blocking.parts, [&](int part) {
    std::byte* own = scratch + (part * sweep_->scratchBytes());
    sweep_->beginPart(own);
    sweep_->runBlocks(blocking.firstBlock(part), blocking.firstBlock(part + 1), operands, own);
    sweep_->endPart(operands, own);
  });
  sweep_->mergeParts(operands, scratch, blocking.parts, sweep_->scratchBytes());
}

}  // namespace dodiff::jit
