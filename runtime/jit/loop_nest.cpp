#include "runtime/jit/loop_nest.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include <fmt/format.h>

#include "graph/support/lists.h"
#include "graph/support/machine.h"
#include "graph/tensor/memory.h"
#include "graph/threads/parallel.h"
#include "ops/support/known_ops.h"
#include "runtime/jit/loop_driver.h"
#include "runtime/schedule/copy.h"

namespace dodiff::jit {
namespace {

/// The bytes that all loops together may touch in one strip, so that it stays in the L2 cache.
int64_t stripBytes() { return cacheSizes().level2 * 3 / 8; }

/// The largest chunk may have this many times the units of an even share.
constexpr double kMaxImbalance = 1.2;

/// A loop that has been translated, but not yet strip-mined.
struct TracedLoop {
  IterationSpace space;
  std::shared_ptr<const LoopCode> code;
  /// For each stream, the placeholder or result that holds its elements.
  ValueIds arrays;
};

/// A concat that interleaves results of the loops, as the columns of its own.
struct TracedStack {
  DType dtype;
  ValueIds parts;
  ValueId result;
  /// The elements of each part.
  int64_t rows;
};

/// The loops of a body, with layouts that follow from the inputs'.
struct TracedBody {
  /// Returns false if a reshape would need a copy, or a part of a stack is not row-major.
  bool trace(const Graph& body, std::span<const Layout> inputs, const LoopContext& context) {
    views.resize(body.valueCount());
    for (size_t i = 0; const ValueId input : body.inputs()) views[input] = {input, inputs[i++]};
    for (const Node& node : body.nodes()) {  // NOLINT(readability-use-anyofallof): it does more than test
      if (node.is(kReshape)) {
        const View& source = views.at(node.inputs[0]);
        const std::optional<Layout> layout =
            source.layout.reshaped(context.binding.sizesOf(body.type(node.outputs[0])));
        if (!layout) return false;
        views[node.outputs[0]] = {source.array, *layout};
      } else if (node.is(kConcat)) {
        if (!addStack(body, node, context)) return false;
      } else if (!node.isLeaf()) {
        add(node, context);
      }
    }
    return true;
  }

  void add(const Node& loop, const LoopContext& context) {
    std::vector<Layout> layouts;
    layouts.reserve(loop.inputs.size());
    ValueIds arrays;
    arrays.reserve(loop.inputs.size() + loop.outputs.size());
    for (const ValueId input : loop.inputs) {
      layouts.push_back(views.at(input).layout);
      arrays.push_back(views.at(input).array);
    }
    arrays.insert(arrays.end(), loop.outputs.begin(), loop.outputs.end());
    IterationSpace space(*loop.regions[0], layouts, context.binding);
    for (size_t i = 0; const ValueId output : loop.outputs) views[output] = {output, space.outputLayouts[i++]};
    std::shared_ptr<const LoopCode> code = context.cache.get(*loop.regions[0], space.streams, context.options.backend);
    loops.emplace_back(std::move(space), std::move(code), std::move(arrays));
  }

  bool addStack(const Graph& body, const Node& concat, const LoopContext& context) {
    const ValueId result = concat.outputs[0];
    views[result] = {result, Layout::rowMajor(context.binding.sizesOf(body.type(result)))};
    const ValueIds parts = mapped(concat.inputs, [&](ValueId part) { return views.at(part).array; });
    stacks.emplace_back(body.type(result).dtype, parts, result, elementCount(views.at(concat.inputs[0]).layout.sizes));
    return std::ranges::all_of(concat.inputs, [&](ValueId part) { return views.at(part).layout.isRowMajor(); });
  }

  /// The largest number of units that divides each loop, such that what one loop writes in a unit is read in that unit
  /// alone.
  int64_t commonUnits() const {
    // 0 for an array that no loop has written.
    Sizes written(views.size());
    int64_t units = 0;
    for (const auto& [space, code, arrays] : loops) {
      units = std::gcd(units, elementCount(space.sizes));
      for (size_t i = 0; i < arrays.size(); ++i) {
        const int64_t own = space.unitsOf(space.streams[i]);
        if (written[arrays[i]] != 0) units = std::gcd(units, std::gcd(own, written[arrays[i]]));
        if (i >= arrays.size() - space.outputLayouts.size()) written[arrays[i]] = own;
      }
    }
    for (const TracedStack& stack : stacks) {
      for (const ValueId part : stack.parts) units = std::gcd(units, written[part]);
    }
    return units;
  }

  int64_t unitsPerStrip(int64_t units) const {
    Sizes bytes(views.size());
    for (const auto& [space, code, arrays] : loops) {
      for (size_t i = 0; const Stream& stream : space.streams) {
        if (space.unitsOf(stream) % units == 0)
          bytes[arrays[i]] = space.countOf(stream) / units * stream.elementBytes();
        ++i;
      }
    }
    for (const TracedStack& stack : stacks) bytes[stack.result] = bytes[stack.parts[0]] * std::ssize(stack.parts);
    const int64_t total = std::reduce(bytes.begin(), bytes.end());
    // A multiple of the vector length suits the loops that have one element for each unit.
    const int64_t count = std::clamp<int64_t>(stripBytes() / total, 1, units);
    return count < kMaxLanes || count == units ? count : count / kMaxLanes * kMaxLanes;
  }

  int64_t work() const {
    int64_t total = 0;
    for (const TracedLoop& loop : loops) total += workOf(loop.space, loop.code->program);
    return total;
  }

  struct View {
    ValueId array = 0;
    Layout layout;
  };

  /// For each value.
  std::vector<View> views;
  std::vector<TracedLoop> loops;
  std::vector<TracedStack> stacks;
};

}  // namespace

class LoopNest::Impl {
 public:
  Impl(TracedBody traced, const ValueIds& inputs, const ValueIds& outputs, StripMining strips, int chunks)
      : strips_(strips), chunks_(chunks), inputCount_(inputs.size()) {
    absl::flat_hash_map<ValueId, Location> locations;
    for (const ValueId input : inputs) locations.emplace(input, Location{.operand = locations.size()});
    for (const ValueId output : outputs) {
      locations.emplace(output, Location{.operand = locations.size()});
      outputLayouts_.push_back(traced.views.at(output).layout);
    }
    members_.reserve(traced.loops.size());
    for (TracedLoop& loop : traced.loops) {
      Member& member = members_.emplace_back(LoopDriver(std::move(loop.space), loop.code, 1, strips));
      member.scratch = reserve(member.driver.scratchBytes());
      member.operands = reserve(loop.arrays.size() * sizeof(std::byte*));
    }
    assignBuffers(traced, locations);
    for (const auto& [dtype, parts, result, rows] : traced.stacks) {
      stacks_.push_back({.dtype = dtype,
                         .parts = mapped(parts, [&](ValueId part) { return locations.at(part); }),
                         .result = locations.at(result),
                         .rowsPerUnit = rows / strips.units,
                         .addresses = reserve(parts.size() * sizeof(std::byte*))});
    }
  }

  const std::vector<Layout>& outputLayouts() const { return outputLayouts_; }
  size_t scratchBytes() const { return chunkBytes_ * chunks_; }

  std::string implementation() const {
    return fmt::format("{}, {} loops in strips", describe(members_.front().driver.backend(), chunks_),
                       members_.size() + stacks_.size());
  }

  bool mayOverwrite(size_t output, size_t input) const {
    const std::vector<Use> uses = usesOf(inputCount_ + output);
    // No loop writes the result of a stack.
    if (uses.empty()) return false;
    const auto [writer, written] = uses.front();
    const int64_t unitBytes = writer->driver.unitBytes(written);
    return unitBytes != 0 &&
           std::ranges::all_of(usesOf(input), [&, writer = writer, written = written](const Use& use) {
             const auto [reader, read] = use;
             const bool isDone = reader < writer || (reader == writer && writer->driver.mayOverwrite(written, read));
             return isDone && reader->driver.unitBytes(read) == unitBytes;
           });
  }

  void run(Operands operands, std::byte* scratch) const {
    parallelFor(chunks_, [&](int chunk) { runChunk(chunk, operands, scratch + (chunk * chunkBytes_)); });
    for (const Member& member : members_) {
      member.driver.mergeChunks(bind(member, 0, operands, scratch), scratch + member.scratch, chunks_, chunkBytes_);
    }
  }

 private:
  /// Where an array lies: in one of the nest's operands, or else in a buffer for one strip at `offset` in scratch
  /// memory.
  struct Location {
    /// `skipped` is the bytes of the array that come before the strip.
    std::byte* ofStrip(int64_t skipped, Operands operands, std::byte* scratch) const {
      return operand ? operands[*operand] + skipped : scratch + offset;
    }

    std::optional<size_t> operand;
    size_t offset = 0;
  };

  /// One loop of the nest.
  struct Member {
    LoopDriver driver;
    /// For each stream.
    std::vector<Location> locations;
    // Offsets in scratch memory.
    size_t scratch = 0;
    size_t operands = 0;
  };

  /// It runs on each strip after all the loops.
  struct Stack {
    void runStrip(int64_t firstUnit, int64_t units, Operands operands, std::byte* scratch) const {
      const int64_t skipped = firstUnit * rowsPerUnit * static_cast<int64_t>(byteSize(dtype));
      const std::span sources(reinterpret_cast<const std::byte**>(scratch + addresses), parts.size());
      for (size_t i = 0; i < parts.size(); ++i) sources[i] = parts[i].ofStrip(skipped, operands, scratch);
      interleave(dtype, sources, units * rowsPerUnit, result.ofStrip(skipped * std::ssize(parts), operands, scratch));
    }

    DType dtype;
    std::vector<Location> parts;
    Location result;
    int64_t rowsPerUnit;
    /// An offset in scratch memory.
    size_t addresses;
  };

  /// A member and one of its streams.
  using Use = std::pair<const Member*, size_t>;

  size_t reserve(size_t bytes) { return std::exchange(chunkBytes_, alignUp(chunkBytes_ + bytes)); }

  /// Gives each intermediate array a buffer. It prefers that of a dead array of the same size, which is still in the
  /// cache.
  void assignBuffers(const TracedBody& traced, absl::flat_hash_map<ValueId, Location>& locations) {
    const std::vector<TracedLoop>& loops = traced.loops;
    absl::flat_hash_map<ValueId, size_t> lastUse;
    for (size_t i = 0; i < loops.size(); ++i) {
      for (const ValueId array : loops[i].arrays) lastUse[array] = i;
    }
    for (const TracedStack& stack : traced.stacks) {
      for (const ValueId part : stack.parts) lastUse[part] = loops.size();
    }
    std::multimap<int64_t, ValueId> occupants;
    for (size_t i = 0; i < loops.size(); ++i) {
      members_[i].locations.reserve(loops[i].arrays.size());
      for (size_t stream = 0; const ValueId array : loops[i].arrays) {
        const int64_t bytes = members_[i].driver.unitBytes(stream++) * strips_.unitsPerStrip;
        if (!locations.contains(array)) {
          const auto [first, last] = occupants.equal_range(bytes);
          const auto dead =
              std::find_if(first, last, [&](const auto& occupant) { return lastUse.at(occupant.second) < i; });
          const Location location = dead == last ? Location{.offset = reserve(bytes)} : locations.at(dead->second);
          locations[array] = location;
          if (dead != last) occupants.erase(dead);
          occupants.emplace(bytes, array);
        }
        members_[i].locations.push_back(locations.at(array));
      }
    }
  }

  std::vector<Use> usesOf(size_t operand) const {
    std::vector<Use> uses;
    for (const Member& member : members_) {
      for (size_t stream = 0; stream < member.locations.size(); ++stream) {
        if (member.locations[stream].operand == operand) uses.emplace_back(&member, stream);
      }
    }
    return uses;
  }

  /// The member's operands for the strip that begins at `unit`.
  static Operands bind(const Member& member, int64_t unit, Operands operands, std::byte* scratch) {
    auto* addresses = reinterpret_cast<std::byte**>(scratch + member.operands);
    for (size_t i = 0; const Location& location : member.locations) {
      addresses[i] = location.ofStrip(unit * member.driver.unitBytes(i), operands, scratch);
      ++i;
    }
    return {addresses, member.locations.size()};
  }

  void runChunk(int chunk, Operands operands, std::byte* scratch) const {
    for (const Member& member : members_) member.driver.beginChunk(scratch + member.scratch);
    const int64_t end = strips_.units * (chunk + 1) / chunks_;
    for (int64_t unit = strips_.units * chunk / chunks_; unit < end; unit += strips_.unitsPerStrip) {
      const int64_t units = std::min(strips_.unitsPerStrip, end - unit);
      for (const Member& member : members_) {
        member.driver.runStrip(unit, units, bind(member, unit, operands, scratch), scratch + member.scratch);
      }
      for (const Stack& stack : stacks_) stack.runStrip(unit, units, operands, scratch);
    }
    for (const Member& member : members_)
      member.driver.endChunk(bind(member, 0, operands, scratch), scratch + member.scratch);
  }

  StripMining strips_;
  int chunks_;
  size_t inputCount_;
  std::vector<Member> members_;
  std::vector<Stack> stacks_;
  std::vector<Layout> outputLayouts_;
  size_t chunkBytes_ = 0;
};

std::optional<LoopNest> LoopNest::of(const Graph& body, std::span<const Layout> inputs, const ValueIds& outputs,
                                     const LoopContext& context) {
  TracedBody traced;
  if (!traced.trace(body, inputs, context)) return std::nullopt;
  const int64_t units = traced.commonUnits();
  const int chunks = threadsFor(traced.work(), kLoopWorkPerThread, context.options.threads);
  if (units == 1 || divideUp(units, chunks) * chunks > kMaxImbalance * units) return std::nullopt;
  const StripMining strips{units, traced.unitsPerStrip(units)};
  return LoopNest(std::make_shared<const Impl>(std::move(traced), body.inputs(), outputs, strips, chunks));
}

const std::vector<Layout>& LoopNest::outputLayouts() const { return impl_->outputLayouts(); }
bool LoopNest::mayOverwrite(size_t output, size_t input) const { return impl_->mayOverwrite(output, input); }
size_t LoopNest::scratchBytes() const { return impl_->scratchBytes(); }
std::string LoopNest::implementation() const { return impl_->implementation(); }
void LoopNest::run(Operands operands, std::byte* scratch) const { impl_->run(operands, scratch); }

}  // namespace dodiff::jit
