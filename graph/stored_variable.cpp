#include "graph/stored_variable.h"

#include <atomic>

namespace dodiff {
namespace {

uint64_t nextVersion() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

}  // namespace

void StoredVariable::set(const Tensor& value) {
  value_ = retained(value);
  version_ = nextVersion();
}

std::span<std::byte> StoredVariable::beginWrite() {
  version_ = nextVersion();
  return value_.mutableBytes();
}

}  // namespace dodiff
