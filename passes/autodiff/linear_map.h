#pragma once

// Turns the linear map that a derivative is into its matrix.

#include <optional>

#include <dodiff/error.h>

#include "ops/control_flow/trace.h"

namespace dodiff {

/// The forward or the backward pass, on all unit vectors of its input.
class LinearMap {
 public:
  /// `pass` takes a mask of the input's shape, and returns the image of the vector that has ones there, in the output's
  /// shape. `held` are values as large as those that it computes. Throws if `pass` does.
  LinearMap(const SDVariable& input, SDVariable output, const std::function<SDVariable(const SDVariable&)>& pass,
            Variables held);

  /// Lets one pass serve all rows of the input, if the map keeps them apart for long enough.
  void compressRows();

  /// The number of passes that it takes, as an i64 scalar and as a size.
  SDVariable passCount() const;
  Dim knownPassCount() const;
  /// The elements, at typical sizes, that a pass on all rows also has to compute for each row.
  double workBeyondPasses() const;

  /// With a row for each element of the input. The passes run as one batch, or in chunks where memory demands.
  SDVariable matrix() const;

 private:
  /// A pass on all rows, which takes a mask of one row.
  struct Compressed {
    Closure pass;
    int64_t axis;
    /// Whether it does no more for each row than to put the result together.
    bool isCheap;
    std::vector<Dim> denseCounts;
  };

  SDVariable images(const Closure& pass, const SDVariable& like) const;

  SDVariable input_;
  SDVariable output_;
  Variables held_;
  Closure pass_;
  std::optional<Compressed> compressed_;
};

/// What `build` returns, or nothing if it throws an `Error`.
template <class Build>
auto unlessItFails(const Build& build) -> std::optional<decltype(build())> {
  try {
    return build();
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace dodiff
