// The entry point for libFuzzer. DODIFF_READER names the target.

#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/readers.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const name = std::getenv("DODIFF_READER");
  dodiff::test::Reader::named(name != nullptr ? name : "").tryOn({reinterpret_cast<const char*>(data), size});
  return 0;
}
