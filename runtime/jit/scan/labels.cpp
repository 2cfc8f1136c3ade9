#include "runtime/jit/scan/labels.h"

#include "graph/support/lists.h"

namespace dodiff::jit {
namespace {

// From the lowest bits up, a label holds a scalar, its index along the batch axis plus 1 if it has one, and a count
// of 1, by which a sum of labels shows.
constexpr int64_t kBatchUnit = int64_t{1} << 16;
constexpr int64_t kCountUnit = kBatchUnit * (kMaxBatch + 1);
static_assert(ScalarGraph::kMaxSize < kBatchUnit);

/// Calls `action(position, element, index)` for each position in a row-major array, with its position once the batch
/// axis is left out, and its index along that axis.
void forEachElement(const BodyArray& array, const Sizes& sizes, const auto& action) {
  const int64_t count = elementCount(sizes);
  const int64_t batch = count / elementCount(array.scalars.sizes);
  const int64_t inner = elementCount(partOf(array.scalars.sizes, array.batchAxis.value_or(0)));
  for (int64_t position = 0, first = 0; position < count; first += inner) {
    for (int64_t index = 0; index < batch; ++index) {
      for (int64_t i = 0; i < inner; ++i) action(position++, first + i, index);
    }
  }
}

}  // namespace

Tensor labelsOf(const BodyArray& array, const Sizes& sizes) {
  Tensor tensor = Tensor::uninitialized(DType::i64, sizes);
  const std::span<int64_t> labels = tensor.mutableValues<int64_t>();
  forEachElement(array, sizes, [&](int64_t position, int64_t element, int64_t index) {
    const Scalar scalar = array.scalars.elements[element];
    labels[position] = scalar == kNone ? 0 : kCountUnit + (array.batchAxis ? (index + 1) * kBatchUnit : 0) + scalar;
  });
  return tensor;
}

std::optional<std::vector<Scalar>> scalarsOf(const Tensor& labels, const BodyArray& outline, Scalar blank) {
  const std::span<const int64_t> values = labels.values<int64_t>();
  std::vector<int64_t> firsts;
  bool isValid = true;
  forEachElement(outline, labels.shape(), [&](int64_t position, int64_t element, int64_t index) {
    if (index == 0) firsts.push_back(values[position]);
    const int64_t first = firsts[element];
    const int64_t firstIndex = first % kCountUnit / kBatchUnit;
    isValid = isValid && first < 2 * kCountUnit && firstIndex <= (outline.batchAxis ? 1 : 0) &&
              values[position] == first + (firstIndex * index * kBatchUnit);
  });
  if (!isValid) return std::nullopt;
  return mapped(firsts, [&](int64_t label) { return label == 0 ? blank : static_cast<Scalar>(label % kBatchUnit); });
}

}  // namespace dodiff::jit
