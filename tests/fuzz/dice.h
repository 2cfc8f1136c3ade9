#pragma once

#include <cstdint>
#include <random>

namespace dodiff::test {

/// Seeded choices that are the same with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  size_t below(size_t count) { return bits() % count; }
  bool percent(size_t chance) { return below(100) < chance; }
  auto among(const auto& items) { return items[below(items.size())]; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace dodiff::test
