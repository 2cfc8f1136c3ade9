#include "tests/fuzz/random_graph.h"

#include <array>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/indexing.h>
#include <dodiff/shape.h>

#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "graph/walk.h"
#include "tests/fuzz/dice.h"
#include "tests/support/scoped_limits.h"
#include "tests/support/size_values.h"

namespace dodiff::test {
namespace {

constexpr int64_t kMostElements = 100'000;

/// Half of all steps come from the families that fuse.
const Case* drawRow(Dice& dice) {
  static const std::vector<std::string> fusing = {"activations", "arithmetic", "functions", "logic", "reduce", "shape"};
  const std::vector<Table>& tables = caseTables();
  const std::string family = dice.percent(50) ? dice.among(fusing) : tables[dice.below(tables.size())].family;
  const std::vector<Case>& rows = std::ranges::find(tables, family, &Table::family)->rows;
  const Case& row = rows[dice.below(rows.size())];
  return row.outcome == Case::Outcome::runs && row.takesOtherFloats ? &row : drawRow(dice);
}

/// Two runs would draw different numbers.
bool drawsNumbers(const Graph& graph) { return usesOp(graph, "random_uniform"); }

bool takesAll(Domain domain) { return domain.low == Domain().low && domain.high == Domain().high; }

struct Known {
  SDVariable variable;
  Tensor value;
};

/// Adds one step to a graph.
class StepMaker {
 public:
  StepMaker(RandomGraph& graph, const Recipe& recipe, std::vector<Known>& known, uint64_t seed)
      : graph_(graph), recipe_(recipe), known_(known), dice_(seed) {}

  /// Throws if the row does not work on the operands that were drawn. `isWild` disregards the row's shapes.
  Variables apply(const Case& row, bool isWild) {
    Variables operands;
    for (const Input& input : row.inputs) operands.push_back(isWild ? wildOperand(input) : fittingOperand(input));
    // A row may read any of the sizes that it declares.
    const auto leadingRank = static_cast<int64_t>(row.inputs.empty() ? 0 : row.inputs[0].shape.size());
    if (leadingRank > 0 && (!operands[0].hasRank() || operands[0].rank() < leadingRank)) fail("too few axes");
    return row.build(operands);
  }

 private:
  DType typeOf(const Input& input) const { return input.dtype == DType::f32 ? recipe_.floatType : input.dtype; }

  /// Recent values are the likeliest.
  const Known* pick(const Input& input, const std::function<bool(const Sizes&)>& fits) {
    if (input.kind == Input::Kind::constant || (isInteger(input.dtype) && dice_.percent(70))) return nullptr;
    for (const Known& each : known_ | std::views::reverse) {
      if (each.value.dataType() == typeOf(input) && dice_.percent(60) && fits(each.value.shape())) return &each;
    }
    return nullptr;
  }

  int64_t drawSize() {
    static constexpr std::array<int64_t, 14> kSizes = {1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33, 67};
    static constexpr std::array<int64_t, 5> kLargeSizes = {32, 64, 130, 256, 600};
    if (recipe_.hasLargeSizes && dice_.percent(50)) return dice_.among(kLargeSizes);
    return dice_.percent(2) ? 0 : dice_.among(kSizes);
  }

  /// Gives the row's names the sizes of a value, if they can have them.
  bool unify(const Shape& shape, const Sizes& sizes) {
    if (shape.size() != sizes.size()) return false;
    SizeValues bound = sizes_;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (const std::optional<std::string> name = shape[axis].name()) bound.try_emplace(*name, sizes[axis]);
      if (valueOf(shape[axis], bound) != sizes[axis]) return false;
    }
    sizes_ = bound;
    return true;
  }

  SDVariable fittingOperand(const Input& input) {
    if (const Known* found = pick(input, [&](const Sizes& sizes) { return unify(input.shape, sizes); })) {
      return withinDomain(found->variable, input);
    }
    Sizes sizes;
    for (const Dim& dim : input.shape) {
      if (const std::optional<std::string> name = dim.name()) sizes_.try_emplace(*name, drawSize());
      sizes.push_back(valueOf(dim, sizes_).value_or(1));
    }
    const Known* donor = pick(input, [&](const Sizes& own) { return elementCount(own) > 0 && dice_.percent(40); });
    if (donor == nullptr) return leaf(input, sizes);
    const Domain positions{0, static_cast<double>(donor->value.size())};
    const SDVariable indices = graph_.sd.constant(randomTensor(DType::i64, sizes, dice_.bits(), positions));
    return withinDomain(gather(reshape(donor->variable, {-1}), indices), input);
  }

  /// The first is any value, and the others broadcast with it.
  SDVariable wildOperand(const Input& input) {
    if (input.kind == Input::Kind::constant) return fittingOperand(input);
    const auto broadcasts = [&](const Sizes& sizes) {
      const auto agree = [](int64_t a, int64_t b) { return a == b || a == 1 || b == 1; };
      const size_t shared = leading_ ? std::min(sizes.size(), leading_->size()) : 0;
      return shared == 0 || std::equal(sizes.rbegin(), sizes.rbegin() + shared, leading_->rbegin(), agree);
    };
    if (const Known* found = pick(input, broadcasts)) {
      if (!leading_) leading_ = found->value.shape();
      return withinDomain(found->variable, input);
    }
    if (!leading_) std::ranges::generate(leading_.emplace(dice_.below(5)), [&] { return drawSize(); });
    Sizes sizes(leading_->begin() + (dice_.percent(25) ? dice_.below(leading_->size() + 1) : 0), leading_->end());
    std::ranges::replace_if(sizes, [&](int64_t) { return dice_.percent(15); }, 1);
    return leaf(input, sizes);
  }

  /// Without this, most graphs would be NaN throughout.
  SDVariable withinDomain(const SDVariable& x, const Input& input) {
    const auto [low, high] = input.domain;
    return takesAll(input.domain) || !isFloat(x.dataType()) || dice_.percent(20) ? x
                                                                                 : low + (high - low) * nn::sigmoid(x);
  }

  void addSpecialValues(std::vector<double>& numbers) {
    for (size_t count = 1 + dice_.below(3); count > 0; --count) {
      numbers[dice_.below(numbers.size())] = dice_.among(std::array{kNan, kInf, -kInf, 0.0, -0.0, 1.0});
    }
  }

  void addFlatRun(std::vector<double>& numbers, Domain domain) {
    const size_t start = dice_.below(numbers.size());
    const double level = takesAll(domain) && dice_.percent(60) ? 0 : numbers[start];
    std::fill_n(&numbers[start], 1 + dice_.below(numbers.size() - start), level);
    if (takesAll(domain) && dice_.percent(40)) numbers[dice_.below(numbers.size())] *= 1000;
  }

  Tensor drawValue(const Input& input, const Sizes& sizes) {
    const bool isLiteral = input.literal && input.literal->shape() == sizes &&
                           (!isFloat(input.dtype) || input.kind == Input::Kind::constant || dice_.percent(30));
    if (isLiteral) return input.literal->castTo(typeOf(input));
    Tensor value = randomTensor(typeOf(input), sizes, dice_.bits(), input.domain);
    if (!isFloat(input.dtype) || value.size() == 0) return value;
    std::vector<double> numbers = toVector<double>(value);
    if (recipe_.hasFlatRuns && dice_.percent(50)) addFlatRun(numbers, input.domain);
    if (recipe_.hasSpecialValues && dice_.percent(50)) addSpecialValues(numbers);
    return tensorOf(value.dataType(), sizes, numbers);
  }

  SDVariable leaf(const Input& input, const Sizes& sizes) {
    checkedElementCount(sizes);
    const Tensor value = drawValue(input, sizes);
    if (input.kind == Input::Kind::constant) return graph_.sd.constant(value);
    const std::string name = fmt::format("x{}", dice_.bits() % 1'000'000);
    if (!known_.empty() && dice_.percent(30)) {
      return known_
          .emplace_back(dice_.percent(70) ? graph_.sd.var(name, value) : graph_.sd.constant(name, value), value)
          .variable;
    }
    Shape shape = toShape(sizes);
    for (Dim& dim : shape) {
      const bool isNamed = recipe_.hasNamedSizes && input.kind == Input::Kind::fed && dice_.percent(70);
      if (isNamed) dim = fmt::format("size{}", dim.number());
    }
    const SDVariable placeholder = graph_.sd.placeHolder(name, value.dataType(), shape);
    graph_.function.inputs.push_back(placeholder);
    graph_.function.arguments.push_back(value);
    return known_.emplace_back(placeholder, value).variable;
  }

  RandomGraph& graph_;
  const Recipe& recipe_;
  std::vector<Known>& known_;
  Dice dice_;
  SizeValues sizes_;
  std::optional<Sizes> leading_;
};

/// Returns whether the step worked. If not, nothing of it stays.
bool tryStep(RandomGraph& random, Graph& graph, std::vector<Known>& known, const std::function<Variables()>& apply) {
  const ValueId first = graph.valueCount();
  const size_t knownCount = known.size();
  const Function before = random.function;
  try {
    const CancelScope endlessLoops(std::chrono::seconds(1));
    random.function.outputs = apply();
    if (random.function.outputs.empty()) fail("it has no results");
    if (drawsNumbers(graph)) fail("it draws numbers");
    for (size_t i = 0; const Tensor& value : random.function.evaluate()) {
      known.emplace_back(random.function.outputs[i++], value);
    }
    return true;
  } catch (const Error&) {
    graph.setOutputs({});
    graph.rollBack(first);
    known.resize(knownCount);
    random.function = before;
    return false;
  }
}

}  // namespace

Recipe::Recipe(uint64_t seed) {
  using enum DType;
  Dice dice(seed);
  floatType = dice.among(std::array{f32, f32, f32, f32, f32, f32, f64, f64, f64, f16, bf16});
  hasSpecialValues = dice.percent(20);
  hasNamedSizes = dice.percent(30);
  hasFlatRuns = dice.percent(20);
  hasLargeSizes = dice.percent(15);
  threads = 1 + static_cast<int>(dice.below(4));
  for (size_t count = 2 + dice.below(9); count > 0; --count) steps.push_back({drawRow(dice), dice.bits()});
}

RandomGraph::RandomGraph(const Recipe& recipe) {
  const ScopedLimits small({.elements = kMostElements});
  Graph& graph = Graph::of(sd.constant(Tensor::scalar(0)));
  std::vector<Known> known;
  Variables results;
  for (const auto& [row, seed] : recipe.steps) {
    const auto attempt = [&](bool isWild) {
      return tryStep(*this, graph, known, [&] { return StepMaker(*this, recipe, known, seed).apply(*row, isWild); });
    };
    const bool hasWorked = (seed % 3 > 0 && attempt(true)) || attempt(false);
    if (!hasWorked) continue;
    isSmooth = isSmooth && row->isSmooth;
    results.insert(results.end(), function.outputs.begin(), function.outputs.end());
  }
  // What nothing reads is an output, and so are some of the values on the way.
  const std::vector<size_t> readers = useCounts(graph);
  const ValueIds last = graph.outputs();
  Dice dice(results.size());
  function.outputs.clear();
  for (const SDVariable& result : results) {
    const ValueId id = graph.idOf(result);
    if (readers[id] == 0 || std::ranges::count(last, id) > 0 || dice.percent(15)) {
      function.outputs.push_back(identity(result));
    }
  }
}

bool usesOp(const Graph& graph, std::string_view name) {
  return anyNode(graph, [&](const Graph&, const Node& node) { return node.op->name == name; });
}

}  // namespace dodiff::test
