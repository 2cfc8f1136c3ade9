#include "runtime/exec/feeds.h"

#include <algorithm>
#include <map>

#include <fmt/ranges.h>

#include "graph/support/fail.h"
#include "graph/support/suggestion.h"

namespace dodiff {

Feeds::Feeds(const Graph& graph, std::set<std::string> ignored) : known_(std::move(ignored)) {
  std::map<std::string, InputAxis> firstUses;
  for (const ValueId input : graph.inputs()) {
    const Shape shape = graph.type(input).shape.value_or(Shape{});
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::optional<std::string> name = shape[axis].name();
      if (!name) continue;
      const InputAxis here{names_.size(), axis};
      if (const auto [first, isNew] = firstUses.emplace(*name, here); !isNew)
        sameNamed_.emplace_back(first->second, here);
    }
    names_.push_back(graph.name(input));
    types_.push_back(graph.type(input));
  }
  known_.insert(names_.begin(), names_.end());
}

std::vector<Tensor> Feeds::inOrder(const TensorMap& feeds, std::span<const std::optional<Tensor>> given) const {
  for (const auto& feed : feeds) {
    if (!known_.contains(feed.first))
      fail("there is no input named {:?}; the inputs are {}{}", feed.first, names_, suggestion(feed.first, names_));
  }
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < names_.size(); ++i) {
    if (i < given.size() && given[i]) {
      inputs.push_back(*given[i]);
      continue;
    }
    const auto feed = feeds.find(names_[i]);
    if (feed == feeds.end()) fail("input {:?} was not given; it needs {}", names_[i], types_[i]);
    inputs.push_back(feed->second);
  }
  return inputs;
}

std::optional<int64_t> Feeds::sizeIn(const TensorMap& feeds, const Dim& size) const {
  for (size_t i = 0; i < names_.size(); ++i) {
    const auto feed = feeds.find(names_[i]);
    if (feed == feeds.end() || !types_[i].shape) continue;
    const Shape& shape = *types_[i].shape;
    const auto axis = std::ranges::find(shape, size);
    if (axis == shape.end()) continue;
    checkOne(feed->second, i);
    return feed->second.shape()[axis - shape.begin()];
  }
  return std::nullopt;
}

void Feeds::checkOne(const Tensor& tensor, size_t input) const {
  const auto& [dtype, shape] = types_[input];
  const auto allows = [](const Dim& dim, int64_t size) { return !dim.isNumber() || dim.number() == size; };
  if (tensor.dataType() == dtype && (!shape || std::ranges::equal(*shape, tensor.shape(), allows))) return;
  fail("input {:?} is {}, but it needs {}", names_[input], Type::of(tensor), types_[input]);
}

void Feeds::check(std::span<const Tensor> inputs) const {
  if (inputs.size() != names_.size()) fail("got {} inputs, but the inputs are {}", inputs.size(), names_);
  for (size_t i = 0; i < inputs.size(); ++i) checkOne(inputs[i], i);
  for (const auto& [a, b] : sameNamed_) {
    const int64_t first = inputs[a.input].shape()[a.axis];
    const int64_t second = inputs[b.input].shape()[b.axis];
    if (first == second) continue;
    fail("input {:?} is {}, but it needs {}, and axis {} of input {:?} makes that size {}", names_[b.input],
         Type::of(inputs[b.input]), types_[b.input], a.axis, names_[a.input], first);
  }
}

std::set<std::string> placeholderNames(const Graph& graph) {
  std::set<std::string> names;
  for (const ValueId input : graph.inputs()) names.insert(graph.name(input));
  return names;
}

}  // namespace dodiff
