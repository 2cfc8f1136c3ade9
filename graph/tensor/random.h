#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace dodiff {

/// Counter-based random numbers: draw i of a stream is a pure function of the stream's key and i.
class RandomStream {
 public:
  explicit RandomStream(uint64_t key) : key_(scramble(key)) {}

  /// An independent stream for each label.
  RandomStream fork(uint64_t label) const { return RandomStream(bits(label)); }
  RandomStream fork(std::string_view label) const {
    RandomStream stream = *this;
    for (const char letter : label) stream = stream.fork(static_cast<unsigned char>(letter));
    return stream;
  }

  uint64_t bits(uint64_t i) const { return scramble(key_ + ((i + 1) * 0x9e3779b97f4a7c15)); }
  /// In [0, 1).
  double uniform(uint64_t i) const { return static_cast<double>(bits(i) >> 11) * 0x1p-53; }
  /// With mean 0 and variance 1.
  double normal(uint64_t i) const {
    return std::sqrt(-2 * std::log1p(-uniform(2 * i))) * std::cos(2 * std::numbers::pi * uniform((2 * i) + 1));
  }

 private:
  /// The finalizer of SplitMix64.
  static uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t key_;
};

}  // namespace dodiff
