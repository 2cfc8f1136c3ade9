#pragma once

#include <map>

#include "runtime/jit/backend.h"
#include "runtime/jit/iteration_space.h"

namespace dodiff::jit {

/// A loop's body, translated and compiled. It runs blocks of any size.
struct LoopCode {
  Program program;
  Backend backend;
  std::shared_ptr<const CompiledProgram> compiled;
};

/// Keeps the code of loops from one size to the next. New sizes need new code only if they change how an operand is
/// accessed, as when an axis of size 1 turns a row into a scalar.
class CodeCache {
 public:
  /// The body has to outlive the cache.
  std::shared_ptr<const LoopCode> get(const Graph& body, std::span<const Stream> streams, Backend backend);

 private:
  struct Key {
    auto operator<=>(const Key&) const = default;

    const Graph* body;
    Backend backend;
    std::vector<std::pair<Access, Opcode>> accesses;
  };

  std::map<Key, std::shared_ptr<const LoopCode>> codes_;
};

}  // namespace dodiff::jit
