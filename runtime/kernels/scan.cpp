#include "runtime/kernels/scan.h"

#include <map>

#include "graph/memory.h"
#include "ops/control_flow/lists.h"
#include "ops/control_flow/ops.h"
#include "passes/scans.h"
#include "runtime/kernels/lower.h"
#include "runtime/plan/arena.h"

namespace dodiff {
namespace {

/// Where a buffer of the body lies in round r: at `offset + r * stride` from one of the scan's pointers. Those are its
/// operands' and then its scratch memory.
struct Place {
  size_t pointer = 0;
  int64_t offset = 0;
  int64_t stride = 0;
};

/// A state is read from its first value, and then from the two buffers that are written in turn.
struct State {
  BufferId read = 0;
  BufferId written = 0;
  size_t first = 0;
  size_t result = 0;
  size_t spareOffset = 0;
};

/// The body's steps, and the places of their buffers.
struct Rounds {
  /// The steps refer to its nodes.
  Graph body;
  Schedule schedule;
  int64_t count = 0;
  std::vector<Place> places;
  std::vector<State> states;
};

/// One run at a time.
class ScanLaunch {
 public:
  explicit ScanLaunch(std::shared_ptr<const Rounds> rounds)
      : rounds_(std::move(rounds)), bases_(rounds_->places.size()) {
    for (const Step& step : rounds_->schedule.steps) {
      launches_.push_back(step.kernel.instantiate());
      operands_.push_back(mapped(joined(step.inputs, step.outputs),
                                 [](const Array& array) { return std::pair(array.buffer, array.byteOffset()); }));
    }
  }

  void operator()(std::span<std::byte* const> pointers, std::byte* scratch) {
    for (int64_t round = 0; round < rounds_->count; ++round) {
      locate(round, pointers, scratch);
      for (size_t i = 0; i < launches_.size(); ++i) {
        addresses_.clear();
        for (const auto& [buffer, offset] : operands_[i]) addresses_.push_back(bases_[buffer] + offset);
        launches_[i](addresses_, scratch + rounds_->schedule.steps[i].scratchPosition);
      }
    }
  }

 private:
  void locate(int64_t round, std::span<std::byte* const> pointers, std::byte* scratch) {
    for (size_t i = 0; i < bases_.size(); ++i) {
      const auto& [pointer, offset, stride] = rounds_->places[i];
      bases_[i] = (pointer < pointers.size() ? pointers[pointer] : scratch) + offset + (round * stride);
    }
    for (const State& state : rounds_->states) {
      // The last round writes the result.
      std::byte* target = pointers[state.result];
      std::byte* source = scratch + state.spareOffset;
      if ((rounds_->count - round) % 2 == 0) std::swap(target, source);
      bases_[state.read] = round == 0 ? pointers[state.first] : source;
      bases_[state.written] = target;
    }
  }

  std::shared_ptr<const Rounds> rounds_;
  std::vector<Launch> launches_;
  std::vector<std::vector<std::pair<BufferId, int64_t>>> operands_;
  std::vector<std::byte*> bases_;
  std::vector<std::byte*> addresses_;
};

Layout itemLayout(const Layout& sequence) { return {partOf(sequence.sizes, 1), partOf(sequence.strides, 1)}; }

class ScanLowering {
 public:
  explicit ScanLowering(const LowerContext& c) : c_(c), parts_(c.node()), rounds_(std::make_shared<Rounds>()) {
    rounds_->count = c.constant(0)->item<int64_t>();
    rounds_->body = optimize(*c.region(0), stepFacts(c.graph(), c.node()), kernelTarget({.strictNan = true}));
    for (size_t i = 0; i < parts_.firstCapture(); ++i) {
      inputs_.push_back(i < parts_.states ? c.scheduler().rowMajor(c.operand(i + 1)) : c.operand(i + 1));
    }
  }

  Arrays run() {
    scheduleBody();
    for (Step& step : std::exchange(rounds_->schedule.prelude, {})) emitBefore(std::move(step));
    passInvariants();
    for (size_t i = 0; i < c_.node().outputs.size(); ++i) outputs_.push_back(c_.scheduler().allocate(c_.resultType(i)));
    placeBuffers();

    double flops = 0;
    for (const Step& step : rounds_->schedule.steps) flops += step.kernel.flops;
    c_.scheduler().emit({.implementation = describe(),
                         .instantiate = [rounds = rounds_] { return ScanLaunch(rounds); },
                         .scratchBytes = scratchBytes_,
                         .flops = flops * static_cast<double>(rounds_->count)},
                        inputs_, outputs_);
    return outputs_;
  }

 private:
  /// To the body's scheduler, captured values are constants whose memory is found later.
  void scheduleBody() {
    const Graph& body = rounds_->body;
    Scheduler inner(c_.scheduler().threads(), c_.scheduler().regionRunner());
    Arrays parameters;
    for (size_t i = 0; i < body.inputs().size(); ++i) {
      const Array& operand = c_.operand(i + 1);
      if (i < parts_.firstCapture()) {
        const Array input = inner.input(i, body.type(body.inputs()[i]));
        parameters.push_back(i < parts_.states ? input : input.with(itemLayout(operand.layout)));
      } else {
        parameters.push_back({inner.constant({}).buffer, operand.dtype, operand.layout});
        outerBuffers_[parameters.back().buffer] = operand.buffer;
      }
    }
    rounds_->schedule = inner.finish(lowerGraph(inner, body, parameters), {});
    scratchBytes_ = alignUp(layOutArena(rounds_->schedule));
    rounds_->places.resize(rounds_->schedule.buffers.size());
  }

  /// The buffer of the enclosing plan that holds an invariant buffer of the body.
  BufferId outerBuffer(BufferId id) {
    if (const auto known = outerBuffers_.find(id); known != outerBuffers_.end()) return known->second;
    const Buffer& buffer = rounds_->schedule.buffers[id];
    Scheduler& outer = c_.scheduler();
    const Array array = buffer.kind == Buffer::Kind::constant ? outer.constant(buffer.constant)
                        : buffer.variable                     ? outer.variable(buffer.variable)
                                                              : outer.allocate({DType::u8, Shape{buffer.bytes}});
    return outerBuffers_[id] = array.buffer;
  }

  void emitBefore(Step step) {
    for (Arrays* arrays : {&step.inputs, &step.outputs}) {
      for (Array& array : *arrays) array.buffer = outerBuffer(array.buffer);
    }
    c_.scheduler().emit(std::move(step.kernel), std::move(step.inputs), std::move(step.outputs));
  }

  /// Makes the start of each invariant buffer that a round reads an operand of the scan.
  void passInvariants() {
    std::map<BufferId, size_t> pointers;
    for (const Step& step : rounds_->schedule.steps) {
      for (const Array& array : step.inputs) {
        const bool isInvariant = rounds_->schedule.buffers[array.buffer].isInvariant();
        if (!isInvariant || !pointers.try_emplace(array.buffer, inputs_.size()).second) continue;
        rounds_->places[array.buffer] = {inputs_.size()};
        inputs_.push_back({outerBuffer(array.buffer), DType::u8, Layout::rowMajor({})});
      }
    }
  }

  Place placeOfItems(size_t pointer, const Array& sequence) const {
    const int64_t stride = sequence.layout.strides[0] * static_cast<int64_t>(byteSize(sequence.dtype));
    return c_.attr<bool>("reverse") ? Place{pointer, (rounds_->count - 1) * stride, -stride}
                                    : Place{pointer, 0, stride};
  }

  void placeBuffers() {
    const std::vector<Buffer>& buffers = rounds_->schedule.buffers;
    rounds_->states.resize(parts_.states);
    for (BufferId id = 0; id < buffers.size(); ++id) {
      const size_t position = buffers[id].position;
      if (buffers[id].kind == Buffer::Kind::temporary) {
        rounds_->places[id] = {inputs_.size() + outputs_.size(), static_cast<int64_t>(position)};
      } else if (buffers[id].kind == Buffer::Kind::input && position < parts_.states) {
        rounds_->states[position].read = id;
      } else if (buffers[id].kind == Buffer::Kind::input) {
        rounds_->places[id] = placeOfItems(position, inputs_[position]);
      } else if (buffers[id].kind == Buffer::Kind::output && position < parts_.states) {
        rounds_->states[position] = {rounds_->states[position].read, id, position, inputs_.size() + position,
                                     scratchBytes_};
        scratchBytes_ += alignUp(buffers[id].bytes);
      } else if (buffers[id].kind == Buffer::Kind::output) {
        rounds_->places[id] = placeOfItems(inputs_.size() + position, outputs_[position]);
      }
    }
  }

  std::string describe() const {
    std::string text = std::to_string(rounds_->count) + " rounds of";
    for (const Step& step : rounds_->schedule.steps) text += " [" + step.kernel.implementation + "]";
    return text;
  }

  const LowerContext& c_;
  BodyParts parts_;
  std::shared_ptr<Rounds> rounds_;
  std::map<BufferId, BufferId> outerBuffers_;
  /// The first states, the sequences, and the invariant buffers.
  Arrays inputs_;
  Arrays outputs_;
  /// The body's arena, and then a spare buffer for each state.
  size_t scratchBytes_ = 0;
};

}  // namespace

Arrays lowerScan(const LowerContext& c) { return ScanLowering(c).run(); }

}  // namespace dodiff
