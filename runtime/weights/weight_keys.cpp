#include "runtime/weights/weight_keys.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "graph/model/patterns.h"
#include "graph/model/sharing.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"

namespace dodiff {
namespace {

/// For each gate in ONNX's order, its place in PyTorch's. Empty for the other forms.
Sizes gatesOf(AliasForm form) {
  if (form == AliasForm::lstm) return {0, 3, 1, 2};
  if (form == AliasForm::gru) return {1, 0, 2};
  return form == AliasForm::rnn ? Sizes{0} : Sizes{};
}

/// In bands of columns, so that what is read of each row stays in the cache.
Tensor transposedCopy(const Tensor& matrix) {
  constexpr int64_t kBand = 64;
  const int64_t rows = matrix.shape()[1];
  const int64_t columns = matrix.shape()[0];
  Tensor result = Tensor::uninitialized(matrix.dataType(), {rows, columns});
  std::byte* target = result.mutableBytes().data();
  for (int64_t first = 0; first < columns && rows > 0; first += kBand) {
    const PerAxis sizes = {rows, std::min(kBand, columns - first)};
    copyElements(matrix.dataType(), matrix.bytes().data(), {sizes, {1, rows}, first * rows}, target,
                 {sizes, {columns, 1}, first});
  }
  return result;
}

/// An alias may come from a file, and so need not suit its value.
bool suits(const StoredForm& form, const Type& type) {
  const Sizes sizes = type.sizes();
  const int64_t gates = std::ssize(gatesOf(form.form));
  if (gates == 0) return !form.isTransposed || sizes.size() == 2;
  if (sizes.size() != 2 && sizes.size() != 3) return false;
  const int64_t rows = elementCount(std::span(sizes).first(2));
  return elementCount(sizes) > 0 && rows % (gates * std::ssize(form.keys)) == 0;
}

std::vector<StoredForm> formsByAliases(const Graph& graph, ValueId value) {
  std::vector<StoredForm> forms;
  for (const Alias& alias : graph.names().aliasesOf(value)) {
    const AliasForm form = formOf(alias);
    // What is folded is not the parameter, so it must not have that one's key.
    const std::string key(form == AliasForm::folded ? std::string_view(alias.name) : keyOf(alias));
    if (!gatesOf(form).empty() && !forms.empty() && forms.back().form == form) {
      forms.back().keys.push_back(key);
    } else {
      forms.push_back({{key}, form, alias.isTransposed && gatesOf(form).empty()});
    }
  }
  std::erase_if(forms, [&](const StoredForm& form) { return !suits(form, graph.type(value)); });
  if (forms.empty()) forms.emplace_back().keys = {graph.name(value)};
  return forms;
}

}  // namespace

Type StoredForm::arrayType(const Type& weight) const {
  Sizes sizes = weight.sizes();
  if (isTransposed) std::ranges::reverse(sizes);
  if (form == AliasForm::unsqueezed) sizes = {elementCount(sizes)};
  if (!gatesOf(form).empty()) sizes = joined(Sizes{sizes[0] * sizes[1] / std::ssize(keys)}, partOf(sizes, 2));
  return {weight.dtype, toShape(sizes)};
}

Tensor StoredForm::arrayOf(const Tensor& weight, size_t part) const {
  const Sizes sizes = arrayType(Type::of(weight)).sizes();
  const Sizes gates = gatesOf(form);
  if (gates.empty()) return (isTransposed ? transposedCopy(weight) : weight).reshape(sizes);
  Tensor array = Tensor::uninitialized(weight.dataType(), sizes);
  const size_t bytes = array.bytes().size() / gates.size();
  const std::byte* source = weight.bytes().data() + (part * array.bytes().size());
  for (size_t i = 0; i < gates.size(); ++i)
    std::memcpy(array.mutableBytes().data() + (gates[i] * bytes), source + (i * bytes), bytes);
  return array;
}

Tensor StoredForm::weightOf(std::span<const Tensor> arrays, const Type& weight) const {
  const Sizes gates = gatesOf(form);
  if (gates.empty())
    return (isTransposed ? transposedCopy(arrays[0]) : arrays[0]).castTo(weight.dtype).reshape(weight.sizes());
  Tensor result = Tensor::uninitialized(weight.dtype, weight.sizes());
  std::byte* target = result.mutableBytes().data();
  for (const Tensor& array : arrays) {
    const Tensor part = array.castTo(weight.dtype);
    const size_t bytes = part.bytes().size() / gates.size();
    for (const int64_t gate : gates) target = std::copy_n(part.bytes().data() + (gate * bytes), bytes, target);
  }
  return result;
}

std::vector<KeyedWeight> keyedWeights(const Graph& graph, std::span<const std::string> only,
                                      std::span<const std::string> exclude) {
  std::map<ValueId, KeyedWeight> weights;
  ValueIds named;
  for (const Node& node : graph.nodes()) {
    const ValueId value = node.outputs[0];
    const bool isNamed = graph.names().isChosen(value);
    if (isWeight(graph, value) || (node.is(kConstant) && isNamed)) {
      weights.emplace(value, KeyedWeight{value, formsByAliases(graph, value), isWeight(graph, value), only.empty()});
      named.push_back(value);
    } else if (isIdentity(node) && isNamed && node.origin.source.empty()) {
      // As `tieVariables` leaves it.
      const auto tied = weights.find(behindIdentities(graph, value));
      if (tied == weights.end()) continue;
      tied->second.forms = joined(tied->second.forms, formsByAliases(graph, value));
      named.push_back(value);
    }
  }
  const auto mark = [&](std::span<const std::string> patterns, bool isChosen) {
    for (const std::string& pattern : patterns) {
      for (const ValueId value : valuesMatching(pattern, graph, named, "weight"))
        weights.at(behindIdentities(graph, value)).isChosen = isChosen;
    }
  };
  mark(only, true);
  mark(exclude, false);
  return mapped(weights, [](const auto& entry) { return entry.second; });
}

bool mayOverflow(DType from, DType to) { return from != to && (byteSize(to) < byteSize(from) || to == DType::f16); }

bool isWithinRange(const Tensor& tensor, DType dtype) {
  if (!mayOverflow(tensor.dataType(), dtype)) return true;
  const auto infinities = [](const Tensor& floats) {
    const auto isInfinite = [](auto x) { return std::isinf(x); };
    if (floats.dataType() == DType::f64) return std::ranges::count_if(floats.values<double>(), isInfinite);
    const Tensor widened = floats.castTo(DType::f32);
    return std::ranges::count_if(widened.values<float>(), isInfinite);
  };
  const int64_t count = infinities(tensor.castTo(dtype));
  return count == 0 || count == infinities(tensor);
}

}  // namespace dodiff
