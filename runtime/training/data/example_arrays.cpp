#include "runtime/training/data/example_arrays.h"

#include <algorithm>
#include <ranges>

#include <dodiff/array_io.h>
#include <dodiff/data_set.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/chunks.h"
#include "runtime/training/data/examples.h"

namespace dodiff {
namespace {

/// An array that is padded already may have lengths too, for a placeholder of their own. It has its placeholder's rank.
bool isRagged(const TensorMap& arrays, const std::string& name, const BatchFeeds& feeds) {
  const std::string lengths = lengthsNameOf(name);
  if (!arrays.contains(lengths)) return false;
  const Type* type = feeds.typeOf(name);
  return feeds.typeOf(lengths) == nullptr || type == nullptr || !type->shape ||
         std::ssize(*type->shape) != arrayNamed(arrays, name).rank();
}

/// Padding with 0 then makes it the mask of its sequences.
bool holdsOnlyOnes(const Tensor& array) {
  bool onlyOnes = true;
  forEachChunk(array, [&](const Tensor& chunk, int64_t /*start*/) {
    const auto isOne = [](double value) { return value == 1; };
    onlyOnes = onlyOnes && std::ranges::all_of(chunk.castTo(DType::f64).values<double>(), isOne);
  });
  return onlyOnes;
}

/// The size of the placeholder's axis 1.
std::optional<Dim> declaredLength(const BatchFeeds& feeds, const std::string& name) {
  const Type* type = feeds.typeOf(name);
  return type != nullptr && type->shape ? std::optional(type->shape->at(1)) : std::nullopt;
}

}  // namespace

bool hasSequences(const TensorMap& arrays) {
  return std::ranges::any_of(arrays, [](const auto& entry) { return entry.first.ends_with(lengthsNameOf("")); });
}

ExampleArrays::ExampleArrays(const TensorMap& arrays, const BatchFeeds& feeds) : names_(feeds.arrayNames()) {
  for (const std::string& name : names_) {
    if (isRagged(arrays, name, feeds)) {
      addRagged(arrays, name, feeds);
    } else {
      dense_[name] = arrayNamed(arrays, name);
    }
  }
  formGroups(feeds);
  fixLengths(feeds);
}

void ExampleArrays::addRagged(const TensorMap& arrays, const std::string& name, const BatchFeeds& feeds) {
  Sequences sequences(arrays, name);
  const Tensor& values = sequences.values();
  const Type* type = feeds.typeOf(name);
  if (type != nullptr && type->shape && std::ssize(*type->shape) != values.rank() + 1) {
    fail("the array {:?} has lengths, so its batches have {} axes, but its placeholder is {}", name, values.rank() + 1,
         *type);
  }
  const DType ownType = isFloat(values.dataType()) ? values.dataType() : DType::i64;
  const std::string paddingName = paddingNameOf(name);
  const BatchFeeds::Target* target = feeds.target(name);
  Tensor padding = Tensor::scalar(target != nullptr ? target->ignored.value_or(0) : 0);
  if (arrays.contains(paddingName)) padding = arrays.at(paddingName);
  if (padding.size() != 1) fail("the array {:?} is {}, but needs to be one number", paddingName, Type::of(padding));
  padding = convertArray(padding, type != nullptr ? type->dtype : ownType, paddingName);
  const bool mayPad = arrays.contains(paddingName) || target == nullptr || target->ignored || holdsOnlyOnes(values);

  if (!ragged_.empty() && sequences.count() != ragged_.begin()->second.sequences.count()) {
    fail("the array {:?} has {} examples, but {:?} has {}", name, sequences.count(), ragged_.begin()->first,
         ragged_.begin()->second.sequences.count());
  }
  ragged_.emplace(name, Ragged{std::move(sequences), std::move(padding), mayPad, ragged_.size()});
}

void ExampleArrays::formGroups(const BatchFeeds& feeds) {
  for (const auto& [name, array] : ragged_) {
    const std::optional<Dim> length = declaredLength(feeds, name);
    for (const auto& [otherName, other] : ragged_) {
      const bool sharesSize = length && !length->isNumber() && length == declaredLength(feeds, otherName);
      if (other.group == array.group || (!sharesSize && !array.sequences.hasLengthsOf(other.sequences))) continue;
      const size_t merged = other.group;
      for (Ragged& member : ragged_ | std::views::values) {
        if (member.group == merged) member.group = array.group;
      }
    }
  }
}

/// A length is fixed by a number in the placeholder, by a dense array that has the same named size, or by either for
/// another array of the group.
void ExampleArrays::fixLengths(const BatchFeeds& feeds) {
  std::map<size_t, int64_t> ofGroups;
  for (auto& [name, array] : ragged_) {
    const std::optional<Dim> length = declaredLength(feeds, name);
    if (length && length->isNumber()) array.fixedLength = length->number();
    for (const auto& [denseName, dense] : dense_) {
      const Type* type = feeds.typeOf(denseName);
      if (!length || array.fixedLength || type == nullptr || !type->shape) continue;
      const auto axis = std::ranges::find(*type->shape, *length) - type->shape->begin();
      if (axis > 0 && axis < std::min<int64_t>(std::ssize(*type->shape), dense.rank()))
        array.fixedLength = dense.shape()[axis];
    }
    if (array.fixedLength) ofGroups.emplace(array.group, *array.fixedLength);
  }
  for (auto& [name, array] : ragged_) {
    if (!array.fixedLength && ofGroups.contains(array.group)) array.fixedLength = ofGroups.at(array.group);
    if (!array.fixedLength || array.sequences.count() == 0) continue;
    const size_t longest = array.sequences.shortestAndLongest().second;
    if (array.sequences.lengthOf(longest) > *array.fixedLength) {
      fail("example {} has the length {} in the array {:?}, but the placeholders take {} at most", longest,
           array.sequences.lengthOf(longest), name, *array.fixedLength);
    }
  }
}

int64_t ExampleArrays::count() const {
  int64_t examples = 1;
  const std::string* first = nullptr;
  for (const std::string& name : names_) {
    if (array(name).rank() == 0) continue;
    const int64_t own = sequences(name) != nullptr ? sequences(name)->count() : array(name).shape()[0];
    if (first != nullptr && own != examples) {
      fail("the array {:?} has {} examples, but {:?} has {}; an array of sequences needs their lengths, as NAME{}",
           name, own, *first, examples, lengthsNameOf(""));
    }
    first = &name;
    examples = own;
  }
  return examples;
}

const Tensor& ExampleArrays::array(const std::string& name) const {
  return sequences(name) != nullptr ? sequences(name)->values() : dense_.at(name);
}

const Sequences* ExampleArrays::sequences(const std::string& name) const {
  return ragged_.contains(name) ? &ragged_.at(name).sequences : nullptr;
}

size_t ExampleArrays::exampleAt(const std::string& name, size_t position) const {
  const Tensor& values = array(name);
  const int64_t row = values.rank() == 0 ? 0 : static_cast<int64_t>(position) / (values.size() / values.shape()[0]);
  return sequences(name) != nullptr ? sequences(name)->exampleAt(row) : row;
}

int64_t ExampleArrays::lengthOf(size_t example) const {
  int64_t total = 0;
  for (const Ragged& array : ragged_ | std::views::values) total += array.sequences.lengthOf(example);
  return total;
}

Shape ExampleArrays::batchShape(const std::string& name) const {
  Shape shape = toShape(array(name).shape());
  if (const auto found = ragged_.find(name); found != ragged_.end()) {
    const Ragged& ragged = found->second;
    shape.insert(shape.begin() + 1,
                 ragged.fixedLength ? Dim(*ragged.fixedLength) : Dim(fmt::format("length{}", ragged.group)));
  }
  if (!shape.empty()) shape[0] = "examples";
  return shape;
}

/// At least 1, since many ops are undefined on an empty axis.
int64_t ExampleArrays::paddedLength(const Ragged& array, std::span<const size_t> chosen) const {
  if (array.fixedLength) return *array.fixedLength;
  int64_t longest = 1;
  for (const Ragged& member : ragged_ | std::views::values) {
    if (member.group != array.group) continue;
    for (const size_t example : chosen) longest = std::max(longest, member.sequences.lengthOf(example));
  }
  return longest;
}

void ExampleArrays::checkPadding(std::span<const size_t> chosen) const {
  for (const auto& [name, array] : ragged_) {
    if (array.mayPad) continue;
    const int64_t length = paddedLength(array, chosen);
    if (std::ranges::all_of(chosen, [&](size_t example) { return array.sequences.lengthOf(example) == length; }))
      continue;
    fail(
        "the loss reads the array {0:?} and ignores none of its values, so its padding would become targets; give the "
        "loss an ignoreIndex, or else mask the padding there and choose its value, as the array {1:?} or with --pad "
        "{0}=VALUE",
        name, paddingNameOf(name));
  }
}

TensorMap ExampleArrays::select(std::span<const size_t> chosen) const {
  TensorMap batch = examplesOf(dense_, chosen);
  for (const auto& [name, array] : ragged_)
    batch[name] = array.sequences.padded(chosen, paddedLength(array, chosen), array.padding);
  return batch;
}

TensorMap ExampleArrays::whole() const {
  TensorMap batch = dense_;
  if (ragged_.empty()) return batch;
  const std::vector<size_t> all = firstExamples(ragged_.begin()->second.sequences.count());
  checkPadding(all);
  for (const auto& [name, array] : ragged_)
    batch[name] = array.sequences.padded(all, paddedLength(array, all), array.padding);
  return batch;
}

}  // namespace dodiff
