#pragma once

#include "graph/copy.h"
#include "graph/model/model.h"

namespace dodiff {

/// The elements of a variable or a constant.
Tensor contentsOf(const Value& leaf);

/// For `Graph::setLeaves`: a variable or a constant, as `leaf` is one, with these contents.
Value leafLike(const Value& leaf, const Tensor& contents);

/// Builds an edited copy of a model: the caller copies or binds each old value, and `finish` does the rest.
class ModelCopy {
 public:
  explicit ModelCopy(const Model& model) : old(*model.graph), copier(old, *graph), model_(model) {}

  /// Adds a variable or constant with the contents of an old one. The memory is copied on write.
  ValueId addCopyOf(ValueId leaf, const std::string& name);

  /// The model with the new graph. A variable that is left unbound, or has become something else, loses its training
  /// state, and a trainer whose loss is left unbound is removed. The new graph takes the handles of the old one, once
  /// it is assigned to that.
  Model finish();

  ValueId copyOf(ValueId value) const { return copier({&value, 1})[0]; }

  const Graph& old;
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  GraphCopier copier;

 private:
  bool staysVariable(ValueId value) const { return copier.find(value) && graph->value(copyOf(value)).variable; }
  /// What the variables have become, and the copies that `addCopyOf` has made of them.
  std::set<ValueId> remapped(const std::set<ValueId>& variables) const;
  TrainingSetup remapped(TrainingSetup setup) const;
  void remap(Annotations& annotations) const;

  const Model& model_;
  /// The old leaf for each result of `addCopyOf`.
  std::map<ValueId, ValueId> originals_;
};

}  // namespace dodiff
