#include "ops/formats/common/dataflow/loops.h"

#include <algorithm>
#include <set>

#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/slicing.h>

#include "graph/settable.h"
#include "graph/transaction.h"
#include "ops/control_flow/loop.h"
#include "ops/formats/common/dataflow/lists.h"
#include "ops/support/family.h"
#include "ops/support/require.h"

namespace dodiff::dataflow {
namespace {

using Places = std::vector<size_t>;

/// All that a loop uses is passed from step to step, also its weights. This tells those values apart.
class Loop {
 public:
  Loop(const Routine& condition, const Routine& body, Variables initial, TruthOf truthOf)
      : conditionRoutine_(condition),
        bodyRoutine_(body),
        condition_(condition.steps),
        body_(body.steps),
        initial_(std::move(initial)),
        truthOf_(truthOf) {
    if (initial_.size() != count() || body_.results().size() != count() || condition_.parameterCount() != count() ||
        condition_.results().size() != 1) {
      fail("its body and condition do not fit its {} inputs", initial_.size());
    }
    if (hasChecks()) initial_.push_back(addStored(body.graph, Tensor::scalar(true), VariableType::constant));
    findCounters();
  }

  Variables build() {
    const std::optional<Edges> comparisons = countedComparisons();
    if (const SDVariable steps = comparisons ? stepCount(*comparisons) : SDVariable()) {
      if (std::optional<Variables> results = asScan(steps)) return *results;
    }
    const Places states = statesBeside({});
    if (states.empty()) fail("none of its values ever changes");
    giveListsTheirShapes(states);
    const auto holds = [&](const Variables& values) {
      Scope scope = scopeOf(conditionRoutine_, with(states, values));
      const SDVariable truth = truthOf_(scope.compute(condition_.results())[0]);
      return guarded(truth, scope.check());
    };
    const auto step = [&](const Variables& values) {
      Scope scope = scopeOf(bodyRoutine_, with(states, values));
      return nextStates(scope, states, values);
    };
    return with(states, whileLoop(pick(initial_, states), holds, step));
  }

 private:
  template <class Item>
  static std::vector<Item> pick(const std::vector<Item>& items, const Places& places) {
    return mapped(places, [&](size_t place) { return items[place]; });
  }

  /// The initial values, with others at those places.
  Variables with(const Places& places, const Variables& values) const {
    Variables all = initial_;
    for (size_t i = 0; i < places.size(); ++i) all[places[i]] = values[i];
    return all;
  }

  /// The number of the file's values. In a loop with checks, their token follows them, as one more state.
  size_t count() const { return body_.parameterCount(); }
  bool hasChecks() const { return !condition_.checks().empty() || !body_.checks().empty(); }

  Scope scopeOf(const Routine& function, const Variables& values) const {
    return {function, partOf(values, 0, count())};
  }

  /// The body's results for those places. The token has none.
  Edges updatesOf(Places places) const {
    std::erase(places, count());
    return pick(body_.results(), places);
  }

  Variables nextStates(Scope& scope, const Places& states, const Variables& values) const {
    Variables next = scope.compute(updatesOf(states));
    if (hasChecks()) next.push_back(values.back() & scope.check());
    return next;
  }

  /// The step that gives the value at that place for the next round.
  size_t update(size_t place) const { return body_.sourceOf(body_.results()[place]).step; }
  bool isInvariant(size_t place) const { return place < count() && update(place) == place; }

  static bool is(const Dataflow& steps, size_t step, Kind kind, size_t leastInputs) {
    return steps[step].kind == kind && steps[step].inputs.size() >= leastInputs;
  }

  /// Whether a step of the condition or the body gives the same in each round.
  bool stays(const Dataflow& steps, size_t step) const {
    return isInvariant(step) || (steps[step].kind == Kind::constant && steps[step].inputs.empty());
  }

  bool isCounter(size_t place) const { return counters_.contains(place); }

  /// The integer scalars to which each round adds 1.
  void findCounters() {
    Places places;
    Edges addends;
    for (size_t place = 0; place < count(); ++place) {
      const size_t sum = update(place);
      if (isInteger(initial_[place].dataType()) && typeOf(initial_[place]).shape == Shape{} &&
          is(body_, sum, Kind::add, 2) && body_.producer(sum, 0) == place && stays(body_, body_.producer(sum, 1))) {
        places.push_back(place);
        addends.push_back(body_.sourceOf(body_[sum].inputs[1]));
      }
    }
    const Variables increments = scopeOf(bodyRoutine_, initial_).compute(addends);
    for (size_t i = 0; i < places.size(); ++i) {
      const Tensor* known = knownValue(increments[i]);
      if (known == nullptr || known->rank() != 0 || known->item<double>() != 1) continue;
      if (valueMayChange(increments[i])) fixValue(increments[i], "an imported loop counts its steps with it");
      counters_.insert(places[i]);
    }
  }

  Places statesBeside(const Places& others) const {
    Places states;
    for (size_t place = 0; place < initial_.size(); ++place) {
      if (!isInvariant(place) && !std::ranges::binary_search(others, place)) states.push_back(place);
    }
    return states;
  }

  /// If all that the condition asks is that counters are below limits that stay: each counter, and then its limit.
  std::optional<Edges> countedComparisons() const {
    if (!condition_.checks().empty()) return std::nullopt;
    Edges operands;
    std::set<size_t> seen;
    for (Edges pending = condition_.results(); !pending.empty();) {
      const size_t step = condition_.sourceOf(pending.back()).step;
      pending.pop_back();
      if (!seen.insert(step).second) continue;
      const bool isConjunction = is(condition_, step, Kind::logicalAnd, 2);
      if (!isConjunction) {
        if (!is(condition_, step, Kind::less, 2) || !isCounter(condition_.producer(step, 0))) return std::nullopt;
        if (!stays(condition_, condition_.producer(step, 1))) return std::nullopt;
      }
      Edges& target = isConjunction ? pending : operands;
      target.insert(target.end(), {condition_[step].inputs[0], condition_[step].inputs[1]});
    }
    return operands;
  }

  /// An empty handle if a limit is no integer.
  SDVariable stepCount(const Edges& comparisons) const {
    const Variables operands = scopeOf(conditionRoutine_, initial_).compute(comparisons);
    if (!std::ranges::all_of(operands, [](const SDVariable& x) { return isInteger(x.dataType()); })) return {};
    const auto number = [&](size_t i) { return reshape(castTo(asSizes(operands[i]), DType::i64), Sizes{}); };
    SDVariable steps = number(1) - number(0);
    for (size_t i = 2; i < operands.size(); i += 2) steps = minimum(steps, number(i + 1) - number(i));
    return maximum(steps, 0);
  }

  /// The steps that read, at a counter, a list which stays as it is.
  Places sequenceReads() const {
    Places reads = body_.neededAsFunction();
    std::erase_if(reads, [&](size_t step) {
      if (!is(body_, step, Kind::readItem, 2)) return true;
      const size_t list = body_.producer(step, 0);
      if (!isInvariant(list) || !isCounter(body_.producer(step, 1))) return true;
      return lists::isUnwritten(initial_[list]) || lists::isRagged(initial_[list]);
    });
    return reads;
  }

  /// The items that one round writes to those lists.
  Edges itemsFor(const Places& written) const {
    return mapped(written, [&](size_t place) { return body_[update(place)].inputs[2]; });
  }

  /// The lists that are written at a counter, and never read.
  Places writtenLists() const {
    Places written;
    for (size_t place = 0; place < count(); ++place) {
      const size_t write = update(place);
      if (!is(body_, write, Kind::writeItem, 3) || body_.producer(write, 0) != place) continue;
      if (isCounter(body_.producer(write, 1))) written.push_back(place);
    }
    const auto isWritten = [&](size_t step) { return std::ranges::binary_search(written, step); };
    const StepIds computed =
        joined(producersOf(joined(updatesOf(statesBeside(written)), itemsFor(written))), body_.checks());
    return std::ranges::any_of(body_.neededFor(computed), isWritten) ? Places{} : written;
  }

  /// A state has to begin with the shape that it keeps. Only the sizes of this extra round are used, so it never runs.
  void giveListsTheirShapes(Places places) {
    std::erase_if(places, [&](size_t place) { return !lists::isUnwritten(initial_[place]); });
    if (places.empty()) return;
    const Variables filled = scopeOf(bodyRoutine_, initial_).compute(updatesOf(places));
    for (size_t i = 0; i < places.size(); ++i) initial_[places[i]] = lists::shapedLike(initial_[places[i]], filled[i]);
  }

  /// Absent if the states may change their shapes.
  std::optional<Variables> asScan(const SDVariable& steps) {
    const Places reads = sequenceReads();
    const Places written = writtenLists();
    const Places states = statesBeside(written);
    giveListsTheirShapes(states);
    const auto firstIndex = [&](size_t access) { return lists::asIndex(initial_[body_.producer(access, 1)]); };
    const Variables sequences = mapped(reads, [&](size_t read) {
      return dynamicSlice(initial_[body_.producer(read, 0)], firstIndex(read), steps, 0);
    });
    const ScanBody round = [&](const Variables& values, const Variables& items) {
      Scope scope = scopeOf(bodyRoutine_, with(states, values));
      for (size_t i = 0; i < reads.size(); ++i) scope.bind(reads[i], {items[i]});
      return ScanResult{nextStates(scope, states, values), scope.compute(itemsFor(written))};
    };
    if (sizesVary(pick(initial_, states), sequences, round)) return std::nullopt;

    const ScanResult result = scan(pick(initial_, states), sequences, round, {.steps = steps});
    Variables results = with(states, result.states);
    for (size_t i = 0; i < written.size(); ++i) {
      const SDVariable indices = firstIndex(update(written[i])) + range(steps);
      const lists::Overrun overrun = lists::overrunIf(body_[update(written[i])].grows);
      results[written[i]] = lists::withItems(initial_[written[i]], indices, result.outputs[i], overrun);
    }
    return results;
  }

  bool sizesVary(const Variables& states, const Variables& sequences, const ScanBody& round) const {
    const Transaction transaction(bodyRoutine_.graph);
    const SDVariable zero = toVariable(0, states[0], DType::i64);
    const Variables items = mapped(sequences, [&](const SDVariable& sequence) { return gather(sequence, zero); });
    const LoopBody step = [&](const Variables& values) {
      return LoopStep{.states = round(values, items).states, .goesOn = zero == 0};
    };
    return traceLoop(bodyRoutine_.graph, states, step).sizesVary;
  }

  const Routine& conditionRoutine_;
  const Routine& bodyRoutine_;
  const Dataflow& condition_;
  const Dataflow& body_;
  Variables initial_;
  TruthOf truthOf_;
  std::set<size_t> counters_;
};

}  // namespace

Variables importLoop(const Routine& condition, const Routine& body, Variables initial, TruthOf truthOf) {
  return Loop(condition, body, std::move(initial), truthOf).build();
}

}  // namespace dodiff::dataflow
