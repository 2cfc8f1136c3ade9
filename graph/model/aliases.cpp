#include "graph/model/aliases.h"

#include <array>

namespace dodiff {
namespace {

/// In the order of AliasForm.
constexpr std::array<std::string_view, 6> kFormSuffixes = {"", ":unsqueezed", ":folded", ":rnn", ":gru", ":lstm"};

std::string_view suffixOf(AliasForm form) { return kFormSuffixes.at(static_cast<size_t>(form)); }

}  // namespace

Alias aliasFor(std::string_view key, AliasForm form) { return {std::string(key).append(suffixOf(form))}; }

std::string_view keyOf(const Alias& alias) {
  return std::string_view(alias.name).substr(0, alias.name.size() - suffixOf(formOf(alias)).size());
}

AliasForm formOf(const Alias& alias) {
  for (size_t form = 1; form < kFormSuffixes.size(); ++form) {
    if (alias.name.ends_with(kFormSuffixes[form])) return static_cast<AliasForm>(form);
  }
  return AliasForm::plain;
}

std::string_view moduleOf(std::string_view key) {
  const size_t dot = key.rfind('.');
  return key.substr(0, dot == std::string_view::npos ? 0 : dot);
}

std::string keyIn(std::string_view module, std::string_view parameter) {
  return std::string(module).append(module.empty() ? "" : ".").append(parameter);
}

bool isWeight(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (!node.is(kConstant)) return node.is(kVariable);
  const Tensor& tensor = *graph.value(value).constant;
  const bool isNamedArray = graph.names().isChosen(value) && isFloat(tensor.dataType()) && tensor.rank() > 0;
  return (isNamedArray && tensor.size() > 0) || !graph.names().aliasesOf(value).empty();
}

}  // namespace dodiff
