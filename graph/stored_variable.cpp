#include "graph/stored_variable.h"

#include <atomic>

namespace dodiff {
namespace {

uint64_t nextVersion() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

}  // namespace

StoredVariable::StoredVariable(const StoredVariable& other) : type_(other.type_), version_(other.version_) {
  const std::scoped_lock lock(other.mutex_);
  value_ = other.value_;
  restore_ = other.restore_;
}

Tensor StoredVariable::value() const {
  const std::scoped_lock lock(mutex_);
  return restore_ ? restore_() : value_;
}

const Tensor& StoredVariable::resident() {
  const std::scoped_lock lock(mutex_);
  if (restore_) value_ = restore_();
  restore_ = nullptr;
  isResident_ = true;
  return value_;
}

void StoredVariable::keepPacked(std::function<Tensor()> restore) {
  const std::scoped_lock lock(mutex_);
  if (isResident_) return;
  restore_ = std::move(restore);
  value_ = {};
}

void StoredVariable::set(const Tensor& value) {
  value_ = retained(value);
  type_ = Type::of(value_);
  version_ = nextVersion();
  restore_ = nullptr;
  isResident_ = false;
}

std::span<std::byte> StoredVariable::beginWrite() {
  if (!isResident_) resident();
  version_ = nextVersion();
  return value_.mutableBytes();
}

}  // namespace dodiff
