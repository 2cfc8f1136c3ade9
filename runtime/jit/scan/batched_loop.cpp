#include "runtime/jit/scan/batched_loop.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "graph/tensor/dispatch.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/memory.h"
#include "runtime/jit/scan/step_program.h"
#include "runtime/schedule/chunks.h"

namespace dodiff::jit {
namespace {

constexpr int64_t kMaxBlockSize = 256;
/// The cycles of one `advance` that are worth a thread.
constexpr double kCyclesPerThread = 2e4;

std::vector<Scalar> rootsAlongBatch(const UnrolledBody& body) {
  std::vector<Scalar> roots;
  const auto add = [&](const ScalarArray& array) {
    roots.insert(roots.end(), array.elements.begin(), array.elements.end());
  };
  for (size_t i = 0; i < body.outputs.size(); ++i) {
    // A state reaches what replaces it.
    if (body.outputs[i].batchAxis) add((i < body.states ? body.inputs[i] : body.outputs[i]).scalars);
  }
  for (const UnrolledBody::Total& total : body.totals) add(total.terms);
  return roots;
}

void copyLine(DType dtype, int64_t count, const std::byte* source, int64_t sourceStride, std::byte* target,
              int64_t targetStride) {
  dispatchWidth(dtype, [&]<class T>() {
    for (int64_t i = 0; i < count; ++i)
      *reinterpret_cast<T*>(target + (i * targetStride)) = *reinterpret_cast<const T*>(source + (i * sourceStride));
  });
}

double combined(ReduceOp reduceOp, double a, double b) {
  if (reduceOp == ReduceOp::sum) return a + b;
  return (reduceOp == ReduceOp::max ? a > b : a < b) || std::isnan(a) ? a : b;
}

}  // namespace

/// Writes the program, and tells the loop where its operands lie.
class BatchedLoop::Translator {
 public:
  Translator(BatchedLoop& loop, const UnrolledBody& body, std::span<const Layout> layouts)
      : loop_(loop),
        body_(body),
        ops_(body.graph.ops()),
        layouts_(layouts),
        isLive_(body.reachedFrom(rootsAlongBatch(body))),
        builder_(body.widthOf(isLive_), {}),
        exprs_(ops_.size()) {}

  Program run() {
    for (size_t state = 0; state < body_.states; ++state) addState(state);
    for (const UnrolledBody::Total& total : body_.totals) addTotal(total);
    for (size_t output = body_.states; output < body_.outputs.size(); ++output) addOutput(output);
    // Each scalar is written as soon as it is known, so that few are live.
    for (Scalar scalar = 0; scalar < std::ssize(ops_); ++scalar) {
      if (isLive_[scalar] && ops_[scalar].computes()) exprOf(scalar);
      const auto [begin, end] = writes_.equal_range(scalar);
      for (const auto& [_, write] : std::ranges::subrange(begin, end)) write(exprOf(scalar));
    }
    return builder_.finish();
  }

 private:
  const BodyArray& arrayAt(size_t cursor) const {
    return cursor < body_.inputs.size() ? body_.inputs[cursor] : body_.outputs[cursor - body_.inputs.size()];
  }

  Line lineOf(size_t cursor, size_t position) const {
    const auto& [scalars, batchAxis] = arrayAt(cursor);
    Sizes strides = layouts_[cursor].strides;
    const int64_t batchStride = batchAxis ? strides[*batchAxis] : 0;
    if (batchAxis) strides.erase(strides.begin() + *batchAxis);
    int64_t offset = 0;
    for (size_t axis = strides.size(); axis-- > 0; position /= scalars.sizes[axis]) {
      offset += static_cast<int64_t>(position % scalars.sizes[axis]) * strides[axis];
    }
    const auto bytes = static_cast<int64_t>(byteSize(scalars.dtype));
    return {cursor, offset * bytes, batchStride * bytes};
  }

  size_t addOperand(DType dtype, Rate rate = Rate::perElement) {
    return builder_.addOperand({.bytes = static_cast<uint8_t>(byteSize(dtype)), .rate = rate});
  }

  void addState(size_t state) {
    const auto& [next, batchAxis] = body_.outputs[state];
    for (size_t position = 0; position < next.elements.size(); ++position) {
      const Scalar old = body_.inputs[state].scalars.elements[position];
      if (!isLive_[old]) continue;
      State& added = loop_.states_.emplace_back(next.dtype, lineOf(state, position));
      if (batchAxis) added.last = lineOf(body_.inputs.size() + state, position);
      const size_t operand = stateOperands_[old] = addOperand(next.dtype);
      writes_.emplace(next.elements[position], [=, this](Expr value) {
        // The old value has to be loaded before it is overwritten.
        exprOf(old);
        builder_.write(Opcode::store, operand, beforeStore(value, ops_[old].dtype));
      });
    }
  }

  /// Partial results are floats that fill their lanes.
  void addTotal(const UnrolledBody::Total& total) {
    const DType dtype = total.terms.dtype;
    const auto bytes = static_cast<uint8_t>(bytesOf(builder_.width()));
    for (size_t position = 0; const Scalar term : total.terms.elements) {
      loop_.totals_.push_back({dtype, total.reduceOp, lineOf(total.input, position++)});
      const size_t operand = builder_.addOperand({bytes, Rate::perRow, total.reduceOp});
      writes_.emplace(term, [=, this](Expr value) {
        builder_.write(Opcode::reduceRow, operand, byteSize(dtype) < bytes ? emit(Opcode::widenFloat, {value}) : value);
      });
    }
  }

  void addOutput(size_t output) {
    const auto& [scalars, batchAxis] = body_.outputs[output];
    for (size_t position = 0; batchAxis && position < scalars.elements.size(); ++position) {
      loop_.lines_.push_back(lineOf(body_.inputs.size() + output, position));
      writes_.emplace(scalars.elements[position],
                      [this, dtype = scalars.dtype, operand = addOperand(scalars.dtype)](Expr value) {
                        builder_.write(Opcode::store, operand, beforeStore(value, dtype));
                      });
    }
  }

  size_t operandOf(Scalar input) {
    const ScalarOp& op = ops_[input];
    if (op.source < body_.states) return stateOperands_.at(input);
    if (loop_.lines_.emplace_back(lineOf(op.source, op.immediate)).stride != 0) return addOperand(op.dtype);
    return addOperand(op.dtype, body_.changes(op.source) ? Rate::perRow : Rate::perBlock);
  }

  Expr exprOf(Scalar scalar) {
    std::optional<Expr>& expr = exprs_[scalar];
    if (expr) return *expr;
    const ScalarOp& op = ops_[scalar];
    if (op.kind == ScalarOp::Kind::input) return expr.emplace(afterLoad(builder_.load(operandOf(scalar)), op.dtype));
    std::vector<Expr> args;
    for (const Scalar arg : op.args) {
      if (arg != kNone) args.push_back(exprOf(arg));
    }
    return expr.emplace(body_.graph.emit(op, std::move(args), builder_));
  }

  BatchedLoop& loop_;
  const UnrolledBody& body_;
  const std::vector<ScalarOp>& ops_;
  std::span<const Layout> layouts_;
  std::vector<bool> isLive_;
  ProgramBuilder builder_;
  std::vector<std::optional<Expr>> exprs_;
  std::map<Scalar, size_t> stateOperands_;
  std::multimap<Scalar, std::function<void(Expr)>> writes_;
};

bool BatchedLoop::canRun(const UnrolledBody& body) {
  const std::vector<Scalar> roots = rootsAlongBatch(body);
  const std::vector<bool> isLive = body.reachedFrom(roots);
  return !roots.empty() && std::ranges::none_of(body.totals, [&](const UnrolledBody::Total& total) {
    return std::ranges::any_of(body.inputs[total.input].scalars.elements, [&](Scalar x) { return isLive[x]; });
  });
}

BatchedLoop::BatchedLoop(const UnrolledBody& body, std::span<const Layout> layouts, Backend backend, int threads)
    : batch_(body.batch) {
  const Program program = Translator(*this, body, layouts).run();
  width_ = program.width;
  code_ = compile(program, backend);
  const auto lanes = static_cast<int64_t>(vectorBytesOf(backend) / bytesOf(width_));
  cycles_ =
      (issueCyclesOf(program) * divideUp(batch_, lanes)) + (program.operands.size() * divideUp(batch_, kMaxBlockSize));

  threads_ = threadsFor(cycles_ * stepsAtOnce(body), kCyclesPerThread,
                        static_cast<int>(std::clamp<int64_t>(batch_ / kMaxLanes, 1, threads)));
  blockSize_ = roundUp(divideUp(batch_, roundUp(divideUp(batch_, kMaxBlockSize), threads_)), kMaxLanes);
  blocks_ = divideUp(batch_, blockSize_);
  // The extra cache line keeps rows from lying a multiple of 4 KiB apart, where loads would wait for unrelated stores.
  rowBytes_ = (std::max(kMaxBlockSize, kMaxSteps) * bytesOf(width_)) + kAlignment;
  blockBytes_ = (states_.size() + totals_.size()) * rowBytes_;
  threadBytes_ = alignUp(code_->scratchBytes()) + alignUp(program.operands.size() * sizeof(Cursor));
}

std::byte* BatchedLoop::rowOf(int64_t block, size_t row, std::byte* scratch) const {
  return scratch + (block * blockBytes_) + (row * rowBytes_);
}

void BatchedLoop::readStates(const Cursor* cursors, std::byte* scratch) const {
  for (int64_t block = 0, first = 0; block < blocks_; ++block, first += blockSize_) {
    for (size_t row = 0; const auto& [dtype, line, _] : states_) {
      copyLine(dtype, std::min(blockSize_, batch_ - first), line.at(cursors, first), line.stride,
               rowOf(block, row++, scratch), byteSize(dtype));
    }
  }
}

void BatchedLoop::advance(const Cursor* cursors, int64_t steps, std::byte* scratch) const {
  parallelFor(blocks_, threads_, [&](int64_t block, int thread) { runBlock(block, thread, cursors, steps, scratch); });
  for (size_t total = 0; total < totals_.size(); ++total) combineTotal(total, cursors, steps, scratch);
}

void BatchedLoop::writeStates(const Cursor* cursors, std::byte* scratch) const {
  for (int64_t block = 0, first = 0; block < blocks_; ++block, first += blockSize_) {
    for (size_t row = 0; const auto& [dtype, _, line] : states_) {
      const std::byte* source = rowOf(block, row++, scratch);
      if (line)
        copyLine(dtype, std::min(blockSize_, batch_ - first), source, byteSize(dtype), line->at(cursors, first),
                 line->stride);
    }
  }
}

void BatchedLoop::runBlock(int64_t block, int thread, const Cursor* cursors, int64_t steps, std::byte* scratch) const {
  checkCancelled();
  const int64_t first = block * blockSize_;
  std::byte* own = scratch + (blocks_ * blockBytes_) + (thread * threadBytes_);
  auto* const operands = reinterpret_cast<Cursor*>(own + alignUp(code_->scratchBytes()));
  Cursor* next = operands;
  for (size_t row = 0; row < states_.size() + totals_.size(); ++row) {
    *next++ = {rowOf(block, row, scratch), row < states_.size() ? 0 : static_cast<int64_t>(bytesOf(width_))};
  }
  for (const Line& line : lines_) *next++ = {line.at(cursors, first), cursors[line.cursor].rowStride};
  code_->run(operands, steps, std::min(blockSize_, batch_ - first), own);
}

void BatchedLoop::combineTotal(size_t index, const Cursor* cursors, int64_t steps, std::byte* scratch) const {
  const Total& total = totals_[index];
  std::array<double, kMaxSteps> results;
  std::fill_n(results.begin(), steps, identityOf(total.reduceOp));
  dispatch<Kinds::floating>(width_ == Width::bits64 ? DType::f64 : DType::f32, [&]<class Real>() {
    for (int64_t block = 0; block < blocks_; ++block) {
      const auto* partials = reinterpret_cast<const Real*>(rowOf(block, states_.size() + index, scratch));
      for (int64_t step = 0; step < steps; ++step)
        results[step] = combined(total.reduceOp, results[step], partials[step]);
    }
  });
  dispatch<Kinds::floating>(total.dtype, [&]<class Real>() {
    std::byte* target = total.line.at(cursors, 0);
    for (int64_t step = 0; step < steps; ++step, target += cursors[total.line.cursor].rowStride) {
      *reinterpret_cast<Real*>(target) = static_cast<Real>(results[step]);
    }
  });
}

}  // namespace dodiff::jit
