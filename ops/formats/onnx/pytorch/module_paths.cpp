#include "ops/formats/onnx/pytorch/module_paths.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "graph/model/aliases.h"
#include "graph/support/lists.h"

namespace dodiff::onnx_ops {
namespace {

CallScope dottedParts(std::string_view path) { return absl::StrSplit(path, '.', absl::SkipEmpty()); }

/// "fc" for "fc_1".
std::string_view withoutCallNumber(std::string_view part) {
  const size_t end = part.find_last_not_of("0123456789");
  return end != std::string_view::npos && end + 1 < part.size() && part[end] == '_' ? part.substr(0, end) : part;
}

/// Where in `path` each part of the scope is, as late as possible. Nothing unless all are there, in order.
std::optional<std::vector<size_t>> placesIn(const CallScope& path, const CallScope& scope) {
  std::vector<size_t> places(scope.size());
  size_t left = scope.size();
  for (size_t place = path.size(); place-- > 0 && left > 0;) {
    const std::string& part = scope[left - 1];
    if (path[place] == part || (left == scope.size() && path[place] == withoutCallNumber(part))) places[--left] = place;
  }
  return left == 0 ? std::optional(places) : std::nullopt;
}

}  // namespace

std::optional<CallScope> callScopeOf(std::string_view nodeName) {
  // No model nests so deep, and each prefix of a scope is kept.
  constexpr size_t kLongestName = 1000;
  if (!nodeName.starts_with('/') || nodeName.size() > kLongestName) return std::nullopt;
  CallScope scope;
  std::string parent;
  for (std::string_view call : absl::StrSplit(nodeName.substr(0, nodeName.rfind('/')), '/', absl::SkipEmpty())) {
    const std::string prefix = std::exchange(parent, std::string(call)) + '.';
    if (call.starts_with(prefix)) call.remove_prefix(prefix.size());
    scope = joined(std::move(scope), dottedParts(call));
  }
  return scope;
}

bool repeats(const CallScope& later, const CallScope& first) {
  return !later.empty() && later.size() == first.size() && std::equal(later.begin(), later.end() - 1, first.begin()) &&
         withoutCallNumber(later.back()) == first.back();
}

bool liesIn(std::string_view module, const CallScope& scope) {
  return placesIn(dottedParts(module), scope).has_value();
}

void ModulePaths::learn(const CallScope& scope, std::string_view module) {
  const CallScope path = dottedParts(module);
  const std::optional<std::vector<size_t>> places = placesIn(path, scope);
  if (scope.empty() || !places || places->back() + 1 != path.size()) return;
  for (size_t i = 0; i < scope.size(); ++i)
    paths_[partOf(scope, 0, i + 1)].insert(absl::StrJoin(partOf(path, 0, (*places)[i] + 1), "."));
}

std::string ModulePaths::of(const CallScope& scope) const {
  if (scope.empty()) return "";
  const auto found = paths_.find(scope);
  if (found != paths_.end() && found->second.size() == 1) return *found->second.begin();
  return keyIn(of(partOf(scope, 0, scope.size() - 1)), scope.back());
}

}  // namespace dodiff::onnx_ops
