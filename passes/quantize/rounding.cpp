#include "passes/quantize/rounding.h"

#include <algorithm>
#include <cmath>

#include "graph/threads/parallel.h"

namespace dodiff {
namespace {

/// The integers of one block lie from `-half` up to `half - 1`.
struct Block {
  float integerOf(float weight, float scale) const {
    // Adding this rounds to the nearest integer, ties to even.
    constexpr float kRounder = 0x1.8p23F;
    return (std::clamp(weight / scale, -half, half - 1) + kRounder) - kRounder;
  }

  /// It tries steps that put the weight of the largest magnitude near the negative end, which is the longer one. For
  /// the integers that each gives, least squares has the best scale.
  float bestScale() const {
    const float extreme = std::ranges::max(weights, {}, [](float weight) { return std::abs(weight); });
    float best = std::isnormal(extreme / half) ? extreme / -half : 1;
    double mostExplained = 0;
    for (const float slack : {0.0F, -0.8F, -0.4F, 0.4F, 0.8F}) {
      const float step = extreme / (slack - half);
      if (!std::isnormal(step)) continue;
      double products = 0;
      double squares = 0;
      for (const float weight : weights) {
        const double integer = integerOf(weight, step);
        products += integer * weight;
        squares += integer * integer;
      }
      if (products * products / squares <= mostExplained) continue;
      mostExplained = products * products / squares;
      best = static_cast<float>(products / squares);
    }
    return best;
  }

  std::span<const float> weights;
  float half;
};

}  // namespace

RoundedWeights roundByRow(const Tensor& weights) {
  const int64_t rows = weights.shape()[0];
  const int64_t length = weights.size() / rows;
  RoundedWeights rounded{Tensor::uninitialized(DType::i8, weights.shape()), Tensor::uninitialized(DType::f32, {rows})};
  int8_t* integers = rounded.integers.mutableValues<int8_t>().data();
  float* scales = rounded.scales.mutableValues<float>().data();
  for (int64_t row = 0; row < rows; ++row) {
    const std::span<const float> own = weights.values<float>().subspan(row * length, length);
    const auto [least, greatest] = std::ranges::minmax(own);
    const float step = std::max(-least, greatest) / INT8_MAX;
    scales[row] = std::isnormal(step) ? step : 1;
    for (const float weight : own) *integers++ = static_cast<int8_t>(std::nearbyint(weight / scales[row]));
  }
  return rounded;
}

RoundedWeights roundByBlock(const Tensor& rows, int64_t blockSize, int64_t bits) {
  const int64_t count = rows.shape()[0];
  const int64_t depth = rows.shape()[1];
  const int64_t blocks = (depth + blockSize - 1) / blockSize;
  const auto half = static_cast<float>(1 << (bits - 1));
  RoundedWeights rounded{Tensor::full(DType::u8, {count, blocks, blockSize}, half),
                         Tensor::uninitialized(DType::f32, {count, blocks})};
  uint8_t* integers = rounded.integers.mutableValues<uint8_t>().data();
  float* scales = rounded.scales.mutableValues<float>().data();
  const std::span<const float> weights = rows.values<float>();
  parallelForRanges(count * blocks, rows.size(), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t first = index % blocks * blockSize;
      const Block block{weights.subspan((index / blocks * depth) + first, std::min(blockSize, depth - first)), half};
      const float scale = scales[index] = block.bestScale();
      std::ranges::transform(block.weights, integers + (index * blockSize),
                             [&](float weight) { return static_cast<uint8_t>(block.integerOf(weight, scale) + half); });
    }
  });
  return rounded;
}

float Range::scale() const {
  const float step = (std::max(greatest, 0.0F) / UINT8_MAX) - (std::min(least, 0.0F) / UINT8_MAX);
  return std::isnormal(step) ? step : 1;
}

uint8_t Range::zeroPoint() const { return static_cast<uint8_t>(std::nearbyint(-std::min(least, 0.0F) / scale())); }

}  // namespace dodiff
