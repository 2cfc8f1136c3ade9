#include "runtime/jit/scan/packed_loop.h"

#include <algorithm>
#include <cstring>

#include "graph/tensor/memory.h"
#include "runtime/jit/scan/vectorize.h"

namespace dodiff::jit {

PackedLoop::PackedLoop(const UnrolledBody& body, Backend backend) {
  const StepProgram step = vectorize(body, backend);
  cycles_ = cyclesOf(step);
  laneBytes_ = bytesOf(step.program.width);
  for (const Lanes& lanes : step.carried) {
    for (size_t lane = 0; lane < vectorBytesOf(backend) / laneBytes_; ++lane) {
      const Scalar scalar = lanes[lane % lanes.size()];
      const ScalarOp& element = body.graph.ops()[scalar];
      Move move{element.source, element.immediate * byteSize(element.dtype), reads_.size() * laneBytes_, element.dtype};
      reads_.push_back(move);
      move.cursor += body.inputs.size();
      if (std::cmp_equal(lane, std::ranges::find(lanes, scalar) - lanes.begin())) writes_.push_back(move);
    }
  }
  carriedBytes_ = alignUp(reads_.size() * laneBytes_);
  code_ = compileSteps(step, backend);
}

void PackedLoop::readStates(const Cursor* cursors, std::byte* scratch) const {
  for (const Move& move : reads_) {
    const uint64_t bits = laneBitsOf(cursors[move.cursor].address + move.elementOffset, move.dtype);
    std::memcpy(scratch + move.laneOffset, &bits, laneBytes_);
  }
}

int64_t PackedLoop::advance(Cursor* cursors, int64_t steps, std::byte* scratch) const {
  return steps - code_->run(cursors, steps, scratch, scratch + carriedBytes_);
}

void PackedLoop::writeStates(const Cursor* cursors, const std::byte* scratch) const {
  for (const Move& move : writes_) {
    std::byte* element = cursors[move.cursor].address + move.elementOffset;
    std::memcpy(element, scratch + move.laneOffset, byteSize(move.dtype));
    if (move.dtype == DType::boolean) *element &= std::byte{1};
  }
}

}  // namespace dodiff::jit
