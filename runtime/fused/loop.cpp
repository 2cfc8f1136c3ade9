#include "runtime/fused/loop.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "graph/memory.h"
#include "runtime/fused/blocking.h"
#include "runtime/fused/kernel.h"
#include "runtime/fused/reduction.h"
#include "runtime/fused/space.h"
#include "runtime/fused/staging.h"
#include "runtime/fused/translate.h"

namespace dodiff::fused {
namespace {

using Operands = std::span<std::byte* const>;

/// Fewer totals than this are merged sooner than threads wake.
constexpr int64_t kLeastTotalsForThreads = 16384;

/// Calls `action` for each part, on as many threads as OpenMP grants.
template <class Action>
void forEachPart(int parts, const Action& action) {
  if (parts == 1) return action(0);
#pragma omp parallel for num_threads(parts) schedule(static)
  for (int part = 0; part < parts; ++part) action(part);
}

}  // namespace

struct Loop::Impl {
  /// Where the pieces of one part's scratch memory begin.
  struct Offsets {
    size_t cursors = 0;
    size_t firsts = 0;
    size_t kernel = 0;
    /// For each stream that is staged or reduced.
    std::vector<size_t> streams;
    size_t end = 0;
  };

  struct Extent {
    int64_t rows;
    int64_t columns;
  };

  Impl(const Graph& body, std::span<const Layout> inputs, const LoopOptions& options)
      : backend(options.backend),
        inputCount(inputs.size()),
        space(body, inputs),
        program(translate(body, space)),
        blocking(space, program, options.threads),
        kernel(kernelFor(program, backend)) {
    for (size_t i = 0; i < space.streams.size(); ++i) {
      if (space.streams[i].fold) reductions.emplace_back(i, Reduction(space.streams[i], space, blocking));
      if (space.streams[i].isStaged()) staged.push_back(i);
    }
    layOutScratch();
  }

  void layOutScratch() {
    const auto reserve = [&](size_t bytes) { return std::exchange(offsets.end, alignUp(offsets.end + bytes)); };
    offsets.cursors = reserve(space.streams.size() * sizeof(Cursor));
    offsets.firsts = reserve(space.streams.size() * sizeof(int64_t));
    offsets.kernel = reserve(kernel->scratchBytes());
    offsets.streams.resize(space.streams.size());
    for (const size_t i : staged) offsets.streams[i] = reserve(stagingBytes(space.streams[i], blocking));
    for (const auto& [i, reduction] : reductions) offsets.streams[i] = reserve(reduction.scratchBytes());
  }

  /// Finds the block's size and, for each stream, the place of its first element.
  Extent locate(int64_t block, int64_t* firsts) const {
    std::fill_n(firsts, space.streams.size(), 0);
    Extent extent{blocking.rows, blocking.columns};
    const size_t rank = space.sizes.size();
    for (size_t axis = rank - 1; block != 0; block /= blocking.counts[axis--]) {
      int64_t index = block % blocking.counts[axis];
      if (axis + 2 >= rank) {
        int64_t& length = axis + 1 == rank ? extent.columns : extent.rows;
        index *= length;
        length = std::min(length, space.sizes[axis] - index);
      }
      for (size_t i = 0; i < space.streams.size(); ++i) firsts[i] += index * space.streams[i].strides[axis];
    }
    return extent;
  }

  void runBlock(int64_t block, Operands operands, std::byte* scratch) const {
    auto* cursors = reinterpret_cast<Cursor*>(scratch + offsets.cursors);
    auto* firsts = reinterpret_cast<int64_t*>(scratch + offsets.firsts);
    const auto [rows, columns] = locate(block, firsts);
    for (size_t i = 0; const Stream& stream : space.streams) {
      cursors[i] = {operands[i] + (firsts[i] * stream.elementBytes), stream.rowStride() * stream.elementBytes};
      ++i;
    }
    for (const size_t i : staged) {
      cursors[i] = stage(space.streams[i], cursors[i].address, rows, columns, scratch + offsets.streams[i]);
    }
    for (const auto& [i, reduction] : reductions)
      cursors[i] = reduction.beginBlock(columns, scratch + offsets.streams[i]);
    kernel->run(cursors, rows, columns, scratch + offsets.kernel);
    for (const auto& [i, reduction] : reductions) {
      reduction.endBlock(rows, columns, firsts[i], scratch + offsets.streams[i], reinterpret_cast<float*>(operands[i]));
    }
  }

  void runPart(int part, Operands operands, std::byte* scratch) const {
    for (const auto& [i, reduction] : reductions) reduction.beginPart(scratch + offsets.streams[i]);
    const int64_t end = blocking.firstBlock(part + 1);
    for (int64_t block = blocking.firstBlock(part); block < end; ++block) runBlock(block, operands, scratch);
  }

  void mergeTotals(const Reduction& reduction, std::byte* memory, float* result) const {
    const int64_t count = reduction.totalCount();
    if (count == 0) return;
    const int shares = count < kLeastTotalsForThreads ? 1 : blocking.parts;
    forEachPart(shares, [&](int share) {
      reduction.merge(memory, blocking.parts, offsets.end, count * share / shares, count * (share + 1) / shares,
                      result);
    });
  }

  Backend backend;
  size_t inputCount;
  Space space;
  Program program;
  Blocking blocking;
  std::shared_ptr<const Kernel> kernel;
  /// By the number of their stream.
  std::vector<std::pair<size_t, Reduction>> reductions;
  std::vector<size_t> staged;
  Offsets offsets;
};

Loop::Loop(const Graph& body, std::span<const Layout> inputs, const LoopOptions& options)
    : impl_(std::make_shared<const Impl>(body, inputs, options)) {}

const std::vector<Layout>& Loop::outputLayouts() const { return impl_->space.outputLayouts; }

bool Loop::mayOverwrite(size_t output, size_t input) const {
  const size_t operand = impl_->inputCount + output;
  const Stream& written = impl_->space.streams[operand];
  const Stream& read = impl_->space.streams[input];
  if (written.fold || written.elementBytes != read.elementBytes || written.strides != read.strides) return false;

  const std::vector<Instruction>& code = impl_->program.code;
  const auto store = std::ranges::find_if(
      code, [&](const Instruction& step) { return step.opcode == Opcode::store && step.immediate == operand; });
  return std::none_of(store, code.end(),
                      [&](const Instruction& step) { return step.opcode == Opcode::load && step.immediate == input; });
}

size_t Loop::scratchBytes() const { return impl_->offsets.end * impl_->blocking.parts; }

std::string Loop::implementation() const {
  const int threads = impl_->blocking.parts;
  return fmt::format("{}, {} thread{}", toString(impl_->backend), threads, threads == 1 ? "" : "s");
}

void Loop::run(Operands operands, std::byte* scratch) const {
  const Impl& loop = *impl_;
  forEachPart(loop.blocking.parts,
              [&](int part) { loop.runPart(part, operands, scratch + (part * loop.offsets.end)); });
  for (const auto& [i, reduction] : loop.reductions) {
    loop.mergeTotals(reduction, scratch + loop.offsets.streams[i], reinterpret_cast<float*>(operands[i]));
  }
}

}  // namespace dodiff::fused
