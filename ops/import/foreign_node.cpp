#include "ops/import/foreign_node.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "graph/convert.h"
#include "graph/fail.h"
#include "graph/graph.h"

namespace dodiff {

ForeignNode::ForeignNode(Graph& graph, int64_t version, Variables inputs, std::vector<bool> wanted,
                         ForeignAttributes attributes)
    : graph_(&graph),
      version_(version),
      inputs_(std::move(inputs)),
      wanted_(std::move(wanted)),
      attributes_(std::move(attributes)) {}

const SDVariable& ForeignNode::operator[](size_t index) const {
  if (!hasInput(index)) fail("its input {} is missing", index);
  return inputs_[index];
}

SDVariable ForeignNode::inputOrAttribute(size_t index, std::string_view name) const {
  if (hasInput(index) || !has(name)) return optional(index);
  if (const auto* number = std::get_if<int64_t>(&find(name))) return constant(Tensor::scalar(*number));
  return constant(toTensor(attr<Sizes>(name)));
}

std::string ForeignNode::text(std::string_view name, const std::string& fallback) const {
  return has(name) ? attr<std::string>(name) : fallback;
}

Sizes ForeignNode::integers(std::string_view name, const Sizes& fallback) const {
  return has(name) ? attr<Sizes>(name) : fallback;
}

SDVariable ForeignNode::constant(const Tensor& tensor) const { return graph_->handle(graph_->addConstant(tensor)); }

const ForeignAttribute& ForeignNode::find(std::string_view name) const {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) fail("its attribute {:?} is missing", name);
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
