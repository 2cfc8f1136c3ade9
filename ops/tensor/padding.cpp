#include "ops/tensor/padding.h"

#include <algorithm>

#include <dodiff/indexing.h>
#include <dodiff/slicing.h>

#include "graph/threads/parallel.h"
#include "ops/support/family.h"
#include "ops/support/named_choices.h"
#include "ops/support/positions.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

constexpr NamedChoices<PadMode, 4> kMode{"mode", {"constant", "reflect", "edge", "wrap"}};

Shapes padShape(const InferContext& c) {
  if (c.type(kPadValue).shape && c.rank(kPadValue) != 0)
    fail("the value must be a scalar, but is {}", c.type(kPadValue));
  Shape result = c.shape();
  const std::optional<Sizes> axes = c.inputCount() > kPadAxes ? c.ints(kPadAxes) : axisRange(0, std::ssize(result));
  if (!axes || !c.type(kPadBefore).isConcrete() || !c.type(kPadAfter).isConcrete()) return {unknownShape(c.rank())};
  const std::vector<Dim> before = c.dims(kPadBefore);
  const std::vector<Dim> after = c.dims(kPadAfter);
  if (before.size() != axes->size() || after.size() != axes->size()) {
    fail("before {} and after {} need one item for each of the axes {}", toString(before), toString(after),
         toString(*axes));
  }
  axisMask(*axes, c.rank());
  for (size_t i = 0; i < axes->size(); ++i) {
    Dim& size = result[normalizeAxis((*axes)[i], c.rank())];
    size = size + before[i] + after[i];
  }
  return {result};
}

/// One axis of a pad. The result's positions from `begin` up to `end` hold the operand's from `begin - before` on.
struct PaddedAxis {
  static constexpr int64_t kNowhere = -1;

  /// The operand's position that one of the result's is a copy of.
  int64_t sourceOf(int64_t position, PadMode mode) const {
    if (position >= begin && position < end) return position - before;
    if (mode == PadMode::constant) return kNowhere;
    const int64_t kept = end - begin;
    const auto within = [offset = position - begin](int64_t period) {
      const int64_t rest = std::abs(offset) < period ? offset : offset % period;
      return rest < 0 ? rest + period : rest;
    };
    if (mode == PadMode::wrap) return begin - before + within(kept);
    if (mode == PadMode::edge || kept == 1) return std::clamp(position, begin, end - 1) - before;
    return end - 1 - before - std::abs(within(2 * (kept - 1)) - (kept - 1));
  }

  bool isUnchanged() const { return before == 0 && from == to; }

  int64_t from = 1;
  int64_t to = 1;
  int64_t before = 0;
  int64_t begin = 0;
  int64_t end = 1;
};

/// A pad as rows along its last padded axis, whose items are blocks of the axes after that.
class Padding {
 public:
  explicit Padding(const EvalContext& c) : mode_(kMode.of(c)) {
    const Sizes& from = c.input().shape();
    const Sizes axes = c.inputCount() > kPadAxes ? c.ints(kPadAxes) : axisRange(0, std::ssize(from));
    const Sizes amounts = c.ints(kPadBefore);
    Sizes before(from.size());
    for (size_t i = 0; i < axes.size(); ++i) before[normalizeAxis(axes[i], from.size())] = amounts[i];

    for (size_t axis = 0; axis < from.size(); ++axis) {
      const int64_t to = c.output().shape()[axis];
      const auto inResult = [&](int64_t position) { return std::clamp<int64_t>(position, 0, to); };
      append({from[axis], to, before[axis], inResult(before[axis]), inResult(before[axis] + from[axis])});
      if (mode_ != PadMode::constant && outer_.back().begin == outer_.back().end) {
        fail("no element along axis {} of {} is left to repeat", axis, Type::of(c.input()));
      }
    }
    for (; !outer_.empty() && row_.isUnchanged(); outer_.pop_back()) {
      block_ *= row_.from;
      row_ = outer_.back();
    }
  }

  int64_t rowLength() const { return row_.to * block_; }

  template <class T>
  void writeRow(int64_t number, const T* in, T value, T* out) const {
    const int64_t source = sourceRow(number);
    if (source == PaddedAxis::kNowhere || row_.begin == row_.end) {
      std::fill_n(out, rowLength(), value);
      return;
    }
    in += source * row_.from * block_;
    writeMargin(0, row_.begin, in, value, out);
    std::copy_n(in + ((row_.begin - row_.before) * block_), (row_.end - row_.begin) * block_,
                out + (row_.begin * block_));
    writeMargin(row_.end, row_.to, in, value, out);
  }

 private:
  /// Neighbours without padding become one axis.
  void append(PaddedAxis axis) {
    if (axis.isUnchanged() && !outer_.empty() && outer_.back().isUnchanged()) {
      axis.from = axis.to = axis.end = axis.from * outer_.back().from;
      outer_.pop_back();
    }
    outer_.push_back(axis);
  }

  int64_t sourceRow(int64_t number) const {
    int64_t source = 0;
    int64_t stride = 1;
    for (auto axis = outer_.rbegin(); axis != outer_.rend(); number /= axis->to, stride *= axis->from, ++axis) {
      const int64_t position = axis->sourceOf(number % axis->to, mode_);
      if (position == PaddedAxis::kNowhere) return position;
      source += position * stride;
    }
    return source;
  }

  template <class T>
  void writeMargin(int64_t begin, int64_t end, const T* in, T value, T* out) const {
    if (mode_ == PadMode::constant) {
      std::fill(out + (begin * block_), out + (end * block_), value);
      return;
    }
    for (int64_t i = begin; i < end; ++i)
      std::copy_n(in + (row_.sourceOf(i, mode_) * block_), block_, out + (i * block_));
  }

  PadMode mode_;
  std::vector<PaddedAxis> outer_;
  PaddedAxis row_;
  int64_t block_ = 1;
};

void evalPad(const EvalContext& c) {
  const Padding padding(c);
  dispatchWidth(c.input().dataType(), [&]<class T>() {
    const auto* in = reinterpret_cast<const T*>(c.input().bytes().data());
    const T value = *reinterpret_cast<const T*>(c.input(kPadValue).bytes().data());
    auto* out = reinterpret_cast<T*>(c.output().mutableBytes().data());
    parallelForRanges(c.output().size() / padding.rowLength(), c.output().size(), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) padding.writeRow(row, in, value, out + (row * padding.rowLength()));
    });
  });
}

Variables padGradients(const GradContext& c) {
  const SDVariable& x = c.arg();
  const Axes axes = c.inputCount() > kPadAxes ? Axes(c.arg(kPadAxes)) : Axes::all();
  const auto padded = [&](const SDVariable& v, const Operand& value) {
    return nn::pad(v, c.arg(kPadBefore), c.arg(kPadAfter), {kMode.of(c), value, axes});
  };
  if (kMode.of(c) != PadMode::constant) {
    const SDVariable zeros = zerosLike(reshape(x, {-1}));
    return {reshape(scatter(zeros, padded(positionsOf(x), 0), c.grad(), 0, ScatterMode::add), shape(x))};
  }
  const auto negated = [&](size_t operand) { return -castTo(c.arg(operand), DType::i64); };
  const SDVariable isAdded = padded(broadcastTo(toVariable(0, x, DType::boolean), shape(x)), 1);
  return {reshape(nn::pad(c.grad(), negated(kPadBefore), negated(kPadAfter), {.axes = axes}), shape(x)),
          sum(where(isAdded, c.grad(), 0))};
}

Variables batchPad(const BatchContext& c) {
  if (c.isBatched(kPadValue)) return {};
  Variables operands = c.args();
  operands.resize(kPadAxes);
  operands.push_back(c.inputCount() > kPadAxes ? batchAxes(c.arg(kPadAxes))
                                               : toVariable(axisRange(1, 1 + c.rank()), c.arg()));
  return rebuilt(c, operands);
}

/// a[0], b[0], a[1], b[1], ...
SDVariable interleaved(const SDVariable& a, const SDVariable& b) { return reshape(stack({a, b}, 1), {-1}); }

}  // namespace

const OpDef kPad{
    .name = "pad",
    .traits = {.movesData = true, .guardsSizes = true},
    .operands = {Role::data, Role::data, Role::shape, Role::shape, Role::shape},
    .optionalOperands = 1,
    .attributes = {kMode.entry(PadMode::constant)},
    .inferTypes =
        [](const InferContext& c) {
          kMode.of(c);
          return DTypes{checkOperands(c, Kinds::any)};
        },
    .inferShapes = padShape,
    .doDiff = padGradients,
    .batch = batchPad,
    .eval = evalPad,
};

SDVariable nn::pad(const SDVariable& x, const IntList& before, const IntList& after, const PadOptions& options) {
  Variables operands = {x, scalarLike(x, options.value), toVariable(before, x), toVariable(after, x)};
  if (!options.axes.isAll()) operands.push_back(toVariable(options.axes, x));
  return applyOp(kPad, operands, {kMode.entry(options.mode)});
}

SDVariable tile(const SDVariable& x, const IntList& repeats) {
  const SDVariable sizes = shape(x);
  const SDVariable given = toVariable(repeats, x);
  if (!isInteger(given.dataType())) fail("tile needs integer repeats, but got {}", typeOf(given));
  const SDVariable counts = castTo(given, DType::i64);
  const SDVariable copies =
      withContext([&] { return fmt::format("tile needs one repeat for each axis of {}", typeOf(x)); },
                  [&] { return interleaved(counts, sizes); });
  return reshape(broadcastTo(reshape(x, interleaved(onesLike(sizes), sizes)), copies), counts * sizes);
}

void registerPadding(OpRegistry& registry) { registry.add({&kPad}); }

}  // namespace dodiff
