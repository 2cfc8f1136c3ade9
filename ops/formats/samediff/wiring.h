#pragma once

#include <map>
#include <set>

#include "ops/formats/common/dataflow/dataflow.h"
#include "ops/formats/samediff/flat_file.h"

namespace dodiff::nd4j {

/// How the ops and variables of a file are connected.
class Wiring {
 public:
  /// Throws if an id is undefined or taken twice, there is a cycle, or the frames are not well nested.
  explicit Wiring(const flat::Graph& file);

  /// First a step for each op, under the number that it has in `nodes`. All that lie outside of frames are results.
  const dataflow::Dataflow& steps() const { return *steps_; }
  const std::vector<const flat::Node*>& nodes() const { return nodes_; }
  /// The variables that an op gives.
  const std::vector<const flat::Variable*>& resultsOf(size_t node) const { return results_[node]; }
  /// Whether a result of the op is a TensorArray or its flow, whose declared type means nothing.
  bool givesList(size_t node) const { return listOps_.contains(node); }
  /// The variables that no op gives, by their steps. Constants that hold strings are left out.
  const std::map<size_t, const flat::Variable*>& leaves() const { return leaves_; }
  /// Those of the variables.
  std::set<std::string_view> names() const;
  /// The results outside of frames that no op reads.
  const dataflow::Edges& outputs() const { return outputs_; }

 private:
  /// A value's producer, and its place among that one's results.
  using Key = std::pair<int32_t, int32_t>;

  static Key keyOf(const flat::ValueId* id);
  /// For what the size of the file does not bound: the gaps among results, and lists that many tables point to.
  void count(size_t entries);
  void declare(const flat::Variable& variable, const std::map<int32_t, size_t>& producers, dataflow::Steps& steps);
  dataflow::StepIds stepsNamed(const flatbuffers::Vector<flatbuffers::Offset<flatbuffers::String>>* names);
  void addControlInputs(const std::vector<const flat::Variable*>& variables, dataflow::Steps& steps);
  dataflow::Edges inputsOf(size_t node);
  void restorePivots(dataflow::Steps& steps) const;
  void threadLists(dataflow::Steps& steps);

  std::vector<const flat::Node*> nodes_;
  std::vector<std::vector<const flat::Variable*>> results_;
  uint64_t entryCount_ = 0;
  std::map<size_t, const flat::Variable*> leaves_;
  std::map<Key, dataflow::Edge> values_;
  /// Only an Assert may read these constants, for a message that is left out here.
  std::set<Key> strings_;
  std::set<Key> isRead_;
  /// The step of each variable.
  std::map<std::string_view, size_t> names_;
  std::set<size_t> listOps_;
  dataflow::Edges outputs_;
  std::unique_ptr<const dataflow::Dataflow> steps_;
};

}  // namespace dodiff::nd4j
