#pragma once

// Finds the branches and loops that the steps of a graph with frames lie in.
//
// A Switch passes its value to one of its results, and whatever reads or awaits another does not run. A Merge passes on
// the input that did run. A loop is a frame, which values Enter. Each of its states is a Merge of an Enter and a
// NextIteration, and a Switch on the loop's predicate sends it to the body or to an Exit.

#include <map>
#include <set>

#include "ops/formats/common/dataflow/dataflow.h"

namespace dodiff::dataflow {

/// That a predicate picks this side, or that the frame which is numbered `subject.step` runs.
struct Condition {
  static constexpr size_t kFrame = SIZE_MAX;

  bool isFrame() const { return side == kFrame; }
  auto operator<=>(const Condition&) const = default;

  Edge subject;
  size_t side = 0;
};

/// The conditions under which a step runs, from the outermost on.
using Nest = std::vector<Condition>;

/// Whether each condition of `outer` is one of `inner`, so that what runs there is at hand here.
bool encloses(const Nest& outer, const Nest& inner);

/// How a value from outside gets into a loop. TensorFlow demands an Enter, and SameDiff does not.
enum class Entry : uint8_t { throughEnter, anyWay };

class Nesting {
 public:
  /// A Merge that ends a branch.
  struct Join {
    Edge predicate;
    /// For each side, the number of its input, and the control inputs that count when it is taken.
    std::vector<size_t> inputs;
    std::vector<StepIds> awaited;
  };

  struct Frame {
    StepIds enters;
    /// Their inputs are an Enter and a NextIteration, in either order.
    StepIds merges;
    /// Each Exit, and the Merge whose last value it gives.
    std::map<size_t, size_t> exits;
    /// What the Switches of the states read, and the source of that.
    Edge goesOn;
    Edge predicate;
    const Nest* outside = nullptr;
  };

  /// Throws, with the name of a step, unless the frames are well nested.
  Nesting(const Steps& steps, Entry entry);

  /// A Switch and an Enter lie outside what they begin. Equal nests have one address.
  const Nest* nestOf(size_t step) const { return nests_[step]; }
  const std::map<size_t, Join>& joins() const { return joins_; }
  const std::vector<Frame>& frames() const { return frames_; }

 private:
  bool is(size_t step, Kind kind) const { return steps_[step].kind == kind; }
  bool isState(size_t step) const;
  StepIds order() const;
  const Nest* interned(Nest nest);
  Nest nestOfFrame(size_t frame) const;
  Nest nestAfter(size_t step) const;
  Nest nestOf(const Edge& edge) const;
  Nest innerOf(const Nest& a, const Nest& b) const;
  Nest nestOfInputs(size_t step) const;
  Nest place(size_t step);
  Nest placeState(size_t step);
  Nest placeJoin(size_t step);
  Nest placeExit(size_t step);
  void checkEnds() const;

  const Steps& steps_;
  Entry entry_;
  Sources sources_;
  std::set<Nest> distinctNests_;
  std::vector<const Nest*> nests_;
  std::map<size_t, Join> joins_;
  std::vector<Frame> frames_;
  /// By each Enter.
  std::map<size_t, size_t> frameOf_;
};

}  // namespace dodiff::dataflow
