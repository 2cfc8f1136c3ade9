#include "runtime/exec/invariants.h"

#include <cstring>

#include "graph/structure.h"
#include "runtime/schedule/linker.h"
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

/// Its prelude copies the constant to buffer 1, which a step reads.
Schedule copying(const Tensor& constant) {
  const CompileOptions options{.threads = 1};
  const Binding binding;
  Memo memo;
  FragmentBuilder builder(options, binding, memo);
  const Array copy = builder.copy(builder.constant(constant), Layout::rowMajor(constant.shape()));
  const std::shared_ptr<const Fragment> fragment = builder.finish({copy});
  Linker linker(options);
  linker.keepAlive(fragment);
  return linker.finish({linker.link(*fragment, {}, nullptr)[0]}, {});
}

}  // namespace

TEST_CASE("constants with the same hash do not share what is derived from them", "[runtime]") {
  const Tensor first = Tensor::full(DType::u8, {24}, 7);
  Tensor second = first;
  const size_t afterLastWord = structureOf(first).size() % 8;
  for (const size_t back : {16, 8}) flipMixedWord(&second.mutableBytes()[24 - afterLastWord - back]);
  REQUIRE(std::hash<std::string>()(structureOf(first)) == std::hash<std::string>()(structureOf(second)));

  const Invariants held({}, copying(first));
  CHECK(Invariants({}, copying(first)).addresses()[1] == held.addresses()[1]);
  CHECK(std::memcmp(Invariants({}, copying(second)).addresses()[1], second.bytes().data(), 24) == 0);
}
