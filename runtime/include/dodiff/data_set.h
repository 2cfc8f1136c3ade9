#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <utility>
#include <variant>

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
/// request. A run resumes exactly if the batch follows from the request alone.
using BatchSource = std::function<std::optional<TensorMap>(const BatchRequest&)>;

/// Examples, as whole arrays or batch by batch.
///
/// Arrays have the names of the placeholders, and the examples along axis 0; one of rank 0 goes to every batch as it
/// is. Other arrays are ignored. Elements are converted to the placeholder's type, but to an integer type only if that
/// changes no value.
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
