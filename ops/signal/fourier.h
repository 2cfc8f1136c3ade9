#pragma once

#include <complex>
#include <cstdint>
#include <vector>

namespace dodiff {

/// The discrete Fourier transform of one length, in O(n log n) steps whatever its factors are.
class FourierTransform {
 public:
  using Signal = std::vector<std::complex<double>>;

  /// The length is positive. Throws if it is too large for the limit on memory.
  explicit FourierTransform(int64_t length);

  /// Replaces a signal of that length by its spectrum.
  void apply(Signal& signal);

 private:
  void applyStages(Signal& signal);
  void prepareChirp(int64_t length);

  /// The roots of unity for the length that the stages work on, and its factors.
  Signal roots_;
  std::vector<int64_t> radices_;
  /// For a length with a large prime factor, the transform is a convolution with a chirp, by Bluestein's method.
  Signal chirp_;
  Signal chirpSpectrum_;
  Signal scratch_;
};

}  // namespace dodiff
