#include <cstring>

#include <dodiff/arithmetic.h>
#include <dodiff/samediff.h>

#include "graph/structure.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// Flips the top bit of what libstdc++'s string hash makes of a word. Two such flips in a row cancel.
void flipMixedWord(std::byte* place) {
  constexpr uint64_t kMultiplier = 0xc6a4a7935bd1e995;
  constexpr uint64_t kInverse = 0x5f7a0ea7e59b19bd;
  static_assert(kMultiplier * kInverse == 1);
  const auto mix = [](uint64_t word, uint64_t factor) { return ((word * factor) ^ ((word * factor) >> 47)) * factor; };
  uint64_t word = 0;
  std::memcpy(&word, place, sizeof word);
  word = mix(mix(word, kMultiplier) ^ (uint64_t{1} << 63), kInverse);
  std::memcpy(place, &word, sizeof word);
}

}  // namespace

TEST_CASE("constants with the same hash do not share what is derived from them", "[runtime]") {
  const Tensor first = Tensor::full(DType::u8, {24}, 7);
  Tensor second = first;
  const size_t afterLastWord = structureOf(first).size() % 8;
  for (const size_t back : {16, 8}) flipMixedWord(&second.mutableBytes()[24 - afterLastWord - back]);
  REQUIRE(std::hash<std::string>()(structureOf(first)) == std::hash<std::string>()(structureOf(second)));

  SameDiff sd;
  const SDVariable zeros = sd.var("zeros", Tensor::zeros(DType::u8, {24}));
  const Executable one = sd.compile({(zeros + sd.constant(first)).rename("one")});
  const Executable other = sd.compile({(zeros + sd.constant(second)).rename("other")});
  CHECK_THAT(one.run({}).at("one"), equalTo(first));
  CHECK_THAT(other.run({}).at("other"), equalTo(second));
}
