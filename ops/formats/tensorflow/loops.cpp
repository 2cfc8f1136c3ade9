#include "ops/formats/tensorflow/loops.h"

#include <algorithm>
#include <set>

#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/slicing.h>

#include "graph/transaction.h"
#include "ops/control_flow/loop.h"
#include "ops/formats/tensorflow/translators.h"
#include "ops/support/family.h"
#include "ops/support/require.h"

namespace dodiff::tensorflow {
namespace {

using Places = std::vector<size_t>;

/// TensorFlow passes all that a loop uses from step to step, also its weights. This tells those values apart.
class Loop {
 public:
  Loop(Source& source, const Body& condition, const Body& body, Variables initial)
      : source_(source), condition_(condition), body_(body), initial_(std::move(initial)) {
    if (initial_.size() != count() || body.results().size() != count() || condition.parameterCount() != count() ||
        condition.results().size() != 1) {
      fail("its body and condition do not fit its {} inputs", initial_.size());
    }
    if (hasChecks()) initial_.push_back(addStored(source.graph, Tensor::scalar(true), VariableType::constant));
  }

  Variables build() {
    if (const std::optional<Edges> comparisons = countedComparisons()) {
      if (std::optional<Variables> results = asScan(stepCount(*comparisons))) return *results;
    }
    const Places states = statesBeside({});
    if (states.empty()) fail("none of its values ever changes");
    giveListsTheirShapes(states);
    const auto holds = [&](const Variables& values) {
      Scope scope = scopeOf(condition_, with(states, values));
      const SDVariable truth = truthOf(scope.compute(condition_.results())[0]);
      return guarded(truth, scope.check());
    };
    const auto step = [&](const Variables& values) {
      Scope scope = scopeOf(body_, with(states, values));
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

  /// The number of TensorFlow's values. In a loop with checks, their token follows them, as one more state.
  size_t count() const { return body_.parameterCount(); }
  bool hasChecks() const { return !checksIn(condition_).empty() || !checksIn(body_).empty(); }
  Edges checksIn(const Body& function) const { return source_.library.checksIn(function); }

  Scope scopeOf(const Body& function, const Variables& values) const {
    return {source_, function, partOf(values, 0, count())};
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

  static bool is(const Body& body, size_t step, std::string_view op, size_t inputs) {
    return body.node(step).op() == op && body.inputs(step).size() == inputs;
  }

  bool isCounter(size_t place) const {
    if (place >= count() || !isInteger(initial_[place].dataType())) return false;
    const size_t sum = update(place);
    if (!is(body_, sum, "AddV2", 2) && !is(body_, sum, "Add", 2)) return false;
    if (body_.producer(sum, 0) != place || !is(body_, body_.producer(sum, 1), "Const", 0)) return false;
    const wire::Tensor& increment = attributeOf(body_.node(body_.producer(sum, 1)), "value").tensor();
    const bool areScalars = typeOf(initial_[place]).shape == Shape{} && increment.tensor_shape().dim().empty();
    return areScalars && source_.tensors.read(increment).item<int64_t>() == 1;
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
    if (!checksIn(condition_).empty()) return std::nullopt;
    Edges operands;
    std::set<size_t> seen;
    for (Edges pending = condition_.results(); !pending.empty();) {
      const size_t step = condition_.sourceOf(pending.back()).step;
      pending.pop_back();
      if (!seen.insert(step).second) continue;
      const bool isConjunction = is(condition_, step, "LogicalAnd", 2);
      if (!isConjunction) {
        if (!is(condition_, step, "Less", 2) || !isCounter(condition_.producer(step, 0))) return std::nullopt;
        const size_t limit = condition_.producer(step, 1);
        if (!isInvariant(limit) && !is(condition_, limit, "Const", 0)) return std::nullopt;
      }
      Edges& target = isConjunction ? pending : operands;
      target.insert(target.end(), condition_.inputs(step).begin(), condition_.inputs(step).end());
    }
    return operands;
  }

  SDVariable stepCount(const Edges& comparisons) const {
    const Variables operands = scopeOf(condition_, initial_).compute(comparisons);
    const auto number = [&](size_t i) { return reshape(castTo(asSizes(operands[i]), DType::i64), Sizes{}); };
    SDVariable steps = number(1) - number(0);
    for (size_t i = 2; i < operands.size(); i += 2) steps = minimum(steps, number(i + 1) - number(i));
    return maximum(steps, 0);
  }

  /// The steps that read, at a counter, a list which stays as it is.
  Places sequenceReads() const {
    Places reads = body_.neededFor(joined(body_.results(), checksIn(body_)));
    std::erase_if(reads, [&](size_t step) {
      if (!is(body_, step, "TensorListGetItem", 3)) return true;
      const size_t list = body_.producer(step, 0);
      return !isInvariant(list) || isUnwrittenList(initial_[list]) || !isCounter(body_.producer(step, 1));
    });
    return reads;
  }

  /// The items that one round writes to those lists.
  Edges itemsFor(const Places& written) const {
    return mapped(written, [&](size_t place) { return body_.inputs(update(place))[2]; });
  }

  /// The lists that are written at a counter, and never read.
  Places writtenLists() const {
    Places lists;
    for (size_t place = 0; place < count(); ++place) {
      const size_t write = update(place);
      if (!is(body_, write, "TensorListSetItem", 3) || body_.producer(write, 0) != place) continue;
      const wire::Attribute* grows = findAttribute(body_.node(write), "resize_if_index_out_of_bounds");
      if (isCounter(body_.producer(write, 1)) && (grows == nullptr || !grows->b())) lists.push_back(place);
    }
    const auto isWritten = [&](size_t step) { return std::ranges::binary_search(lists, step); };
    const Edges computed = joined(updatesOf(statesBeside(lists)), itemsFor(lists), checksIn(body_));
    return std::ranges::any_of(body_.neededFor(computed), isWritten) ? Places{} : lists;
  }

  /// A state has to begin with the shape that it keeps. Only the sizes of this extra round are used, so it never runs.
  void giveListsTheirShapes(Places lists) {
    std::erase_if(lists, [&](size_t place) { return !isUnwrittenList(initial_[place]); });
    if (lists.empty()) return;
    const Variables filled = scopeOf(body_, initial_).compute(updatesOf(lists));
    initial_ = with(lists, mapped(filled, zerosLike));
  }

  /// Absent if the states may change their shapes.
  std::optional<Variables> asScan(const SDVariable& steps) {
    const Places reads = sequenceReads();
    const Places written = writtenLists();
    const Places states = statesBeside(written);
    giveListsTheirShapes(states);
    const auto firstIndex = [&](size_t access) { return asListIndex(initial_[body_.producer(access, 1)]); };
    const Variables sequences = mapped(reads, [&](size_t read) {
      return dynamicSlice(initial_[body_.producer(read, 0)], firstIndex(read), steps, 0);
    });
    const ScanBody round = [&](const Variables& values, const Variables& items) {
      Scope scope = scopeOf(body_, with(states, values));
      for (size_t i = 0; i < reads.size(); ++i) scope.bind(reads[i], {items[i]});
      return ScanResult{nextStates(scope, states, values), scope.compute(itemsFor(written))};
    };
    if (sizesVary(pick(initial_, states), sequences, round)) return std::nullopt;

    const ScanResult result = scan(pick(initial_, states), sequences, round, {.steps = steps});
    Variables results = with(states, result.states);
    for (size_t i = 0; i < written.size(); ++i) {
      const SDVariable indices = firstIndex(update(written[i])) + range(steps);
      results[written[i]] = withItems(initial_[written[i]], indices, result.outputs[i]);
    }
    return results;
  }

  bool sizesVary(const Variables& states, const Variables& sequences, const ScanBody& round) const {
    const Transaction transaction(source_.graph);
    const SDVariable zero = toVariable(0, states[0], DType::i64);
    const Variables items = mapped(sequences, [&](const SDVariable& sequence) { return gather(sequence, zero); });
    const LoopBody step = [&](const Variables& values) {
      return LoopStep{.states = round(values, items).states, .goesOn = zero == 0};
    };
    return traceLoop(source_.graph, states, step).sizesVary;
  }

  Source& source_;
  const Body& condition_;
  const Body& body_;
  Variables initial_;
};

}  // namespace

Variables importWhile(Source& source, const Body& condition, const Body& body, Variables initial) {
  return Loop(source, condition, body, std::move(initial)).build();
}

}  // namespace dodiff::tensorflow
