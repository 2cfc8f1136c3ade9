#include <algorithm>
#include <numeric>
#include <ranges>

#include <fmt/ranges.h>

#include <dodiff/data_set.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/type.h"
#include "runtime/training/data/sequences.h"

namespace dodiff {
namespace {

/// Throws unless all have the names and types of the first, apart from the sizes of axis 0.
void checkAlike(const std::vector<TensorMap>& examples) {
  const TensorMap& first = examples[0];
  for (size_t i = 0; i < examples.size(); ++i) {
    if (!std::ranges::equal(examples[i] | std::views::keys, first | std::views::keys)) {
      fail("example {} has the arrays {}, but example 0 has {}", i, examples[i] | std::views::keys,
           first | std::views::keys);
    }
    for (const auto& [name, array] : examples[i]) {
      const Tensor& model = first.at(name);
      if (array.dataType() == model.dataType() && array.rank() == model.rank() &&
          partOf(array.shape(), 1) == partOf(model.shape(), 1))
        continue;
      fail("the array {:?} is {} in example {}, but {} in example 0; only the size of axis 0 may differ", name,
           Type::of(array), i, Type::of(model));
    }
  }
}

/// Moves the examples' arrays of that name into one of this shape.
Tensor concatenated(std::vector<TensorMap>& examples, const std::string& name, Sizes shape) {
  Tensor all = Tensor::uninitialized(examples[0].at(name).dataType(), std::move(shape));
  auto next = all.mutableBytes().begin();
  for (TensorMap& example : examples) next = std::ranges::copy(example.extract(name).mapped().bytes(), next).out;
  return all;
}

}  // namespace

TensorMap collate(std::vector<TensorMap> examples, const Padding& padding) {
  if (examples.empty()) fail("there are no examples to collate");
  checkAlike(examples);
  const std::vector<std::string> names = mapped(examples[0], [](const auto& entry) { return entry.first; });
  TensorMap arrays;
  for (const auto& [name, value] : padding) {
    if (!examples[0].contains(name)) fail("there is no array {:?} to pad; the arrays are {}", name, names);
    if (examples[0].at(name).rank() == 0) fail("the array {:?} has no axis to pad", name);
    arrays[paddingNameOf(name)] = Tensor::scalar(value);
  }
  for (const std::string& name : names) {
    Sizes shape = examples[0].at(name).shape();
    const auto differs = [&](const TensorMap& example) { return example.at(name).shape() != shape; };
    if (padding.contains(name) || std::ranges::any_of(examples, differs)) {
      const Sizes lengths = mapped(examples, [&](const TensorMap& example) { return example.at(name).shape()[0]; });
      arrays[lengthsNameOf(name)] = toTensor(lengths);
      shape[0] = std::reduce(lengths.begin(), lengths.end());
    } else {
      shape.insert(shape.begin(), std::ssize(examples));
    }
    arrays[name] = concatenated(examples, name, std::move(shape));
  }
  return arrays;
}

}  // namespace dodiff
