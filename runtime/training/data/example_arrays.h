#pragma once

#include "runtime/training/data/batch_feeds.h"
#include "runtime/training/data/sequences.h"

namespace dodiff {

/// The arrays that some placeholders need, dense or ragged. It cuts batches out of them, and pads those.
class ExampleArrays {
 public:
  /// Throws if one is missing, or if sequences do not fit their lengths or their placeholder.
  ExampleArrays(const TensorMap& arrays, const BatchFeeds& feeds);

  /// The number of examples, which is 1 if no array has an axis. Throws if the arrays differ in it.
  int64_t count() const;
  /// As it was given, so ragged ones are not padded.
  const Tensor& array(const std::string& name) const;
  /// Null for a dense array.
  const Sequences* sequences(const std::string& name) const;
  /// The example that holds the element at this position in an array.
  size_t exampleAt(const std::string& name, size_t position) const;
  /// The total length of the example's sequences.
  int64_t lengthOf(size_t example) const;
  /// What all batches of the array have in common: the number of examples and a free length are names.
  Shape batchShape(const std::string& name) const;

  /// Throws if these examples need padding that the loss would take for targets.
  void checkPadding(std::span<const size_t> chosen) const;
  /// The chosen examples. It may borrow from the arrays.
  TensorMap select(std::span<const size_t> chosen) const;
  /// All as one batch, whose arrays may differ in length. Throws as `checkPadding` does.
  TensorMap whole() const;

 private:
  struct Ragged {
    Sequences sequences;
    /// A scalar of the placeholder's type.
    Tensor padding;
    /// False if it would become a target.
    bool mayPad = true;
    /// Arrays of one group are padded to one length: they have the same lengths, or their placeholders name the same
    /// size.
    size_t group = 0;
    /// The length that the placeholders demand, if they do.
    std::optional<int64_t> fixedLength{};
  };

  void addRagged(const TensorMap& arrays, const std::string& name, const BatchFeeds& feeds);
  void formGroups(const BatchFeeds& feeds);
  void fixLengths(const BatchFeeds& feeds);
  int64_t paddedLength(const Ragged& array, std::span<const size_t> chosen) const;

  std::vector<std::string> names_;
  TensorMap dense_;
  std::map<std::string, Ragged> ragged_;
};

/// Whether any array has lengths beside it.
bool hasSequences(const TensorMap& arrays);

}  // namespace dodiff
