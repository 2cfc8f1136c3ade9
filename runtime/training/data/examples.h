#pragma once

// Functions on arrays that hold examples along axis 0.

#include <optional>
#include <span>

#include "runtime/exec/feeds.h"

namespace dodiff {

/// Throws if there is none of that name.
const Tensor& arrayNamed(const TensorMap& arrays, const std::string& name);

/// The arrays for these placeholders, with their element types. Throws if one is missing or cannot be converted.
TensorMap convertedFor(const Feeds& feeds, const TensorMap& arrays);

/// The arrays for these placeholders, in their order and with their element types.
/// Throws if one is missing, has a value that the type cannot hold, or does not fit.
std::vector<Tensor> toInputs(const Feeds& feeds, const TensorMap& arrays);

/// The number of examples that the placeholders demand, if they do.
std::optional<int64_t> fixedBatchSize(const Feeds& feeds);

/// The indices from 0 up to `count`. Throws if they would take more memory than the limit allows.
std::vector<size_t> firstExamples(int64_t count);

/// The size of axis 0, if all arrays that have axes agree on it. It is 1 if none has.
std::optional<int64_t> commonLength(const TensorMap& arrays);

/// A part of axis 0, which shares the array's memory.
Tensor rowsOf(const Tensor& array, int64_t first, int64_t count);

/// The chosen examples. Consecutive ones are a view, and others a copy. An array of rank 0 stays as it is.
Tensor examplesOf(const Tensor& array, std::span<const size_t> chosen);
TensorMap examplesOf(const TensorMap& arrays, std::span<const size_t> chosen);

/// For a message: where these arrays first hold a NaN or an infinity, as their placeholders' types have it, such as
/// `example 7 holds NaN in the array "x"`. Empty if they do not. `numbers` are those of the arrays' examples in
/// their data set.
std::string findNonFinite(const Feeds& feeds, const TensorMap& arrays, std::span<const size_t> numbers = {});

}  // namespace dodiff
