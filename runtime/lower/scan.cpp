#include "runtime/lower/scan.h"

#include <algorithm>
#include <map>

#include "graph/support/lists.h"
#include "graph/tensor/memory.h"
#include "ops/control_flow/ops.h"
#include "passes/simplify/simplify.h"
#include "passes/specialize/scans.h"
#include "passes/specialize/shard_batch.h"
#include "runtime/lower/lower.h"
#include "runtime/lower/scan_loop.h"
#include "runtime/schedule/buffer_assignment.h"

namespace dodiff {
namespace {

// Threads can share a scan by shards of the batch, or by sharing each kernel of each iteration. The latter needs a
// barrier after each kernel and moves its results from cache to cache, so it pays only for an iteration with this much
// work, in FLOPs plus bytes.
constexpr double kWorkToShare = 6e6;
// With fewer rows, a thread would spend its time on reading all the weights.
constexpr int64_t kLeastShardRows = 4;

using Address = ScanLoop::Address;

/// Compiles the body for one way of sharing it. It adds nothing to the enclosing schedule before `run`.
class ScanLowering {
 public:
  /// `body` is specialized for one of the shards, and its kernels may use that many threads.
  ScanLowering(const LowerContext& c, const Graph& body, int64_t shards, int threads)
      : c_(c), parts_(c.node()), loop_(std::make_shared<ScanLoop>()) {
    loop_->iterations = c.constant(0)->item<int64_t>();
    loop_->shards = shards;
    const auto facts = mapped(body.inputs(), [&](ValueId id) { return InputFacts{body.type(id)}; });
    loop_->body = optimize(body, facts, kernelTarget(c.builder().options()));
    scheduleBody(threads);
    measureWork();
  }

  bool isWorthSharing() const { return loop_->work >= kWorkToShare; }

  Arrays run() {
    for (size_t i = 0; i < parts_.firstCapture(); ++i) {
      inputs_.push_back(i < parts_.states ? c_.builder().rowMajor(c_.operand(i + 1)) : c_.operand(i + 1));
    }
    for (Step& step : std::exchange(loop_->schedule.prelude, {})) hoist(std::move(step));
    passInvariants();
    for (size_t i = 0; i < c_.node().outputs.size(); ++i) outputs_.push_back(c_.builder().allocate(c_.resultType(i)));
    placeBuffers();

    double flops = 0;
    for (const Step& step : loop_->schedule.steps) flops += step.kernel.flops;
    c_.builder().emit({.implementation = describe(),
                       .instantiate = [loop = loop_] { return launchOf(loop); },
                       .scratchBytes = loop_->scratchBytes * static_cast<size_t>(loop_->shards),
                       .flops = flops * static_cast<double>(loop_->iterations * loop_->shards)},
                      inputs_, outputs_);
    return outputs_;
  }

 private:
  /// The body's builder takes captured values for constants, so that what depends only on them goes into its prelude.
  /// `outerBuffers_` tells where they really lie.
  void scheduleBody(int threads) {
    const Graph& body = loop_->body;
    CompileOptions options = c_.builder().options();
    options.threads = threads;
    ScheduleBuilder inner(options, c_.builder().regionRunner());
    Arrays parameters;
    for (size_t i = 0; i < body.inputs().size(); ++i) {
      const Array& operand = c_.operand(i + 1);
      if (i < parts_.firstCapture()) {
        Array& input = parameters.emplace_back(inner.input(i, body.type(body.inputs()[i])));
        if (i >= parts_.states) input.layout.strides = partOf(operand.layout.strides, 1);
      } else {
        parameters.push_back({inner.constant({}).buffer, operand.dtype, operand.layout});
        outerBuffers_[parameters.back().buffer] = operand.buffer;
      }
    }
    loop_->schedule = inner.finish(lowerGraph(inner, body, parameters), {});
    loop_->scratchBytes = alignUp(assignBuffers(loop_->schedule).bytes);
    loop_->addresses.resize(loop_->schedule.buffers.size());
  }

  void measureWork() {
    for (const Step& step : loop_->schedule.steps) {
      loop_->work += step.kernel.flops;
      for (const Array& array : joined(step.inputs, step.outputs)) {
        loop_->work += static_cast<double>(elementCount(array.sizes())) * static_cast<double>(byteSize(array.dtype));
      }
    }
  }

  /// The buffer of the enclosing plan that holds an invariant buffer of the body.
  BufferId outerBuffer(BufferId id) {
    if (const auto known = outerBuffers_.find(id); known != outerBuffers_.end()) return known->second;
    const Buffer& buffer = loop_->schedule.buffers[id];
    ScheduleBuilder& outer = c_.builder();
    const Array array = buffer.kind == Buffer::Kind::constant ? outer.constant(buffer.constant)
                        : buffer.variable                     ? outer.variable(buffer.variable)
                                                              : outer.allocate({DType::u8, Shape{buffer.bytes}});
    return outerBuffers_[id] = array.buffer;
  }

  void hoist(Step step) {
    for (Arrays* arrays : {&step.inputs, &step.outputs}) {
      for (Array& array : *arrays) array.buffer = outerBuffer(array.buffer);
    }
    c_.builder().emit(std::move(step.kernel), std::move(step.inputs), std::move(step.outputs));
  }

  /// Makes the start of each invariant buffer that an iteration reads an operand of the scan.
  void passInvariants() {
    std::map<BufferId, size_t> pointers;
    for (const Step& step : loop_->schedule.steps) {
      for (const Array& array : step.inputs) {
        const bool isInvariant = loop_->schedule.buffers[array.buffer].isInvariant();
        if (!isInvariant || !pointers.try_emplace(array.buffer, inputs_.size()).second) continue;
        loop_->addresses[array.buffer] = {inputs_.size()};
        inputs_.push_back({outerBuffer(array.buffer), DType::u8, Layout::rowMajor({})});
      }
    }
  }

  /// The bytes from one shard's rows to the next, which lie along that axis.
  int64_t shardStride(const Array& array, size_t axis) const {
    if (loop_->shards == 1) return 0;
    const int64_t rows = array.sizes()[axis] / loop_->shards;
    return rows * array.layout.strides[axis] * static_cast<int64_t>(byteSize(array.dtype));
  }

  Address addressOfItems(size_t pointer, const Array& sequence) const {
    const int64_t stride = sequence.layout.strides[0] * static_cast<int64_t>(byteSize(sequence.dtype));
    if (!c_.attr<bool>("reverse")) return {pointer, 0, stride, shardStride(sequence, 1)};
    return {pointer, (loop_->iterations - 1) * stride, -stride, shardStride(sequence, 1)};
  }

  Address addressInScratch(size_t offset) const {
    return {inputs_.size() + outputs_.size(), static_cast<int64_t>(offset)};
  }

  void placeState(size_t index, BufferId written) {
    ScanLoop::CarriedState& state = loop_->states[index];
    state.written = written;
    state.first = {.pointer = index, .perShard = shardStride(inputs_[index], 0)};
    state.result = {.pointer = inputs_.size() + index, .perShard = shardStride(outputs_[index], 0)};
    state.spare = addressInScratch(loop_->scratchBytes);
    loop_->scratchBytes += alignUp(loop_->schedule.buffers[written].bytes);
  }

  void placeBuffers() {
    const std::vector<Buffer>& buffers = loop_->schedule.buffers;
    loop_->states.resize(parts_.states);
    for (BufferId id = 0; id < buffers.size(); ++id) {
      const size_t position = buffers[id].position;
      if (buffers[id].kind == Buffer::Kind::temporary) {
        loop_->addresses[id] = addressInScratch(position);
      } else if (buffers[id].kind == Buffer::Kind::input && position < parts_.states) {
        loop_->states[position].read = id;
      } else if (buffers[id].kind == Buffer::Kind::input) {
        loop_->addresses[id] = addressOfItems(position, inputs_[position]);
      } else if (buffers[id].kind == Buffer::Kind::output && position < parts_.states) {
        placeState(position, id);
      } else if (buffers[id].kind == Buffer::Kind::output) {
        loop_->addresses[id] = addressOfItems(inputs_.size() + position, outputs_[position]);
      }
    }
  }

  std::string describe() const {
    std::string text = loop_->shards > 1 ? std::to_string(loop_->shards) + " shards, each " : "";
    text += std::to_string(loop_->iterations) + " iterations of";
    for (const Step& step : loop_->schedule.steps) text += " [" + step.kernel.implementation + "]";
    return text;
  }

  const LowerContext& c_;
  BodyParts parts_;
  std::shared_ptr<ScanLoop> loop_;
  std::map<BufferId, BufferId> outerBuffers_;
  /// The initial states, the sequences, and the invariant buffers.
  Arrays inputs_;
  Arrays outputs_;
};

/// The largest number of equal shards, with at most one for each thread.
int64_t shardCount(int64_t batch, int threads) {
  int64_t shards = std::clamp<int64_t>(batch / kLeastShardRows, 1, threads);
  while (batch % shards != 0) --shards;
  return shards;
}

}  // namespace

Arrays lowerScan(const LowerContext& c) {
  const int threads = c.builder().threads();
  Graph body = specialize(*c.region(0), stepFacts(c.graph(), c.node()), kernelTarget(c.builder().options()).hasKernel);
  simplify(body);
  const size_t changing = BodyParts(c.node()).firstCapture();
  const Sizes first = changing > 0 ? body.type(body.inputs()[0]).sizes() : Sizes{};
  const int64_t batch = first.empty() ? 1 : first[0];
  int64_t shards = shardCount(batch, threads);
  const std::optional<Graph> shard = shards > 1 ? shardBatch(body, changing, batch / shards) : std::nullopt;
  if (!shard) shards = 1;

  ScanLowering sharded(c, shard ? *shard : body, shards, 1);
  return shards < threads && sharded.isWorthSharing() ? ScanLowering(c, body, 1, threads).run() : sharded.run();
}

}  // namespace dodiff
