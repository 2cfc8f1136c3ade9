#include "ops/formats/common/foreign_node.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "graph/graph.h"
#include "graph/support/fail.h"
#include "graph/tensor/convert.h"

namespace dodiff {

ForeignNode::ForeignNode(Graph& graph, int64_t version, Variables inputs, std::vector<bool> wanted,
                         ForeignAttributes attributes)
    : graph_(&graph),
      version_(version),
      inputs_(std::move(inputs)),
      wanted_(std::move(wanted)),
      attributes_(std::move(attributes)),
      readInputs_(inputs_.size()) {}

ForeignNode ForeignNode::withInputs(Variables inputs) const {
  return {*graph_, version_, std::move(inputs), wanted_, attributes_};
}

const Variables& ForeignNode::inputs() const {
  readInputs_.assign(inputs_.size(), true);
  return inputs_;
}

const SDVariable& ForeignNode::operator[](size_t index) const {
  if (!hasInput(index)) fail("its input {} is missing", index);
  readInputs_[index] = true;
  return inputs_[index];
}

SDVariable ForeignNode::inputOrAttribute(size_t index, std::string_view name) const {
  if (hasInput(index) || !has(name)) return optional(index);
  if (const auto* number = std::get_if<int64_t>(&find(name))) return constant(Tensor::scalar(*number));
  return constant(toTensor(attr<Sizes>(name)));
}

bool ForeignNode::hasSubgraph() const {
  return std::ranges::any_of(attributes_,
                             [](const auto& entry) { return std::holds_alternative<Subgraph>(entry.second); });
}

std::string ForeignNode::text(std::string_view name, const std::string& fallback) const {
  return has(name) ? attr<std::string>(name) : fallback;
}

Sizes ForeignNode::integers(std::string_view name, const Sizes& fallback) const {
  return has(name) ? attr<Sizes>(name) : fallback;
}

void ForeignNode::ignore(std::string_view name) const { readAttributes_.emplace(name); }

void ForeignNode::ignoreInput(size_t index) const {
  if (index < readInputs_.size()) readInputs_[index] = true;
}

void ForeignNode::checkAllWasRead(const std::function<bool(std::string_view)>& changesNothing) const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (hasInput(i) && !readInputs_[i]) fail("its input {} is not supported", i);
  }
  for (const auto& [name, value] : attributes_) {
    if (!readAttributes_.contains(name) && !changesNothing(name)) fail("its attribute {:?} is not supported", name);
  }
}

SDVariable ForeignNode::constant(const Tensor& tensor) const { return graph_->handle(graph_->addConstant(tensor)); }

const ForeignAttribute& ForeignNode::find(std::string_view name) const {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) fail("its attribute {:?} is missing", name);
  readAttributes_.insert(found->first);
  return found->second;
}

void ForeignNode::refuseKind(std::string_view name) { fail("its attribute {:?} has the wrong type", name); }

size_t ForeignNode::indexAmong(std::string_view name, const Strings& choices) const {
  const std::string given = text(name, choices.front());
  const auto found = std::ranges::find(choices, given);
  if (found == choices.end()) fail("its attribute {:?} is {:?}, but it must be one of {}", name, given, choices);
  return found - choices.begin();
}

}  // namespace dodiff
