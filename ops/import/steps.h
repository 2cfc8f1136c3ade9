#pragma once

// Steps that every importer takes.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <dodiff/sdvariable.h>

#include "graph/print.h"

namespace dodiff {

/// Gathers the ops of a file that have no translator, so that one error can list them all.
class UnsupportedOps {
 public:
  void add(const std::string& op, const std::string& node);
  /// Throws `UnsupportedModel` if there is any, with what `describe` says about the file.
  void check(const std::function<Overview()>& describe) const;

 private:
  struct Occurrences {
    size_t count = 0;
    std::string example;
  };
  std::map<std::string, Occurrences> ops_;
};

/// That a node reads a value of another, by that one's number.
struct Dependency {
  size_t producer;
  std::string_view value;
};

/// Of `count` nodes, the `roots` and those that they need: each after its producers, and otherwise in the roots' order.
/// Throws if there is a cycle.
std::vector<size_t> dependencyOrder(size_t count, const std::vector<size_t>& roots,
                                    const std::function<std::vector<Dependency>(size_t)>& dependenciesOf);
/// The same for all nodes.
std::vector<size_t> dependencyOrder(size_t count, const std::function<std::vector<Dependency>(size_t)>& dependenciesOf);

/// The name of a value is its own, so one that has a name already is passed through `identity`.
SDVariable named(SDVariable variable, const std::string& name);

/// For sizes of which -1 stands for any.
Shape withFreeSizes(const Sizes& sizes);

}  // namespace dodiff
