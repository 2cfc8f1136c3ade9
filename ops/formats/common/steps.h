#pragma once

// Steps that every importer takes.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <dodiff/sdvariable.h>

#include "graph/graph.h"
#include "graph/print/print.h"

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

/// Holds what the functions and subgraphs of one file expand to within the limits.
class Expansion {
 public:
  /// Lives while one function or subgraph is imported. Throws if that nests too deep, or its nodes are too many.
  class Level {
   public:
    Level(Expansion& expansion, size_t nodes);

   private:
    ScopedValue<int64_t> depth_;
  };

  /// Returns a tensor that was read from a node. Each expansion of that node makes a new copy, so they are added up.
  Tensor counted(Tensor tensor);

 private:
  int64_t depth_ = 0;
  uint64_t nodes_ = 0;
  uint64_t bytes_ = 0;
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

/// For formats that do not tell weights from constants. Integers, scalars and empty tensors are never weights.
bool canBeWeight(const Tensor& tensor);
/// `kind` is `variable` or `constant`.
SDVariable addStored(Graph& graph, const Tensor& tensor, VariableType kind);

/// The name of a value is its own, so one that has another name already is passed through `identity`.
SDVariable named(SDVariable variable, const std::string& name);

/// The i64 expressions over sizes that x was narrowed from, if it was. Otherwise x.
SDVariable asSizes(const SDVariable& x);

/// For sizes of which -1 stands for any.
Shape withFreeSizes(const Sizes& sizes);

}  // namespace dodiff
