#include "ops/formats/common/dataflow/nesting.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "ops/formats/common/steps.h"

namespace dodiff::dataflow {
namespace {

[[noreturn]] void refuseNesting(std::string_view reason) { fail("the frames are not well nested: {}", reason); }

size_t frameCount(const Nest& nest) { return std::ranges::count_if(nest, &Condition::isFrame); }

/// If the innermost condition is on that predicate, this removes it and returns its side.
std::optional<size_t> popSide(Nest& nest, const Edge& predicate) {
  if (nest.empty() || nest.back().isFrame() || nest.back().subject != predicate) return std::nullopt;
  const size_t side = nest.back().side;
  nest.pop_back();
  return side;
}

void checkInputCount(const Step& step) {
  const bool takesOne = step.kind == Kind::enter || step.kind == Kind::exit || step.kind == Kind::nextIteration;
  if ((takesOne && step.inputs.size() != 1) || (step.kind == Kind::switchOn && step.inputs.size() != 2) ||
      (step.kind == Kind::merge && step.inputs.empty())) {
    fail("{}: it cannot have {} inputs", describe(step), step.inputs.size());
  }
}

}  // namespace

bool encloses(const Nest& outer, const Nest& inner) {
  size_t found = 0;
  for (const Condition& condition : inner) {
    if (found < outer.size() && outer[found] == condition) ++found;
  }
  return found == outer.size();
}

Nesting::Nesting(const Steps& steps, Entry entry)
    : steps_(steps), entry_(entry), sources_(steps, {Kind::identity, Kind::forward}), nests_(steps.size()) {
  std::map<std::string_view, size_t> numbers;
  for (size_t step = 0; step < steps.size(); ++step) {
    checkInputCount(steps[step]);
    if (!is(step, Kind::enter)) continue;
    frameOf_[step] = numbers.emplace(steps[step].frame, numbers.size()).first->second;
    frames_.resize(numbers.size());
    frames_[frameOf_[step]].enters.push_back(step);
  }
  for (const size_t step : order()) {
    checkCancelled();
    if (step < steps.size()) {
      nests_[step] = withContext([&] { return describe(steps[step]); }, [&] { return interned(place(step)); });
      continue;
    }
    Frame& frame = frames_[step - steps.size()];
    Nest outside;
    for (const size_t enter : frame.enters) {
      withContext(
          [&] { return describe(steps[enter]); },
          [&] { outside = enter == frame.enters[0] ? nestOfInputs(enter) : innerOf(outside, nestOfInputs(enter)); });
    }
    frame.outside = interned(outside);
  }
  checkEnds();
}

bool Nesting::isState(size_t step) const {
  return is(step, Kind::merge) && std::ranges::any_of(steps_[step].inputs, [&](const Edge& input) {
           return is(input.step, Kind::nextIteration);
         });
}

/// The frames are numbered after the steps. Each comes after all that enters it, and before its Enters.
StepIds Nesting::order() const {
  const auto before = [&](size_t step) {
    StepIds steps = joined(producersOf(steps_[step].inputs), steps_[step].awaited);
    if (is(step, Kind::merge)) std::erase_if(steps, [&](size_t input) { return is(input, Kind::nextIteration); });
    return mapped(steps, [&](size_t producer) { return Dependency{producer, steps_[producer].name}; });
  };
  return dependencyOrder(steps_.size() + frames_.size(), [&](size_t step) {
    if (step < steps_.size() && !is(step, Kind::enter)) return before(step);
    if (step < steps_.size()) return std::vector<Dependency>{{steps_.size() + frameOf_.at(step), steps_[step].name}};
    std::vector<Dependency> entering;
    for (const size_t enter : frames_[step - steps_.size()].enters)
      entering = joined(std::move(entering), before(enter));
    return entering;
  });
}

const Nest* Nesting::interned(Nest nest) {
  // A loop adds its frame, and then its predicate.
  const size_t depth = std::max(frameCount(nest), nest.size() - frameCount(nest));
  checkLimit(&Limits::nesting, depth, "its branches and loops would nest");
  return &*distinctNests_.insert(std::move(nest)).first;
}

Nest Nesting::nestOfFrame(size_t frame) const {
  return joined(*frames_[frame].outside, Nest{{.subject = {frame}, .side = Condition::kFrame}});
}

/// Where a step runs that awaits this one.
Nest Nesting::nestAfter(size_t step) const {
  if (is(step, Kind::nextIteration)) refuseNesting("only a Merge can follow a NextIteration");
  return is(step, Kind::enter) ? nestOfFrame(frameOf_.at(step)) : *nests_[step];
}

Nest Nesting::nestOf(const Edge& edge) const {
  Nest nest = nestAfter(edge.step);
  if (is(edge.step, Kind::switchOn)) nest.push_back({sources_.of(steps_[edge.step].inputs[1]), edge.output});
  return nest;
}

Nest Nesting::innerOf(const Nest& a, const Nest& b) const {
  const bool crossesFrames = entry_ == Entry::throughEnter && frameCount(a) != frameCount(b);
  if (crossesFrames || (!encloses(a, b) && !encloses(b, a))) {
    refuseNesting("its inputs lie in different branches or loops");
  }
  return a.size() < b.size() ? b : a;
}

Nest Nesting::nestOfInputs(size_t step) const {
  std::optional<Nest> nest;
  const auto add = [&](const Nest& other) { nest = nest ? innerOf(*nest, other) : other; };
  for (const Edge& input : steps_[step].inputs) add(nestOf(input));
  for (const size_t awaited : steps_[step].awaited) add(nestAfter(awaited));
  return nest.value_or(Nest());
}

Nest Nesting::place(size_t step) {
  if (is(step, Kind::enter)) return *frames_[frameOf_.at(step)].outside;
  if (is(step, Kind::exit)) return placeExit(step);
  if (isState(step)) return placeState(step);
  return is(step, Kind::merge) && steps_[step].inputs.size() > 1 ? placeJoin(step) : nestOfInputs(step);
}

Nest Nesting::placeState(size_t step) {
  const StepIds inputs = producersOf(steps_[step].inputs);
  const auto enter = std::ranges::find_if(inputs, [&](size_t input) { return is(input, Kind::enter); });
  if (inputs.size() != 2 || enter == inputs.end()) refuseNesting("it must merge its NextIteration with one Enter");
  frames_[frameOf_.at(*enter)].merges.push_back(step);
  return nestAfter(*enter);
}

Nest Nesting::placeJoin(size_t step) {
  const Edges& inputs = steps_[step].inputs;
  const auto depthOf = [&](const Edge& input) { return nestOf(input).size(); };
  const Nest deepest = nestOf(*std::ranges::max_element(inputs, {}, depthOf));
  if (deepest.empty() || deepest.back().isFrame()) refuseNesting("none of its inputs comes from a Switch");
  Join join{.predicate = deepest.back().subject};
  Nest outside = partOf(deepest, 0, deepest.size() - 1);

  std::map<size_t, size_t> inputsBySide;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Nest nest = nestOf(inputs[i]);
    // SameDiff leaves a constant of one side outside the branch.
    const size_t side = popSide(nest, join.predicate).value_or(inputs.size() == 2 ? 1 - deepest.back().side : SIZE_MAX);
    if (side >= inputs.size() || !inputsBySide.emplace(side, i).second) {
      refuseNesting("it must have one input from each side of a branch");
    }
    outside = innerOf(outside, nest);
  }
  for (const auto& [side, input] : inputsBySide) join.inputs.push_back(input);
  join.awaited.resize(inputs.size());
  for (const size_t awaited : steps_[step].awaited) {
    Nest nest = nestAfter(awaited);
    const size_t side = popSide(nest, join.predicate).value_or(SIZE_MAX);
    if (side != SIZE_MAX && side >= inputs.size()) refuseNesting("it waits for a side that it has no input from");
    // What lies outside is awaited whichever side lists it.
    join.awaited[side == SIZE_MAX ? 0 : side].push_back(awaited);
    outside = innerOf(outside, nest);
  }
  joins_[step] = std::move(join);
  return outside;
}

Nest Nesting::placeExit(size_t step) {
  const Edge source = sources_.of(steps_[step].inputs[0]);
  const Edges& switched = steps_[source.step].inputs;
  if (!is(source.step, Kind::switchOn) || source.output != 0 || !isState(sources_.of(switched[0]).step)) {
    refuseNesting("its input must be the first result of a Switch on a state of a loop");
  }
  const size_t state = sources_.of(switched[0]).step;
  Frame& frame = frames_[nests_[state]->back().subject.step];
  if (frame.exits.empty()) {
    frame.goesOn = switched[1];
    frame.predicate = sources_.of(switched[1]);
  }
  if (nestOfInputs(step) != joined(*nests_[state], Nest{{frame.predicate, 0}})) {
    refuseNesting("it leaves its loop under another condition than the loop's own");
  }
  frame.exits[step] = state;
  return *frame.outside;
}

void Nesting::checkEnds() const {
  const auto refuse = [&](size_t step, std::string_view reason) {
    withContext([&] { return describe(steps_[step]); }, [&] { refuseNesting(reason); });
  };
  std::set<Edge> ended;
  for (const auto& [step, join] : joins_) ended.insert(join.predicate);
  for (const Frame& frame : frames_) {
    if (frame.exits.empty()) refuse(frame.enters[0], "its loop has no Exit");
    ended.insert(frame.predicate);
    for (const size_t merge : frame.merges) {
      const Nest body = joined(*nests_[merge], Nest{{frame.predicate, 1}});
      for (const Edge& input : steps_[merge].inputs) {
        if (!encloses(*nests_[input.step], body)) refuse(input.step, "it is not in the body of its Merge's loop");
      }
    }
  }
  for (size_t step = 0; step < steps_.size(); ++step) {
    if (is(step, Kind::switchOn) && !ended.contains(sources_.of(steps_[step].inputs[1]))) {
      refuse(step, "no Merge or Exit ends its branch");
    }
  }
}

}  // namespace dodiff::dataflow
