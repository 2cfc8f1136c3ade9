#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "graph/op_def.h"

namespace dodiff {

/// The ops that a saved graph can name.
class OpRegistry {
 public:
  using Table = std::map<std::string, const OpDef*, std::less<>>;

  /// The definitions must outlive the registry. Throws if a name is taken or a definition lacks a needed rule.
  void add(std::initializer_list<const OpDef*> ops);
  /// Null if there is none.
  const OpDef* find(std::string_view name) const;
  const Table& all() const { return ops_; }

 private:
  Table ops_;
};

}  // namespace dodiff
