#include "runtime/lower/scan.h"

#include <algorithm>
#include <map>

#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/memory.h"
#include "graph/threads/parallel.h"
#include "ops/control_flow/ops.h"
#include "passes/row_bands.h"
#include "passes/simplify/scans.h"
#include "passes/simplify/simplify.h"
#include "runtime/lower/lower.h"
#include "runtime/schedule/buffer_assignment.h"

namespace dodiff {
namespace {

// Threads that share the kernels of a round wait for each other after each, and pass its values from cache to cache.
// That pays only from this much work on, in operations and bytes.
constexpr double kWorkToShare = 6e6;
// With fewer rows, a thread would spend its time on reading all the weights.
constexpr int64_t kLeastBandRows = 4;

/// Where a buffer of the body lies, counted from one of the scan's pointers. Those are its operands' and then its
/// scratch memory.
struct Place {
  size_t pointer = 0;
  int64_t offset = 0;
  int64_t perRound = 0;
  int64_t perBand = 0;
};

/// A state is read from its first value, and then from the two buffers that are written in turn.
struct State {
  BufferId read = 0;
  BufferId written = 0;
  Place first;
  Place result;
  Place spare;
};

/// The body's steps, and the places of their buffers. If the rows of a batch are independent, the body is that of one
/// band of them, and each band takes all its rounds on a thread of its own.
struct Rounds {
  /// The steps refer to its nodes.
  Graph body;
  Schedule schedule;
  int64_t count = 0;
  int64_t bands = 1;
  /// For each band: the body's arena, and then a spare buffer for each state.
  size_t scratchBytes = 0;
  /// That of one round of one band.
  double work = 0;
  std::vector<Place> places;
  std::vector<State> states;
};

/// Runs one band, once at a time.
class BandLaunch {
 public:
  BandLaunch(std::shared_ptr<const Rounds> rounds, int64_t band)
      : rounds_(std::move(rounds)), band_(band), bases_(rounds_->places.size()) {
    for (const Step& step : rounds_->schedule.steps) {
      launches_.push_back(step.kernel.instantiate());
      operands_.push_back(mapped(joined(step.inputs, step.outputs),
                                 [](const Array& array) { return std::pair(array.buffer, array.byteOffset()); }));
    }
  }

  void operator()(std::span<std::byte* const> pointers, std::byte* allScratch) {
    std::byte* scratch = allScratch + (static_cast<size_t>(band_) * rounds_->scratchBytes);
    for (int64_t round = 0; round < rounds_->count; ++round) {
      checkCancelled();
      locate(round, pointers, scratch);
      if (round + 1 < rounds_->count) fetchNextItems();
      for (size_t i = 0; i < launches_.size(); ++i) {
        addresses_.clear();
        for (const auto& [buffer, offset] : operands_[i]) addresses_.push_back(bases_[buffer] + offset);
        launches_[i](addresses_, scratch + rounds_->schedule.steps[i].scratchPosition);
      }
    }
  }

 private:
  /// The processor does not foresee a walk that goes backwards through small items, and forwards within each.
  void fetchNextItems() const {
    constexpr size_t kSmallItem = 1 << 15;
    for (BufferId id = 0; id < bases_.size(); ++id) {
      const int64_t stride = rounds_->places[id].perRound;
      const size_t bytes = rounds_->schedule.buffers[id].bytes;
      if (stride >= 0 || bytes > kSmallItem) continue;
      for (size_t at = 0; at < bytes; at += kAlignment) __builtin_prefetch(bases_[id] + stride + at, 0, 2);
    }
  }

  void locate(int64_t round, std::span<std::byte* const> pointers, std::byte* scratch) {
    const auto addressOf = [&](const Place& place) {
      std::byte* base = place.pointer < pointers.size() ? pointers[place.pointer] : scratch;
      return base + place.offset + (round * place.perRound) + (band_ * place.perBand);
    };
    std::ranges::transform(rounds_->places, bases_.begin(), addressOf);
    // The last round writes the result.
    const bool writesResult = (rounds_->count - round) % 2 == 1;
    for (const State& state : rounds_->states) {
      const Place& previous = writesResult ? state.spare : state.result;
      bases_[state.read] = addressOf(round == 0 ? state.first : previous);
      bases_[state.written] = addressOf(writesResult ? state.result : state.spare);
    }
  }

  std::shared_ptr<const Rounds> rounds_;
  int64_t band_;
  std::vector<Launch> launches_;
  std::vector<std::vector<std::pair<BufferId, int64_t>>> operands_;
  std::vector<std::byte*> bases_;
  std::vector<std::byte*> addresses_;
};

Launch launchOf(const std::shared_ptr<const Rounds>& rounds) {
  std::vector<BandLaunch> bands;
  while (std::ssize(bands) < rounds->bands) bands.emplace_back(rounds, std::ssize(bands));
  const auto work = static_cast<int64_t>(std::min(rounds->work * static_cast<double>(rounds->count), 1e18));
  return [bands = std::move(bands), work](std::span<std::byte* const> pointers, std::byte* scratch) mutable {
    parallelForRanges(std::ssize(bands), work, [&](int64_t begin, int64_t end) {
      for (int64_t band = begin; band < end; ++band) bands[static_cast<size_t>(band)](pointers, scratch);
    });
  };
}

/// Adds nothing to the enclosing plan until it is run.
class ScanLowering {
 public:
  /// `body` is specialized for one of the bands, and its kernels may use that many threads.
  ScanLowering(const LowerContext& c, const Graph& body, int64_t bands, int threads)
      : c_(c), parts_(c.node()), rounds_(std::make_shared<Rounds>()) {
    rounds_->count = c.constant(0)->item<int64_t>();
    rounds_->bands = bands;
    const auto facts = mapped(body.inputs(), [&](ValueId id) { return InputFacts{body.type(id)}; });
    rounds_->body = optimize(body, facts, kernelTarget({}));
    scheduleBody(threads);
    measureWork();
  }

  bool isWorthSharing() const { return rounds_->work >= kWorkToShare; }

  Arrays run() {
    for (size_t i = 0; i < parts_.firstCapture(); ++i) {
      inputs_.push_back(i < parts_.states ? c_.builder().rowMajor(c_.operand(i + 1)) : c_.operand(i + 1));
    }
    for (Step& step : std::exchange(rounds_->schedule.prelude, {})) emitBefore(std::move(step));
    passInvariants();
    for (size_t i = 0; i < c_.node().outputs.size(); ++i) outputs_.push_back(c_.builder().allocate(c_.resultType(i)));
    placeBuffers();

    double flops = 0;
    for (const Step& step : rounds_->schedule.steps) flops += step.kernel.flops;
    c_.builder().emit({.implementation = describe(),
                       .instantiate = [rounds = rounds_] { return launchOf(rounds); },
                       .scratchBytes = rounds_->scratchBytes * static_cast<size_t>(rounds_->bands),
                       .flops = flops * static_cast<double>(rounds_->count * rounds_->bands)},
                      inputs_, outputs_);
    return outputs_;
  }

 private:
  /// To the body's builder, captured values are constants whose memory is found later.
  void scheduleBody(int threads) {
    const Graph& body = rounds_->body;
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
    rounds_->schedule = inner.finish(lowerGraph(inner, body, parameters), {});
    rounds_->scratchBytes = alignUp(assignBuffers(rounds_->schedule).bytes);
    rounds_->places.resize(rounds_->schedule.buffers.size());
  }

  void measureWork() {
    for (const Step& step : rounds_->schedule.steps) {
      rounds_->work += step.kernel.flops;
      for (const Array& array : joined(step.inputs, step.outputs)) {
        rounds_->work += static_cast<double>(elementCount(array.sizes())) * static_cast<double>(byteSize(array.dtype));
      }
    }
  }

  /// The buffer of the enclosing plan that holds an invariant buffer of the body.
  BufferId outerBuffer(BufferId id) {
    if (const auto known = outerBuffers_.find(id); known != outerBuffers_.end()) return known->second;
    const Buffer& buffer = rounds_->schedule.buffers[id];
    ScheduleBuilder& outer = c_.builder();
    const Array array = buffer.kind == Buffer::Kind::constant ? outer.constant(buffer.constant)
                        : buffer.variable                     ? outer.variable(buffer.variable)
                                                              : outer.allocate({DType::u8, Shape{buffer.bytes}});
    return outerBuffers_[id] = array.buffer;
  }

  void emitBefore(Step step) {
    for (Arrays* arrays : {&step.inputs, &step.outputs}) {
      for (Array& array : *arrays) array.buffer = outerBuffer(array.buffer);
    }
    c_.builder().emit(std::move(step.kernel), std::move(step.inputs), std::move(step.outputs));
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

  /// The bytes from one band's rows to the next, which lie along that axis.
  int64_t bandStride(const Array& array, size_t axis) const {
    if (rounds_->bands == 1) return 0;
    const int64_t rows = array.sizes()[axis] / rounds_->bands;
    return rows * array.layout.strides[axis] * static_cast<int64_t>(byteSize(array.dtype));
  }

  Place placeOfItems(size_t pointer, const Array& sequence) const {
    const int64_t stride = sequence.layout.strides[0] * static_cast<int64_t>(byteSize(sequence.dtype));
    if (!c_.attr<bool>("reverse")) return {pointer, 0, stride, bandStride(sequence, 1)};
    return {pointer, (rounds_->count - 1) * stride, -stride, bandStride(sequence, 1)};
  }

  Place placeInScratch(size_t offset) const { return {inputs_.size() + outputs_.size(), static_cast<int64_t>(offset)}; }

  void placeState(size_t index, BufferId written) {
    State& state = rounds_->states[index];
    state.written = written;
    state.first = {.pointer = index, .perBand = bandStride(inputs_[index], 0)};
    state.result = {.pointer = inputs_.size() + index, .perBand = bandStride(outputs_[index], 0)};
    state.spare = placeInScratch(rounds_->scratchBytes);
    rounds_->scratchBytes += alignUp(rounds_->schedule.buffers[written].bytes);
  }

  void placeBuffers() {
    const std::vector<Buffer>& buffers = rounds_->schedule.buffers;
    rounds_->states.resize(parts_.states);
    for (BufferId id = 0; id < buffers.size(); ++id) {
      const size_t position = buffers[id].position;
      if (buffers[id].kind == Buffer::Kind::temporary) {
        rounds_->places[id] = placeInScratch(position);
      } else if (buffers[id].kind == Buffer::Kind::input && position < parts_.states) {
        rounds_->states[position].read = id;
      } else if (buffers[id].kind == Buffer::Kind::input) {
        rounds_->places[id] = placeOfItems(position, inputs_[position]);
      } else if (buffers[id].kind == Buffer::Kind::output && position < parts_.states) {
        placeState(position, id);
      } else if (buffers[id].kind == Buffer::Kind::output) {
        rounds_->places[id] = placeOfItems(inputs_.size() + position, outputs_[position]);
      }
    }
  }

  std::string describe() const {
    std::string text = rounds_->bands > 1 ? std::to_string(rounds_->bands) + " bands, each " : "";
    text += std::to_string(rounds_->count) + " rounds of";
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
};

/// The most bands of equal size for that many threads.
int64_t bandCount(int64_t batch, int threads) {
  int64_t bands = std::clamp<int64_t>(batch / kLeastBandRows, 1, threads);
  while (batch % bands != 0) --bands;
  return bands;
}

}  // namespace

Arrays lowerScan(const LowerContext& c) {
  const int threads = c.builder().threads();
  Graph body = specialize(*c.region(0), stepFacts(c.graph(), c.node()), kernelTarget({}).hasKernel);
  simplify(body);
  const size_t changing = BodyParts(c.node()).firstCapture();
  const Sizes first = changing > 0 ? body.type(body.inputs()[0]).sizes() : Sizes{};
  const int64_t batch = first.empty() ? 1 : first[0];
  int64_t bands = bandCount(batch, threads);
  const std::optional<Graph> band = bands > 1 ? forBandOfRows(body, changing, batch / bands) : std::nullopt;
  if (!band) bands = 1;

  ScanLowering apart(c, band ? *band : body, bands, 1);
  return bands < threads && apart.isWorthSharing() ? ScanLowering(c, body, 1, threads).run() : apart.run();
}

}  // namespace dodiff
