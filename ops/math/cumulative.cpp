#include <algorithm>
#include <array>

#include <dodiff/ordering.h>

#include "graph/threads/parallel.h"
#include "ops/math/ordering.h"
#include "ops/math/reduce.h"
#include "ops/support/positions.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

/// The axis is the last operand.
Shapes scanShape(const InferContext& c) {
  const size_t last = c.inputCount() - 1;
  if (c.type(last).shape && c.rank(last) != 0) fail("the axis must be a scalar, but is {}", c.type(last));
  if (const std::optional<Sizes> axis = c.ints(last)) normalizeAxis(axis->front(), c.rank());
  if (c.type().isConcrete() && c.type(last - 1).isConcrete() && c.shape(last - 1) != c.shape()) {
    fail("the shapes of {} and {} differ", c.type(), c.type(last - 1));
  }
  return {c.shape()};
}

/// Carries a total along each line. It starts as the first element of `terms`, and `next(total, position)` takes in
/// each further one. An exclusive result is the total before its element, or `nothing`. Floats accumulate in double.
template <class T, class Next>
void scanLines(const EvalContext& c, const T* terms, std::optional<T> nothing, const Next& next) {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  const Lines lines(c.input().shape(), c.inputs().back().item<int64_t>());
  const int64_t step = c.attr<bool>("reverse") ? -lines.inner : lines.inner;
  const int64_t shift = nothing ? step : 0;
  const int64_t length = lines.length - (nothing ? 1 : 0);
  T* out = c.output().mutableValues<T>().data();

  const auto scanBundle = [&](int64_t line, auto count) {
    std::array<Total, Lines::kMaxBundle> totals;  // Set at i == 0.
    int64_t at = lines.startOf(line) + (step < 0 ? (lines.length - 1) * lines.inner : 0);
    if (nothing) std::fill(out + at, out + at + count, *nothing);
    for (int64_t i = 0; i < length; ++i, at += step) {
      for (int64_t lane = 0; lane < count; ++lane) {
        totals[lane] = static_cast<Total>(i == 0 ? terms[at + lane] : next(totals[lane], at + lane));
        out[at + shift + lane] = static_cast<T>(totals[lane]);
      }
    }
  };
  parallelForRanges(lines.count(), c.output().size(),
                    [&](int64_t begin, int64_t end) { lines.forEachBundle(begin, end, scanBundle); });
}

template <class Combine>
OpDef cumulative(const char* name, int neutral, SDVariable (*gradient)(const GradContext&)) {
  const auto eval = [neutral](const EvalContext& c) {
    dispatch<Kinds::numeric>(c.input().dataType(), [&]<class T>() {
      const T* in = c.input().values<T>().data();
      const auto nothing = c.attr<bool>("exclusive") ? std::optional(static_cast<T>(neutral)) : std::nullopt;
      scanLines(c, in, nothing, [in](auto total, int64_t at) { return Combine{}(total, in[at]); });
    });
  };
  return {.name = name,
          .operands = {Role::data, Role::shape},
          .attributes = {{"exclusive", false}, {"reverse", false}},
          .inferTypes = sameType(Kinds::numeric),
          .inferShapes = scanShape,
          .doDiff = [gradient](const GradContext& c) { return Variables{gradient(c)}; },
          .batch = batchAlongAxesIn(1),
          .eval = eval};
}

SDVariable recurrenceBackwards(const GradContext& c, const SDVariable& factors, const SDVariable& terms);

/// h[0] = 0 and h[i+1] = factors[i] * h[i] + terms[i]. The derivatives of running products, and its own, are such.
const OpDef kRecurrence{
    .name = "linear_recurrence",
    .operands = {Role::data, Role::data, Role::shape},
    .attributes = {{"reverse", false}},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = scanShape,
    .doDiff =
        [](const GradContext& c) {
          const SDVariable later = recurrenceBackwards(c, c.arg(), c.grad());
          return Variables{later * c.out(), later};
        },
    .batch = batchAlongAxesIn(2),
    .eval =
        [](const EvalContext& c) {
          dispatch<Kinds::floating>(c.input().dataType(), [&]<class T>() {
            const T* factors = c.input(0).values<T>().data();
            const T* terms = c.input(1).values<T>().data();
            scanLines<T>(c, terms, T{0}, [=](double h, int64_t at) { return (factors[at] * h) + terms[at]; });
          });
        },
};

/// Along the node's axis, against its direction.
SDVariable recurrenceBackwards(const GradContext& c, const SDVariable& factors, const SDVariable& terms) {
  return applyOp(kRecurrence, {factors, terms, c.args().back()}, {{"reverse", !c.attr<bool>("reverse")}});
}

SDVariable cumsumGradient(const GradContext& c) {
  return cumsum(c.grad(), c.arg(1), {.exclusive = c.attr<bool>("exclusive"), .reverse = !c.attr<bool>("reverse")});
}

/// The product of the elements before each, times what the results after it contribute.
SDVariable cumprodGradient(const GradContext& c) {
  const SDVariable& x = c.arg();
  if (c.attr<bool>("exclusive")) return c.out() * recurrenceBackwards(c, x, c.grad());
  const SDVariable earlier = cumprod(x, c.arg(1), {.exclusive = true, .reverse = c.attr<bool>("reverse")});
  return earlier * (c.grad() + recurrenceBackwards(c, x, c.grad() * x));
}

const OpDef kCumprod = cumulative<std::multiplies<>>("cumprod", 1, cumprodGradient);

SDVariable accumulate(const OpDef& op, const SDVariable& x, const Operand& axis, const CumulativeOptions& options) {
  return applyOp(op, {x, integerBeside(x, axis)}, {{"exclusive", options.exclusive}, {"reverse", options.reverse}});
}

}  // namespace

const OpDef kCumsum = cumulative<std::plus<>>("cumsum", 0, cumsumGradient);

SDVariable cumsum(const SDVariable& x, const Operand& axis, const CumulativeOptions& options) {
  return accumulate(kCumsum, x, axis, options);
}

SDVariable cumprod(const SDVariable& x, const Operand& axis, const CumulativeOptions& options) {
  return accumulate(kCumprod, x, axis, options);
}

void registerCumulative(OpRegistry& registry) { registry.add({&kCumsum, &kCumprod, &kRecurrence}); }

}  // namespace dodiff
