#include "runtime/jit/nest.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include <fmt/format.h>

#include "graph/tensor/memory.h"
#include "graph/threads/parallel.h"
#include "ops/support/known_ops.h"
#include "runtime/jit/sweep.h"
#include "runtime/jit/translate.h"

namespace dodiff::jit {
namespace {

/// What all loops together touch in one band.
constexpr int64_t kBandBytes = 192 << 10;
/// How much longer than an even share the largest part may be.
constexpr double kMaxImbalance = 1.2;

/// A loop before the bands are known.
struct Draft {
  Space space;
  Program program;
  /// For each stream, the placeholder or result that holds its elements.
  ValueIds arrays;
};

/// The loops of a body, with layouts that follow from the inputs'.
struct Drafts {
  /// Returns false if a reshape would need a copy.
  bool trace(const Graph& body, std::span<const Layout> inputs) {
    for (size_t i = 0; const ValueId input : body.inputs()) views[input] = {input, inputs[i++]};
    for (const Node& node : body.nodes()) {  // NOLINT(readability-use-anyofallof): it does more than test
      if (node.is(kReshape)) {
        const View& source = views.at(node.inputs[0]);
        const std::optional<Layout> layout = source.layout.reshaped(body.type(node.outputs[0]).sizes());
        if (!layout) return false;
        views[node.outputs[0]] = {source.array, *layout};
      } else if (!node.isLeaf()) {
        add(node);
      }
    }
    return true;
  }

  void add(const Node& loop) {
    std::vector<Layout> layouts;
    ValueIds arrays;
    for (const ValueId input : loop.inputs) {
      layouts.push_back(views.at(input).layout);
      arrays.push_back(views.at(input).array);
    }
    arrays.insert(arrays.end(), loop.outputs.begin(), loop.outputs.end());
    const Space space(*loop.regions[0], layouts);
    for (size_t i = 0; const ValueId output : loop.outputs) views[output] = {output, space.outputLayouts[i++]};
    loops.push_back({space, translate(*loop.regions[0], space), arrays});
  }

  /// The most units that cut each loop and all that the loops pass to each other.
  int64_t commonUnits() const {
    std::map<ValueId, int64_t> written;
    int64_t units = 0;
    for (const auto& [space, program, arrays] : loops) {
      units = std::gcd(units, elementCount(space.sizes));
      for (size_t i = 0; i < arrays.size(); ++i) {
        const int64_t own = space.unitsOf(space.streams[i]);
        if (written.contains(arrays[i])) units = std::gcd(units, std::gcd(own, written.at(arrays[i])));
        if (i >= arrays.size() - space.outputLayouts.size()) written[arrays[i]] = own;
      }
    }
    return units;
  }

  int64_t unitsPerBand(int64_t units) const {
    std::map<ValueId, int64_t> bytes;
    for (const auto& [space, program, arrays] : loops) {
      for (size_t i = 0; const Stream& stream : space.streams) {
        if (space.unitsOf(stream) % units == 0)
          bytes[arrays[i]] = space.countOf(stream) / units * stream.elementBytes();
        ++i;
      }
    }
    int64_t total = 0;
    for (const auto& [array, share] : bytes) total += share;
    // Loops with one element for each unit then have whole vectors.
    const int64_t count = std::clamp<int64_t>(kBandBytes / total, 1, units);
    return count < kMaxLanes || count == units ? count : count / kMaxLanes * kMaxLanes;
  }

  int64_t work() const {
    int64_t total = 0;
    for (const Draft& loop : loops) total += workOf(loop.space, loop.program);
    return total;
  }

  struct View {
    ValueId array;
    Layout layout;
  };

  std::map<ValueId, View> views;
  std::vector<Draft> loops;
};

}  // namespace

class Nest::Impl {
 public:
  Impl(const Drafts& drafts, const ValueIds& inputs, const ValueIds& outputs, Banding banding, int parts,
       Backend backend)
      : banding_(banding), parts_(parts), inputCount_(inputs.size()) {
    std::map<ValueId, Place> places;
    for (const ValueId input : inputs) places.emplace(input, Place{.operand = places.size()});
    for (const ValueId output : outputs) {
      places.emplace(output, Place{.operand = places.size()});
      outputLayouts_.push_back(drafts.views.at(output).layout);
    }
    for (const Draft& loop : drafts.loops) {
      Stage& stage = stages_.emplace_back(Sweep(loop.space, loop.program, {.backend = backend}, banding));
      stage.scratch = reserve(stage.sweep.scratchBytes());
      stage.operands = reserve(loop.arrays.size() * sizeof(std::byte*));
    }
    placeArrays(drafts.loops, places);
  }

  const std::vector<Layout>& outputLayouts() const { return outputLayouts_; }
  size_t scratchBytes() const { return partBytes_ * parts_; }

  std::string implementation() const {
    const auto backendOf = [](const Stage& stage) { return stage.sweep.backend(); };
    return fmt::format("{}, {} loops in bands", describe(backendOf(std::ranges::max(stages_, {}, backendOf)), parts_),
                       stages_.size());
  }

  bool mayOverwrite(size_t output, size_t input) const {
    const auto [writer, written] = usesOf(inputCount_ + output).front();
    const int64_t unitBytes = writer->sweep.unitBytes(written);
    return unitBytes != 0 &&
           std::ranges::all_of(usesOf(input), [&, writer = writer, written = written](const Use& use) {
             const auto [reader, read] = use;
             const bool isDone = reader < writer || (reader == writer && writer->sweep.mayOverwrite(written, read));
             return isDone && reader->sweep.unitBytes(read) == unitBytes;
           });
  }

  void run(Operands operands, std::byte* scratch) const {
    parallelFor(parts_, [&](int part) { runPart(part, operands, scratch + (part * partBytes_)); });
    for (const Stage& stage : stages_) {
      stage.sweep.mergeParts(bind(stage, 0, operands, scratch), scratch + stage.scratch, parts_, partBytes_);
    }
  }

 private:
  /// One of the nest's operands, or else room for one band in scratch memory.
  struct Place {
    std::optional<size_t> operand;
    size_t offset = 0;
  };

  struct Stage {
    Sweep sweep;
    /// For each stream.
    std::vector<Place> places;
    // Offsets in scratch memory.
    size_t scratch = 0;
    size_t operands = 0;
  };

  /// A stage and one of its streams.
  using Use = std::pair<const Stage*, size_t>;

  size_t reserve(size_t bytes) { return std::exchange(partBytes_, alignUp(partBytes_ + bytes)); }

  /// An array in scratch memory takes the room of one that no loop needs any more, which is still in the cache.
  void placeArrays(const std::vector<Draft>& loops, std::map<ValueId, Place>& places) {
    std::map<ValueId, size_t> lastUse;
    for (size_t i = 0; i < loops.size(); ++i) {
      for (const ValueId array : loops[i].arrays) lastUse[array] = i;
    }
    std::multimap<int64_t, ValueId> tenants;
    for (size_t i = 0; i < loops.size(); ++i) {
      for (size_t stream = 0; const ValueId array : loops[i].arrays) {
        const int64_t bytes = stages_[i].sweep.unitBytes(stream++) * banding_.unitsPerBand;
        if (!places.contains(array)) {
          const auto [first, last] = tenants.equal_range(bytes);
          const auto dead =
              std::find_if(first, last, [&](const auto& tenant) { return lastUse.at(tenant.second) < i; });
          places[array] = dead == last ? Place{.offset = reserve(bytes)} : places.at(dead->second);
          if (dead != last) tenants.erase(dead);
          tenants.emplace(bytes, array);
        }
        stages_[i].places.push_back(places.at(array));
      }
    }
  }

  std::vector<Use> usesOf(size_t operand) const {
    std::vector<Use> uses;
    for (const Stage& stage : stages_) {
      for (size_t stream = 0; stream < stage.places.size(); ++stream) {
        if (stage.places[stream].operand == operand) uses.emplace_back(&stage, stream);
      }
    }
    return uses;
  }

  /// The stage's operands for the band that begins at `unit`.
  static Operands bind(const Stage& stage, int64_t unit, Operands operands, std::byte* scratch) {
    auto* addresses = reinterpret_cast<std::byte**>(scratch + stage.operands);
    for (size_t i = 0; const auto& [operand, offset] : stage.places) {
      addresses[i] = operand ? operands[*operand] + (unit * stage.sweep.unitBytes(i)) : scratch + offset;
      ++i;
    }
    return {addresses, stage.places.size()};
  }

  void runPart(int part, Operands operands, std::byte* scratch) const {
    for (const Stage& stage : stages_) stage.sweep.beginPart(scratch + stage.scratch);
    const int64_t end = banding_.units * (part + 1) / parts_;
    for (int64_t unit = banding_.units * part / parts_; unit < end; unit += banding_.unitsPerBand) {
      const int64_t units = std::min(banding_.unitsPerBand, end - unit);
      for (const Stage& stage : stages_) {
        stage.sweep.runBand(unit, units, bind(stage, unit, operands, scratch), scratch + stage.scratch);
      }
    }
    for (const Stage& stage : stages_) stage.sweep.endPart(bind(stage, 0, operands, scratch), scratch + stage.scratch);
  }

  Banding banding_;
  int parts_;
  size_t inputCount_;
  std::vector<Stage> stages_;
  std::vector<Layout> outputLayouts_;
  size_t partBytes_ = 0;
};

std::optional<Nest> Nest::of(const Graph& body, std::span<const Layout> inputs, const ValueIds& outputs,
                             const LoopOptions& options) {
  Drafts drafts;
  if (!drafts.trace(body, inputs)) return std::nullopt;
  const int64_t units = drafts.commonUnits();
  const int parts = threadsFor(drafts.work(), options.threads);
  if (units == 1 || divideUp(units, parts) * parts > kMaxImbalance * units) return std::nullopt;
  const Banding banding{units, drafts.unitsPerBand(units)};
  return Nest(std::make_shared<const Impl>(drafts, body.inputs(), outputs, banding, parts, options.backend));
}

const std::vector<Layout>& Nest::outputLayouts() const { return impl_->outputLayouts(); }
bool Nest::mayOverwrite(size_t output, size_t input) const { return impl_->mayOverwrite(output, input); }
size_t Nest::scratchBytes() const { return impl_->scratchBytes(); }
std::string Nest::implementation() const { return impl_->implementation(); }
void Nest::run(Operands operands, std::byte* scratch) const { impl_->run(operands, scratch); }

}  // namespace dodiff::jit
