// The entry points for libFuzzer. DODIFF_READER names the target.

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/mutator.h"
#include "tests/fuzz/readers.h"

using namespace dodiff::test;

namespace {

const Reader& target() {
  static const char* const name = std::getenv("DODIFF_READER");
  return Reader::named(name != nullptr ? name : "");
}

std::string_view textOf(const uint8_t* data, size_t size) { return {reinterpret_cast<const char*>(data), size}; }

/// The size of what has been written, or 0 if there is nothing that fits.
size_t deliver(const std::optional<std::string>& bytes, uint8_t* out, size_t capacity) {
  if (!bytes || bytes->size() > capacity) return 0;
  return std::ranges::copy(*bytes, out).out - out;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target().tryOn(textOf(data, size));
  return 0;
}

/// One change in three is libFuzzer's own, to the bytes.
size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  const std::string_view bytes = textOf(data, size);
  const size_t written =
      seed % 3 == 0 ? 0 : deliver(withChangedFields(target().name, bytes, bytes, seed), data, capacity);
  return written > 0 ? written : LLVMFuzzerMutate(data, size, capacity);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* donor, size_t donorSize, uint8_t* out,
                                 size_t capacity, unsigned seed) {
  return deliver(withChangedFields(target().name, textOf(data, size), textOf(donor, donorSize), seed), out, capacity);
}
}
// NOLINTEND(readability-identifier-naming)
