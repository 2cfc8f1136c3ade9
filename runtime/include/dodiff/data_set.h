#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <dodiff/tensor.h>

namespace dodiff {

/// Which batch a `BatchSource` is asked for. Within an epoch, the requests come in order.
struct BatchRequest {
  /// Both count from 0. Validation and evaluation always ask for epoch 0.
  int64_t epoch = 0;
  int64_t index = 0;
  /// For the source's own shuffling. It changes from epoch to epoch, and is the same on all ranks.
  uint64_t seed = 0;
  /// Each of several ranks has to return its own share of the batch.
  int rank = 0;
  int rankCount = 1;
};

/// Returns a batch, or nothing for each index from the end of the epoch on. Its memory may be borrowed until the next
/// request. A run resumes exactly if the batch follows from the request alone. The arrays may differ in length, as a
/// graph's nodes and edges do.
using BatchSource = std::function<std::optional<TensorMap>(const BatchRequest&)>;

/// For arrays of sequences, by name, the value that pads them.
using Padding = std::map<std::string, double>;

/// Makes the arrays of a data set or a batch from single examples, which have no batch axis. Arrays that differ in the
/// size of their axis 0, and those that `padding` names, become ragged; the others are stacked. Examples that are moved
/// in are freed as it goes. Throws if there is none, or if they differ in any other way.
DODIFF_API TensorMap collate(std::vector<TensorMap> examples, const Padding& padding = {});

/// Examples, as whole arrays or batch by batch.
///
/// Arrays have the names of the placeholders, and the examples along axis 0; one of rank 0 goes to every batch as it
/// is. Other arrays are ignored. Elements are converted to the placeholder's type, but to an integer type only if that
/// changes no value.
///
/// An array "x" is ragged if there is an array "x.lengths", with an integer for each example. It then holds the
/// sequences end to end, and each batch is padded at the end: to its longest sequence, or to the placeholder's size.
/// The padding is the scalar "x.padding". By default it is 0, or for labels the `ignoreIndex` of their loss. Other
/// targets have no default, and `fit` throws rather than train on their padding.
class DataSet {
 public:
  using Content = std::variant<TensorMap, BatchSource>;

  /// For a loss without placeholders, which makes one step in each epoch.
  DataSet() = default;
  DataSet(TensorMap arrays) : content_(std::move(arrays)) {}
  DataSet(std::initializer_list<TensorMap::value_type> arrays) : content_(TensorMap(arrays)) {}
  template <std::invocable<const BatchRequest&> Source>
  DataSet(Source source) : content_(BatchSource(std::move(source))) {}

  const Content& content() const { return content_; }

 private:
  Content content_;
};

}  // namespace dodiff
