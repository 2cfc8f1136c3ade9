#include "ops/formats/common/dataflow/frames.h"

#include <algorithm>
#include <utility>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "ops/formats/common/steps.h"

namespace dodiff::dataflow {
namespace {

/// The Merges that become one branch, or the Exits of one loop.
struct Cluster {
  StepIds ends;
  /// Null for a branch.
  const Nesting::Frame* frame = nullptr;
  bool isBegun = false;
};

/// What a side of a branch, or the condition or body of a loop, has to compute.
struct Goals {
  Edges results;
  StepIds awaited;
};

/// Where a branch or loop ends, looking upstream: at steps that run without it, and at the states of the loop.
struct Border {
  const Nest* outside;
  /// The number of the parameter for each.
  std::map<size_t, size_t> states;
};

class Functionalizer {
 public:
  Functionalizer(Steps& steps, Entry entry) : steps_(steps), nesting_(steps, entry) {
    for (size_t step = 0; step < steps.size(); ++step) {
      nests_.push_back(nesting_.nestOf(step));
      isSwitch_.push_back(steps[step].kind == Kind::switchOn);
    }
  }

  void run() {
    clusterJoins();
    for (const Nesting::Frame& frame : nesting_.frames()) {
      Cluster loop{.frame = &frame};
      for (const auto& [exit, state] : frame.exits) loop.ends.push_back(exit);
      add(std::move(loop));
    }
    removeRouting();
    for (const auto& [end, cluster] : clusterOf_) {
      if (nests_[end]->empty()) replace(end);
    }
    for (size_t step = 0; step < steps_.size(); ++step) {
      Step& inner = steps_[step];
      if (!nests_[step]->empty())
        inner = {.kind = Kind::enclosed, .node = inner.node, .op = inner.op, .name = inner.name};
    }
  }

 private:
  void add(Cluster cluster) {
    for (const size_t end : cluster.ends) clusterOf_[end] = clusters_.size();
    clusters_.push_back(std::move(cluster));
  }

  bool isInside(size_t step, const Border& border) {
    checkCancelled();
    checkLimit(&Limits::expandedNodes, ++visits_, "its frames would expand to");
    return !border.states.contains(step) && !encloses(*nests_[step], *border.outside);
  }

  /// Merges on one predicate may follow each other, so they become one branch only if they share work.
  void clusterJoins() {
    std::map<std::pair<Edge, const Nest*>, StepIds> candidates;
    for (const auto& [merge, join] : nesting_.joins()) candidates[{join.predicate, nests_[merge]}].push_back(merge);
    for (const auto& [key, merges] : candidates) {
      std::map<size_t, StepIds> neighbours = sharedWork(merges, {key.second});
      for (const size_t first : merges) {
        Cluster cluster;
        for (StepIds pending = {first}; !pending.empty();) {
          const auto found = neighbours.extract(pending.back());
          pending.pop_back();
          if (found.empty()) continue;
          cluster.ends.push_back(found.key());
          pending = joined(std::move(pending), found.mapped());
        }
        if (!cluster.ends.empty()) add(std::move(cluster));
      }
    }
  }

  /// For each Merge, others with which it shares a step. Those that share work are connected.
  std::map<size_t, StepIds> sharedWork(const StepIds& merges, const Border& border) {
    std::map<size_t, StepIds> neighbours;
    std::map<size_t, size_t> firstReaders;
    for (const size_t merge : merges) {
      neighbours.try_emplace(merge);
      for (StepIds pending = producersOf(steps_[merge].inputs); !pending.empty();) {
        const size_t step = pending.back();
        pending.pop_back();
        if (steps_[step].inputs.empty() || !isInside(step, border)) continue;
        if (const auto [reader, isNew] = firstReaders.emplace(step, merge); isNew) {
          pending = joined(std::move(pending), producersOf(steps_[step].inputs));
        } else if (reader->second != merge) {
          neighbours[merge].push_back(reader->second);
          neighbours[reader->second].push_back(merge);
        }
      }
    }
    return neighbours;
  }

  /// Both results of a Switch are its input, once the branches are known.
  Edge unswitched(const Edge& edge) const { return isSwitch_[edge.step] ? Edge{edge.step} : edge; }

  void removeRouting() {
    for (Step& step : steps_) {
      for (Edge& input : step.inputs) input = unswitched(input);
      if (step.kind == Kind::switchOn) {
        step.awaited.push_back(step.inputs[1].step);
        step.inputs.pop_back();
      }
      if (step.kind == Kind::switchOn || step.kind == Kind::enter) step.kind = Kind::forward;
      if (step.kind == Kind::merge && step.inputs.size() == 1) step.kind = Kind::result;
    }
  }

  /// If the step ends a branch or loop that is still a frame, this replaces that.
  void replace(size_t end) {
    if (steps_[end].kind != Kind::merge && steps_[end].kind != Kind::exit) return;
    const auto found = clusterOf_.find(end);
    if (found == clusterOf_.end() || std::exchange(clusters_[found->second].isBegun, true)) {
      fail("{}: the frames are not well nested: it is read from inside another branch or loop", describe(steps_[end]));
    }
    const Cluster& cluster = clusters_[found->second];
    withContext([&] { return describe(steps_[end]); },
                [&] {
                  const Expansion::Level level(expansion_, 0);
                  if (cluster.frame == nullptr) return addBranch(cluster.ends);
                  addLoop(*cluster.frame);
                });
  }

  void addBranch(const StepIds& merges) {
    const Nesting::Join& first = nesting_.joins().at(merges[0]);
    std::vector<Goals> sides(first.inputs.size());
    for (const size_t merge : merges) {
      const Nesting::Join& join = nesting_.joins().at(merge);
      if (join.inputs.size() != sides.size())
        fail("its branch has another number of sides at {}", describe(steps_[merge]));
      for (size_t side = 0; side < sides.size(); ++side) {
        sides[side].results.push_back(steps_[merge].inputs[join.inputs[side]]);
        sides[side].awaited = joined(std::move(sides[side].awaited), join.awaited[side]);
      }
    }
    const size_t branch = addComposite(Kind::branch, merges[0], {nests_[merges[0]]}, sides);
    steps_[branch].inputs.insert(steps_[branch].inputs.begin(), unswitched(first.predicate));
    for (size_t i = 0; i < merges.size(); ++i) makeResult(merges[i], {branch, i});
  }

  void addLoop(const Nesting::Frame& frame) {
    Border border{frame.outside};
    Edges initial;
    Goals body;
    for (const size_t merge : frame.merges) {
      border.states[merge] = initial.size();
      for (const Edge& input : steps_[merge].inputs) {
        if (steps_[input.step].kind != Kind::nextIteration) {
          initial.push_back(input);
          continue;
        }
        body.results.push_back(steps_[input.step].inputs[0]);
        body.awaited = joined(std::move(body.awaited), steps_[input.step].awaited);
      }
    }
    const Goals condition{.results = {unswitched(frame.goesOn)}};
    const size_t loop = addComposite(Kind::loop, frame.exits.begin()->first, border, {condition, body});
    steps_[loop].inputs = joined(initial, steps_[loop].inputs);
    for (const auto& [exit, state] : frame.exits) makeResult(exit, {loop, border.states.at(state)});
  }

  void makeResult(size_t end, const Edge& value) {
    steps_[end].kind = Kind::result;
    steps_[end].inputs = {value};
    steps_[end].awaited.clear();
  }

  /// The steps within the border that come before these, by way of `stepsBefore`, and the first ones beyond it.
  std::pair<std::set<size_t>, std::set<size_t>> walk(StepIds pending, const Border& border,
                                                     StepIds (*stepsBefore)(const Step&)) {
    std::set<size_t> inner;
    std::set<size_t> outer;
    while (!pending.empty()) {
      const size_t step = pending.back();
      pending.pop_back();
      if (inner.contains(step) || border.states.contains(step)) continue;
      if (!isInside(step, border)) {
        outer.insert(step);
        continue;
      }
      inner.insert(step);
      replace(step);
      pending = joined(std::move(pending), stepsBefore(steps_[step]));
    }
    return {std::move(inner), std::move(outer)};
  }

  /// The steps of a part: what its results need, and the checks that come before them. Adds to `awaited` the steps
  /// outside that it only waits for.
  std::set<size_t> stepsFor(const Goals& goals, const Border& border, StepIds& awaited) {
    const auto read = [](const Step& step) { return producersOf(step.inputs); };
    const auto readOrAwaited = [](const Step& step) { return joined(producersOf(step.inputs), step.awaited); };
    StepIds roots = producersOf(goals.results);
    const auto [upstream, outside] = walk(joined(roots, goals.awaited), border, readOrAwaited);
    std::ranges::copy_if(upstream, std::back_inserter(roots), [&](size_t step) { return steps_[step].isCheck; });
    auto [needed, captured] = walk(roots, border, read);
    std::ranges::set_difference(outside, captured, std::back_inserter(awaited));
    return std::move(needed);
  }

  /// Appends a step with these parts, named as `end` is. Its inputs are the values that they read from outside.
  size_t addComposite(Kind kind, size_t end, const Border& border, const std::vector<Goals>& parts) {
    Step composite{.kind = kind, .node = steps_[end].node, .op = steps_[end].op, .name = steps_[end].name};
    const auto contents = mapped(parts, [&](const Goals& goals) { return stepsFor(goals, border, composite.awaited); });
    std::map<Edge, size_t> captures;
    for (size_t i = 0; i < parts.size(); ++i) {
      Edges read = parts[i].results;
      for (const size_t step : contents[i]) read = joined(std::move(read), steps_[step].inputs);
      for (const Edge& edge : read) {
        if (contents[i].contains(edge.step) || border.states.contains(edge.step)) continue;
        if (captures.emplace(edge, border.states.size() + captures.size()).second) composite.inputs.push_back(edge);
      }
    }
    for (size_t i = 0; i < parts.size(); ++i) {
      // The body of a loop hands on what it does not change, as that of a While does.
      const bool isBody = kind == Kind::loop && i == 1;
      const Edges results = isBody ? joined(parts[i].results, composite.inputs) : parts[i].results;
      composite.parts.push_back(partWith(contents[i], results, border, captures));
      composite.isCheck = composite.isCheck || !composite.parts.back()->checks().empty();
    }
    steps_.push_back(std::move(composite));
    nests_.push_back(border.outside);
    return steps_.size() - 1;
  }

  std::shared_ptr<const Dataflow> partWith(const std::set<size_t>& contents, const Edges& results, const Border& border,
                                           const std::map<Edge, size_t>& captures) {
    const size_t parameterCount = border.states.size() + captures.size();
    checkLimit(&Limits::expandedNodes, visits_ += parameterCount, "its frames would expand to");
    Steps steps(parameterCount, {.kind = Kind::parameter});
    for (const auto& [merge, number] : border.states) {
      steps[number] = {.kind = Kind::parameter, .op = steps_[merge].op, .name = steps_[merge].name};
    }
    std::map<size_t, size_t> numbers = border.states;
    for (const size_t step : contents) {
      numbers[step] = steps.size();
      steps.push_back(steps_[step]);
    }
    const auto renumbered = [&](const Edge& edge) {
      const auto number = numbers.find(edge.step);
      return number == numbers.end() ? Edge{captures.at(edge)} : Edge{number->second, edge.output};
    };
    for (Step& step : steps) {
      step.inputs = mapped(step.inputs, renumbered);
      step.awaited.clear();
    }
    return std::make_shared<Dataflow>(std::move(steps), parameterCount, mapped(results, renumbered));
  }

  Steps& steps_;
  const Nesting nesting_;
  std::vector<const Nest*> nests_;
  std::vector<bool> isSwitch_;
  std::vector<Cluster> clusters_;
  /// By each Merge or Exit that ends one.
  std::map<size_t, size_t> clusterOf_;
  Expansion expansion_;
  uint64_t visits_ = 0;
};

}  // namespace

void functionalize(Steps& steps, Entry entry) {
  const auto isPrimitive = [](const Step& step) {
    return step.kind >= Kind::switchOn && step.kind <= Kind::nextIteration;
  };
  if (std::ranges::any_of(steps, isPrimitive)) Functionalizer(steps, entry).run();
}

}  // namespace dodiff::dataflow
