#include "runtime/lower/scan.h"

#include <algorithm>
#include <map>
#include <set>

#include <dodiff/error.h>

#include "graph/support/lists.h"
#include "graph/tensor/memory.h"
#include "ops/control_flow/ops.h"
#include "ops/support/known_ops.h"
#include "passes/simplify/simplify.h"
#include "passes/specialize/scans.h"
#include "passes/specialize/shard_batch.h"
#include "runtime/lower/generated_scan.h"
#include "runtime/lower/lower.h"
#include "runtime/lower/reference.h"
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
// What an iteration costs, to compare it with a step of a generated loop.
constexpr double kCyclesToLaunch = 240;
constexpr double kFlopsPerCycle = 48;
constexpr double kBytesPerCycle = 24;

using Address = ScanLoop::Address;

/// Where a result of the scan, which stacks a value of each step, comes from.
struct StackSource {
  /// Which output of the lowered body. If that is a state, the stack is a part of the state's history.
  size_t output;
  /// Whether it is the state before each step, and not after.
  bool isOld = false;
};

/// The optimized body, for the whole batch and, if its rows are independent, for a shard.
struct ScanBodies {
  /// Before its nodes are fused, from which one loop may be generated.
  Graph specialized;
  /// For each result of a scan, apart from the states.
  std::vector<StackSource> stacks;
  Dim batch = 1;
  std::shared_ptr<const Lowering> whole;
  std::shared_ptr<const Lowering> shard;
};

bool hasContiguousItems(const Array& sequence) {
  return Layout{partOf(sequence.sizes(), 1), partOf(sequence.layout.strides, 1)}.isRowMajor();
}

/// In bytes. An empty array may have no address, so nothing moves along it.
int64_t byteStride(const Array& array, size_t axis) {
  if (elementCount(array.sizes()) == 0) return 0;
  return array.layout.strides[axis] * static_cast<int64_t>(byteSize(array.dtype));
}

/// Lowers the body for one way of sharing it. It adds nothing to the enclosing fragment before `run`.
class ScanLowering {
 public:
  /// `body` is for one of the shards, and its kernels may use that many threads.
  ScanLowering(const LowerContext& c, std::shared_ptr<const Lowering> body, int64_t shards, int threads)
      : c_(c), parts_(c.node()), stacks_(c.memo().get<ScanBodies>().stacks), loop_(std::make_shared<ScanLoop>()) {
    if (isScan()) loop_->iterations = c.constant(0)->item<int64_t>();
    loop_->shards = shards;
    loop_->body = std::move(body);
    scheduleBody(threads);
    measureWork();
  }

  bool isWorthSharing() const { return loop_->work >= kWorkToShare; }

  /// An estimate for one iteration of all shards, on one thread: its launches, matmuls and memory traffic.
  double cycles() const {
    const double launches = kCyclesToLaunch * static_cast<double>(loop_->schedule.steps.size());
    return (launches + (flops_ / kFlopsPerCycle) + (bytes_ / kBytesPerCycle)) * static_cast<double>(loop_->shards);
  }

  Arrays run() {
    for (size_t i = 0; i < (isScan() ? parts_.firstCapture() : c_.inputCount() - 1); ++i) {
      inputs_.push_back(i < parts_.states ? c_.builder().rowMajor(c_.operand(i + 1)) : c_.operand(i + 1));
    }
    for (const Step& step : loop_->schedule.prelude) hoist(step);
    c_.builder().keepAlive(loop_);
    passInvariants();
    if (!isScan()) inputs_.push_back(c_.operand(0));
    const Arrays results = allocateResults();
    placeBuffers();

    c_.builder().emit({.implementation = describe(),
                       .instantiate = [loop = loop_] { return launchOf(loop); },
                       .scratchBytes = loop_->scratchBytes * static_cast<size_t>(loop_->shards),
                       .flops = flops_ * static_cast<double>(loop_->iterations * loop_->shards)},
                      inputs_, outputs_);
    return results;
  }

 private:
  bool isScan() const { return c_.node().is(kScan); }

  bool isReversed() const { return c_.attr<bool>("reverse"); }
  bool hasHistory(size_t state) const { return std::ranges::count(stacks_, state, &StackSource::output) > 0; }

  /// The part of a history that holds the states before, or after, all steps.
  Array stackIn(Array history, bool isOld) const {
    --history.layout.sizes[0];
    if (isOld == isReversed()) history.layout.offset += history.layout.strides[0];
    return history;
  }

  Array lastStateIn(const Array& history) const {
    const Layout& all = history.layout;
    return history.with(
        {partOf(all.sizes, 1), partOf(all.strides, 1), isReversed() ? 0 : loop_->iterations * all.strides[0]});
  }

  /// Allocates an array for each output of the body, and returns the node's results as views of those.
  Arrays allocateResults() {
    Arrays results;
    for (size_t i = 0; i < c_.node().outputs.size(); ++i) {
      if (i < parts_.states && hasHistory(i)) {
        const Layout history = Layout::rowMajor(joined(Sizes{loop_->iterations + 1}, c_.resultSizes(i)));
        results.push_back(lastStateIn(outputs_.emplace_back(c_.builder().allocate(inputs_[i].dtype, history))));
      } else if (i >= parts_.states && isScan() && stacks_[i - parts_.states].output < parts_.states) {
        const auto [state, isOld] = stacks_[i - parts_.states];
        results.push_back(stackIn(outputs_[state], isOld));
      } else {
        results.push_back(outputs_.emplace_back(c_.allocateResult(i)));
      }
    }
    return results;
  }

  /// Captured values count as invariant, so that what depends only on them goes into the body's prelude. For a loop
  /// only weights do, since work on the others might fail where the loop makes no step.
  void scheduleBody(int threads) {
    const Graph& body = loop_->body->graph();
    const Binding& binding = c_.builder().binding();
    std::vector<Lowering::Parameter> parameters;
    for (size_t i = 0; i < body.inputs().size(); ++i) {
      const Layout& operand = c_.operand(i + 1).layout;
      const bool isCaptured = i >= parts_.firstCapture();
      Layout layout = isCaptured ? operand : Layout::rowMajor(binding.sizesOf(body.type(body.inputs()[i])));
      if (i >= parts_.states && !isCaptured) layout.strides = partOf(operand.strides, 1);
      parameters.emplace_back(std::move(layout),
                              isCaptured && (isScan() || c_.builder().isInvariant(c_.operand(i + 1))));
    }
    loop_->schedule = loop_->body->schedule(binding, threads, {}, parameters);
    loop_->scratchBytes = alignUp(assignBuffers(loop_->schedule).bytes);
    loop_->addresses.resize(loop_->schedule.buffers.size());
  }

  void measureWork() {
    for (const Step& step : loop_->schedule.steps) {
      flops_ += step.kernel().flops;
      for (const Arrays* arrays : {&step.call->inputs, &step.call->outputs}) {
        for (const Array& array : *arrays) bytes_ += static_cast<double>(bytesOf(array.dtype, array.sizes()));
      }
    }
    loop_->work = flops_ + bytes_;
  }

  /// Where a buffer of the body starts in the enclosing fragment, for one that no iteration changes.
  const Array& outerArray(BufferId id) {
    if (const auto known = outerArrays_.find(id); known != outerArrays_.end()) return known->second;
    const Buffer& buffer = loop_->schedule.buffers[id];
    FragmentBuilder& outer = c_.builder();
    if (buffer.constant != nullptr) return outerArrays_[id] = outer.constant(*buffer.constant);
    if (buffer.variable != nullptr) return outerArrays_[id] = outer.variable({loop_, buffer.variable});
    if (buffer.kind == Buffer::Kind::constant) return outerArrays_[id] = c_.operand(buffer.position + 1);
    return outerArrays_[id] = outer.allocate(DType::u8, Layout::rowMajor({static_cast<int64_t>(buffer.bytes)}));
  }

  void hoist(const Step& step) {
    Call call = *step.call;
    const Location* place = loop_->schedule.operandsOf(step).data();
    for (Arrays* arrays : {&call.inputs, &call.outputs}) {
      for (Array& array : *arrays) {
        const Array& start = outerArray(place->buffer);
        array.buffer = start.buffer;
        array.layout.offset = (start.byteOffset() + place++->byteOffset) / static_cast<int64_t>(byteSize(array.dtype));
      }
    }
    c_.builder().emit(std::move(call.kernel), std::move(call.inputs), std::move(call.outputs));
  }

  /// Makes the start of each buffer that iterations only read an operand of the scan.
  void passInvariants() {
    std::set<BufferId> passed;
    for (const Step& step : loop_->schedule.steps) {
      for (const Location& input : loop_->schedule.inputsOf(step)) {
        const Buffer& buffer = loop_->schedule.buffers[input.buffer];
        if ((!buffer.isInvariant() && buffer.constant == nullptr) || !passed.insert(input.buffer).second) continue;
        loop_->addresses[input.buffer] = {inputs_.size()};
        const Array& start = outerArray(input.buffer);
        inputs_.push_back(start.with({.offset = start.layout.offset}));
      }
    }
  }

  /// The bytes from one shard's rows to the next, which lie along that axis.
  int64_t shardStride(const Array& array, size_t axis) const {
    if (loop_->shards == 1) return 0;
    return array.sizes()[axis] / loop_->shards * byteStride(array, axis);
  }

  Address addressOfItems(size_t pointer, const Array& sequence) const {
    const int64_t stride = byteStride(sequence, 0);
    if (!isReversed()) return {pointer, 0, stride, shardStride(sequence, 1)};
    return {pointer, (loop_->iterations - 1) * stride, -stride, shardStride(sequence, 1)};
  }

  Address addressInScratch(size_t offset) const {
    return {inputs_.size() + outputs_.size(), static_cast<int64_t>(offset)};
  }

  void placeState(size_t index, BufferId written) {
    ScanLoop::CarriedState& state = loop_->states[index];
    state.written = written;
    state.bytes = loop_->schedule.buffers[written].bytes;
    state.first = {.pointer = index, .perShard = shardStride(inputs_[index], 0)};
    if (hasHistory(index)) {
      const Array olds = stackIn(outputs_[index], /*isOld=*/true);
      state.history = addressOfItems(inputs_.size() + index, olds);
      if (state.bytes > 0) state.history->offset += olds.byteOffset();
      return;
    }
    state.result = {.pointer = inputs_.size() + index, .perShard = shardStride(outputs_[index], 0)};
    state.spare = addressInScratch(loop_->scratchBytes);
    loop_->scratchBytes += alignUp(state.bytes);
  }

  void placeCondition(BufferId written) {
    loop_->exit = {.begins = inputs_.size() - 1, .goesOn = written, .count = inputs_.size() + parts_.states};
    loop_->addresses[written] = addressInScratch(loop_->scratchBytes);
    loop_->scratchBytes += kAlignment;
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
        loop_->addresses[id] = isScan() ? addressOfItems(position, inputs_[position]) : Address{position};
        if (isScan() && hasContiguousItems(inputs_[position])) loop_->streams.push_back(id);
      } else if (buffers[id].kind == Buffer::Kind::output && position < parts_.states) {
        placeState(position, id);
      } else if (buffers[id].kind == Buffer::Kind::output && !isScan()) {
        placeCondition(id);
      } else if (buffers[id].kind == Buffer::Kind::output) {
        loop_->addresses[id] = addressOfItems(inputs_.size() + position, outputs_[position]);
        loop_->streams.push_back(id);
      }
    }
  }

  std::string describe() const {
    std::string text = loop_->shards > 1 ? std::to_string(loop_->shards) + " shards, each " : "";
    text += (isScan() ? std::to_string(loop_->iterations) : "some") + " iterations of";
    for (const Step& step : loop_->schedule.steps) text += " [" + step.kernel().implementation + "]";
    return text;
  }

  const LowerContext& c_;
  BodyParts parts_;
  const std::vector<StackSource>& stacks_;
  std::shared_ptr<ScanLoop> loop_;
  /// For one iteration of one shard.
  double flops_ = 0;
  double bytes_ = 0;
  std::map<BufferId, Array> outerArrays_;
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

/// The rows of one shard.
Dim shardRows(const Dim& batch, int threads) {
  if (batch.isNumber()) return batch / shardCount(batch.number(), threads);
  Guards& guards = *Guards::current();
  return guards.elementsOf(guards.compute(fmt::format("rows of a shard of {}", batch), [=](const Binding& binding) {
    return std::vector{Tensor::scalar(binding(batch) / shardCount(binding(batch), threads))};
  }))[0];
}

/// Drops the outputs of a scan's body that only repeat a state, and returns where each stack then comes from.
std::vector<StackSource> dropStackedStates(Graph& body, size_t states) {
  const ValueIds olds = partOf(body.inputs(), 0, states);
  const ValueIds news = partOf(body.outputs(), 0, states);
  ValueIds kept = news;
  const auto sourceOf = [&](ValueId value) -> StackSource {
    const auto indexIn = [&](const ValueIds& list) -> size_t { return std::ranges::find(list, value) - list.begin(); };
    if (indexIn(news) < states) return {indexIn(news)};
    if (indexIn(olds) < states) return {indexIn(olds), true};
    kept.push_back(value);
    return {kept.size() - 1};
  };
  std::vector<StackSource> stacks;
  for (const ValueId output : partOf(body.outputs(), states)) stacks.push_back(sourceOf(output));
  body.setOutputs(std::move(kept));
  return stacks;
}

/// A step's matmuls write to memory that is in no cache, and so does the rest of the step. Only our GEMM prefetches
/// that.
Target targetForSteps(const CompileOptions& options) {
  Target target = kernelTarget(options);
  if (options.kernels != Kernels::automatic || options.mixedPrecision) return target;
  CompileOptions onOurs = options;
  onOurs.kernels = Kernels::own;
  target.selectKernel = [usual = target.selectKernel, ours = kernelTarget(onOurs).selectKernel](const Graph& graph,
                                                                                                const Node& node) {
    return (node.is(kMmul) ? ours : usual)(graph, node);
  };
  return target;
}

void compileBodies(const Graph& graph, const Node& scan, const CompileOptions& options, ScanBodies& bodies) {
  const Target target = scan.is(kScan) ? targetForSteps(options) : kernelTarget(options);
  const auto compiled = [&](const Graph& body) {
    const auto facts = mapped(body.inputs(), [&](ValueId id) { return Value{.type = body.type(id)}; });
    return std::make_shared<const Lowering>(optimize(body, facts, target), options);
  };
  bodies.specialized = specialize(*scan.regions[0], stepFacts({graph, scan}), target.hasKernel);
  simplify(bodies.specialized);
  Graph body = bodies.specialized;
  if (scan.is(kScan)) bodies.stacks = dropStackedStates(body, BodyParts(scan).states);
  bodies.whole = compiled(body);
  const size_t changing = BodyParts(scan).firstCapture();
  if (scan.is(kLoop) || changing == 0 || options.threads == 1 || body.type(body.inputs()[0]).shape->empty()) return;
  bodies.batch = body.type(body.inputs()[0]).shape->front();
  const Dim rows = shardRows(bodies.batch, options.threads);
  if (rows == bodies.batch) return;
  if (const std::optional<Graph> shard = shardBatch(body, changing, rows)) bodies.shard = compiled(*shard);
}

}  // namespace

void compileScan(const Graph& graph, const Node& scan, const CompileOptions& options, Memo& memo) {
  try {
    compileBodies(graph, scan, options, memo.get<ScanBodies>());
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    // A loop's body that does not fit is an error only once it runs, which its plain implementation sees to. With
    // guards, all is first compiled again for the call's own sizes.
    if (scan.is(kScan) || Guards::current() != nullptr) throw;
  }
}

Arrays lowerScan(const LowerContext& c) {
  const int threads = c.builder().threads();
  const auto& [specialized, stacks, batch, whole, shard] = c.memo().get<ScanBodies>();
  if (!whole) return lowerReference(c);
  const int64_t shards = shard ? shardCount(c.builder().binding()(batch), threads) : 1;
  ScanLowering sharded(c, shards > 1 ? shard : whole, shards, 1);
  if (std::optional<Arrays> results = lowerGeneratedScan(c, specialized, sharded.cycles())) return *results;
  return shards < threads && sharded.isWorthSharing() ? ScanLowering(c, whole, 1, threads).run() : sharded.run();
}

}  // namespace dodiff
