#include <algorithm>
#include <array>
#include <cmath>

#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "ops/image/roi_pooling.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

enum SuppressionOperand : uint8_t { boxesOperand, scoresOperand, limitOperand, iouOperand, leastScoreOperand };

template <class T>
struct Box {
  static Box betweenCorners(const T* v) {
    return {{std::min(v[0], v[2]), std::min(v[1], v[3])}, {std::max(v[0], v[2]), std::max(v[1], v[3])}};
  }
  static Box aroundCentre(const T* v) {
    return {{v[0] - (v[2] / 2), v[1] - (v[3] / 2)}, {v[0] + (v[2] / 2), v[1] + (v[3] / 2)}};
  }

  T area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  T intersectionOverUnion(const Box& other) const {
    const auto overlap = [&](size_t i) { return std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]); };
    if (overlap(0) <= 0 || overlap(1) <= 0) return 0;
    const T shared = overlap(0) * overlap(1);
    return shared / (area() + other.area() - shared);
  }

  std::array<T, 2> low;
  std::array<T, 2> high;
};

/// Picks the boxes of one image for one class.
template <class T>
class Suppression {
 public:
  explicit Suppression(const EvalContext& c)
      : boxOf_(c.attr<bool>("centred") ? Box<T>::aroundCentre : Box<T>::betweenCorners),
        limit_(c.input(limitOperand).item<int64_t>()),
        mostOverlap_(c.input(iouOperand).item<T>()) {
    if (c.inputCount() > leastScoreOperand) leastScore_ = c.input(leastScoreOperand).item<T>();
    if (!(mostOverlap_ >= 0 && mostOverlap_ <= 1)) fail("the overlap threshold {} is not from 0 to 1", mostOverlap_);
  }

  Sizes pick(const T* boxes, std::span<const T> scores) const {
    // A heap, since the limit is often reached long before the last candidate.
    const auto isWorse = [&](int64_t a, int64_t b) {
      return scores[a] < scores[b] || (scores[a] == scores[b] && a > b);
    };
    Sizes waiting = candidates(scores);
    std::ranges::make_heap(waiting, isWorse);
    Sizes picked;
    std::vector<Box<T>> kept;
    for (; !waiting.empty() && std::ssize(picked) < limit_; waiting.pop_back()) {
      checkCancelled();
      std::ranges::pop_heap(waiting, isWorse);
      const Box<T> box = boxOf_(boxes + (4 * waiting.back()));
      const auto hides = [&](const Box<T>& better) { return box.intersectionOverUnion(better) > mostOverlap_; };
      if (std::ranges::any_of(kept, hides)) continue;
      picked.push_back(waiting.back());
      kept.push_back(box);
    }
    return picked;
  }

 private:
  Sizes candidates(std::span<const T> scores) const {
    Sizes indices;
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      if (leastScore_ ? scores[i] > *leastScore_ : !std::isnan(scores[i])) indices.push_back(i);
    }
    return indices;
  }

  Box<T> (*boxOf_)(const T*);
  int64_t limit_;
  T mostOverlap_;
  std::optional<T> leastScore_;
};

template <class T>
void suppress(const EvalContext& c) {
  const Suppression<T> suppression(c);
  const Sizes& sizes = c.input(scoresOperand).shape();
  const std::span<const T> scores = c.input(scoresOperand).values<T>();
  const int64_t count = sizes[2];
  Sizes rows;
  for (int64_t list = 0; list * count < std::ssize(scores); ++list) {
    const int64_t image = list / sizes[1];
    const T* boxes = c.input(boxesOperand).values<T>().data() + (image * count * 4);
    for (const int64_t box : suppression.pick(boxes, scores.subspan(list * count, count))) {
      rows.insert(rows.end(), {image, list % sizes[1], box});
    }
  }
  c.output() = toTensor(rows).reshape({std::ssize(rows) / 3, 3});
}

Shapes suppressionShape(const InferContext& c) {
  const Shape boxes = c.type(boxesOperand).shape.value_or(unknownShape(3));
  const Shape scores = c.type(scoresOperand).shape.value_or(unknownShape(3));
  if (scores.size() != 3 || !canMatch(boxes, Shape{scores[0], scores[2], 4})) {
    fail("needs boxes [batch, n, 4] and scores [batch, classes, n], but got {} and {}", c.type(0), c.type(1));
  }
  return {Shape{Dim::unknown(), 3}};
}

const OpDef kNonMaxSuppression{
    .name = "non_max_suppression",
    .traits = {.zeroGradient = true, .dynamicShape = true},
    .operands = {Role::data, Role::data, Role::selector, Role::selector, Role::selector},
    .optionalOperands = 1,
    .attributes = {{"centred", false}},
    .inferTypes =
        [](const InferContext& c) {
          checkOperands(c, Kinds::floating);
          return DTypes{DType::i64};
        },
    .inferShapes = suppressionShape,
    .eval =
        [](const EvalContext& c) {
          dispatch<Kinds::floating>(c.input().dataType(), [&]<class T>() { suppress<T>(c); });
        },
};

}  // namespace

SDVariable image::nonMaxSuppression(const SDVariable& boxes, const SDVariable& scores, const Operand& limit,
                                    const SuppressionOptions& options) {
  if (boxes.hasRank() && boxes.rank() == 2) {
    return component(nonMaxSuppression(expandDims(boxes, {0}), expandDims(scores, {0, 1}), limit, options), 2);
  }
  Variables operands = {boxes, scores, integerBeside(boxes, limit),
                        toVariable(options.iouThreshold, boxes, DType::f64)};
  if (options.scoreThreshold) operands.push_back(toVariable(*options.scoreThreshold, boxes, DType::f64));
  return applyOp(kNonMaxSuppression, operands, {{"centred", options.centred}});
}

void registerDetection(OpRegistry& registry) { registry.add({&kNonMaxSuppression, &kRoiArgmax}); }

}  // namespace dodiff
