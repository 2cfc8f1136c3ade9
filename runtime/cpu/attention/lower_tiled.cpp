#include <algorithm>
#include <limits>
#include <map>

#include "graph/structure.h"
#include "graph/support/lists.h"
#include "runtime/cpu/attention/attention.h"
#include "runtime/cpu/attention/operands.h"
#include "runtime/cpu/attention/tile_program.h"
#include "runtime/cpu/attention/tiled.h"
#include "runtime/cpu/simd/isa.h"
#include "runtime/jit/code_cache.h"
#include "runtime/jit/formulas.h"

namespace dodiff::cpu {
namespace {

/// Gives a `TileProgram` its sizes and strides, and allocates the results.
class TiledLowering {
 public:
  TiledLowering(const LowerContext& c, const TileProgram& program)
      : c_(c), region_(*c.region(0)), program_(program), scores_(c.builder().binding().sizesOf(program.scores)) {
    problem.keys = scores_.back();
    problem.queries = scores_.rbegin()[1];
    problem.heads = elementCount(scores_) / (problem.queries * problem.keys);
    // The bounds are floats, which have to tell all keys apart.
    skipsKeys_ = c.attr<bool>("skipsKeys") && problem.keys < (int64_t{1} << std::numeric_limits<float>::digits);
    results.resize(region_.outputs().size());
    for (const TileProgram::Sweep& sweep : program.sweeps) {
      const auto lower = [&](const auto& step) { return lowered(step); };
      problem.sweeps.push_back({mapped(sweep.products, lower), mapped(sweep.loops, lower), mapped(sweep.sums, lower)});
    }
    if (skipsKeys_) {
      for (const Array& bounds : std::span(c.operands()).last(2)) {
        problem.visibleKeys.push_back({add(bounds), ofHeads(bounds.layout, scores_)});
      }
    }
    // The results follow the inputs among the kernel's operands.
    for (TiledProblem::Place& place : problem.places) {
      if (place.reduceOp && place.array) place.array->operand += inputs.size();
    }
    for (TiledProblem::Sweep& sweep : problem.sweeps) {
      for (TiledProblem::Sum& sum : sweep.sums) sum.result.operand += inputs.size();
    }
  }

  TiledProblem problem;
  Arrays inputs;
  Arrays results;

 private:
  using Matrix = TiledProblem::Matrix;

  size_t add(const Array& input) {
    inputs.push_back(input);
    return inputs.size() - 1;
  }

  /// For each head, a matrix with the last two of these sizes.
  Matrices ofHeads(const Layout& layout, std::span<const int64_t> matrix) const {
    return matricesForHeads(layout, scores_, matrix);
  }

  Matrix lowered(const MatrixOperand& operand) {
    Array array = arrayOf(c_, operand.value);
    const size_t rank = array.layout.rank();
    Matrices own = Matrices::of(array.layout, rank - 2, rank - 1);
    if (skipsKeys_ && !own.rows.isContiguous() && !own.columns.isContiguous()) {
      array = c_.builder().rowMajor(array);
      own = Matrices::of(array.layout, rank - 2, rank - 1);
    }
    const Matrices matrices = operand.isRegrouped ? own : ofHeads(array.layout, array.sizes());
    return {add(array), operand.isTransposed ? matrices.transposed() : matrices, operand.scale};
  }

  TiledProblem::Product lowered(const TileProgram::Product& product) {
    if (!queries_ && !product.left.isRegrouped && !product.left.isTransposed)
      queries_ = arrayOf(c_, product.left.value).layout;
    return {lowered(product.left), lowered(product.right), placeOf(product.tile)};
  }

  TiledProblem::Loop lowered(const TileProgram::Loop& loop) {
    const std::vector<size_t> places = mapped(joined(loop.inputs, loop.outputs), [&](ValueId x) { return placeOf(x); });
    std::vector<jit::Stream> streams;
    for (const size_t index : places) {
      const TiledProblem::Place& place = problem.places[index];
      jit::Stream stream{.strides = {1, place.reduceOp ? 0 : 1}, .dtype = place.dtype};
      if (place.kind == TiledProblem::Place::Kind::operand)
        stream.strides = {place.array->matrices.rows.step(), place.array->matrices.columns.step()};
      if (streams.size() >= loop.inputs.size()) stream.reduceOp = place.reduceOp;
      streams.push_back(stream);
    }
    return {c_.memo().get<jit::CodeCache>().get(*loop.body, streams, jit::bestBackend())->compiled, places,
            loop.inputs.size()};
  }

  TiledProblem::Sum lowered(const TileProgram::Sum& sum) {
    const size_t index = *resultIndexOf(sum.result);
    Sizes sizes = c_.resultSizes(index);
    if (sum.isTransposed) std::iter_swap(sizes.rbegin(), sizes.rbegin() + 1);
    Layout layout = queries_ ? layoutLikeQueries(*queries_, sizes) : Layout::rowMajor(sizes);
    const Matrix result{index, ofHeads(layout, sizes)};
    if (sum.isTransposed) {
      std::iter_swap(layout.sizes.end() - 1, layout.sizes.end() - 2);
      std::iter_swap(layout.strides.end() - 1, layout.strides.end() - 2);
    }
    results[index] = c_.builder().allocate(program_.scores.dtype, layout);
    return {placeOf(sum.tile), lowered(sum.matrix), sum.isOverQueries, result};
  }

  std::optional<size_t> resultIndexOf(ValueId value) const {
    const auto found = std::ranges::find(region_.outputs(), value);
    return found == region_.outputs().end() ? std::nullopt : std::optional<size_t>(found - region_.outputs().begin());
  }

  size_t placeOf(ValueId value) {
    using enum TiledProblem::Place::Kind;
    const auto [entry, isNew] = places_.emplace(value, problem.places.size());
    if (!isNew) return entry->second;
    const Node& node = region_.producer(value);
    TiledProblem::Place place{.kind = program_.kept.contains(value) ? strip : tile,
                              .dtype = region_.type(value).dtype,
                              .reduceOp = jit::reduceOpOf(node)};
    if (node.isLeaf()) {
      const Array array = readableByLoops(c_, arrayOf(c_, value));
      place.kind = operand;
      place.array = {add(array), ofHeads(array.layout, scores_)};
    } else if (place.reduceOp) {
      place.kind = reduction;
      if (const std::optional<size_t> index = resultIndexOf(value)) {
        const Array& result = results[*index] = c_.allocateResult(*index);
        place.array = {*index, ofHeads(result.layout, result.sizes())};
      }
    }
    problem.places.push_back(std::move(place));
    return entry->second;
  }

  const LowerContext& c_;
  const Graph& region_;
  const TileProgram& program_;
  Sizes scores_;
  bool skipsKeys_ = false;
  std::optional<Layout> queries_;
  std::map<ValueId, size_t> places_;
};

}  // namespace

Arrays lowerTiledAttention(const LowerContext& c) {
  const Graph& region = *c.region(0);
  const auto& program = c.memo().get<TileProgram>(&region, [&] { return TileProgram(region); });
  const TiledLowering lowering(c, program);
  withReal(program.scores.dtype, [&]<class Real> {
    const auto kernel = std::make_shared<const TiledAttention<Real>>(lowering.problem, c.builder().threads());
    c.builder().emit({.implementation = implementationName(c.node().kernel, kernel->threads()),
                      .launch = std::bind_front(&TiledAttention<Real>::run, kernel),
                      .scratchBytes = kernel->scratchBytes(),
                      .flops = lowering.problem.flops(),
                      .signature = [region = c.region(0)] { return structureOf(*region); }},
                     lowering.inputs, lowering.results);
  });
  return lowering.results;
}

}  // namespace dodiff::cpu
