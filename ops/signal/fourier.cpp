#include "ops/signal/fourier.h"

#include <algorithm>
#include <bit>
#include <numbers>
#include <span>

#include "graph/tensor/limits.h"

namespace dodiff {
namespace {

using Complex = std::complex<double>;

// A stage costs as many products for each element as its radix. Beyond this one, the convolution is cheaper.
constexpr int64_t kLargestRadix = 61;

/// The operator of std::complex is several times slower, since it tries to rescue infinities.
Complex times(Complex a, Complex b) {
  return {(a.real() * b.real()) - (a.imag() * b.imag()), (a.real() * b.imag()) + (a.imag() * b.real())};
}

Complex quarterTurned(Complex z) { return {z.imag(), -z.real()}; }

/// Goes clockwise round the unit circle by `steps` out of `period`. Quarter turns are exact.
Complex rootOfUnity(int64_t steps, int64_t period) {
  Complex root = std::polar(1.0, -std::numbers::pi / 2 * static_cast<double>(4 * steps % period) / period);
  for (int64_t quarter = 0; quarter < 4 * steps / period; ++quarter) root = quarterTurned(root);
  return root;
}

/// Divides the small factors out of `length`, and returns them.
std::vector<int64_t> takeRadices(int64_t& length) {
  std::vector<int64_t> radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return radices;
}

/// The length itself. Throws if the signal, the roots, the chirp and the scratch would pass the limit on memory.
int64_t checkedLength(int64_t length) {
  constexpr uint64_t kBytesPerElement = 4 * sizeof(Complex);
  const uint64_t countable = std::min<uint64_t>(length, UINT64_MAX / kBytesPerElement);
  checkLimit(&Limits::memoryBytes, countable * kBytesPerElement, "the Fourier transform would take");
  return length;
}

/// One step in Stockham's order: it splits each of the interleaved sequences into `radix` shorter ones.
struct Stage {
  void split(const Complex* x, Complex* y) const {
    const int64_t length = std::ssize(roots);
    const int64_t part = length / radix;
    for (int64_t start = 0; start < part; start += sequences) {
      for (int64_t branch = 0; branch < radix; ++branch, y += sequences) {
        std::copy_n(x + start, sequences, y);
        for (int64_t k = 1, turn = 0; k < radix; ++k) {
          turn += branch * part;
          if (turn >= length) turn -= length;
          const Complex root = roots[turn];
          for (int64_t i = 0; i < sequences; ++i) y[i] += times(x[start + (k * part) + i], root);
        }
        const Complex twiddle = roots[branch * start];
        for (int64_t i = 0; i < sequences; ++i) y[i] = times(y[i], twiddle);
      }
    }
  }

  /// The fourth roots of unity need no products.
  void splitInFour(const Complex* x, Complex* y) const {
    const int64_t part = std::ssize(roots) / 4;
    for (int64_t start = 0; start < part; start += sequences, y += 3 * sequences) {
      for (int64_t i = start; i < start + sequences; ++i, ++y) {
        const Complex evenSum = x[i] + x[i + (2 * part)];
        const Complex evenRest = x[i] - x[i + (2 * part)];
        const Complex oddSum = x[i + part] + x[i + (3 * part)];
        const Complex oddRest = quarterTurned(x[i + part] - x[i + (3 * part)]);
        y[0] = evenSum + oddSum;
        y[sequences] = times(evenRest + oddRest, roots[start]);
        y[2 * sequences] = times(evenSum - oddSum, roots[2 * start]);
        y[3 * sequences] = times(evenRest - oddRest, roots[3 * start]);
      }
    }
  }

  std::span<const Complex> roots;
  int64_t radix;
  int64_t sequences;
};

}  // namespace

FourierTransform::FourierTransform(int64_t length) {
  int64_t rest = checkedLength(length);
  radices_ = takeRadices(rest);
  const bool convolves = rest > 1;
  const int64_t staged = convolves ? static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length))) : length;
  if (convolves) radices_ = takeRadices(rest = checkedLength(staged));
  scratch_.resize(staged);
  for (int64_t i = 0; i < staged; ++i) roots_.push_back(rootOfUnity(i, staged));
  if (convolves) prepareChirp(length);
}

void FourierTransform::prepareChirp(int64_t length) {
  const int64_t staged = std::ssize(roots_);
  chirpSpectrum_.resize(staged);
  for (int64_t i = 0, square = 0; i < length; square = (square + (2 * i) + 1) % (2 * length), ++i) {
    chirp_.push_back(rootOfUnity(square, 2 * length));
    chirpSpectrum_[i] = chirpSpectrum_[(staged - i) % staged] = std::conj(chirp_[i]) / static_cast<double>(staged);
  }
  applyStages(chirpSpectrum_);
}

void FourierTransform::applyStages(Signal& signal) {
  int64_t sequences = 1;
  for (const int64_t radix : radices_) {
    const Stage stage{roots_, radix, sequences};
    radix == 4 ? stage.splitInFour(signal.data(), scratch_.data()) : stage.split(signal.data(), scratch_.data());
    signal.swap(scratch_);
    sequences *= radix;
  }
}

void FourierTransform::apply(Signal& signal) {
  if (chirp_.empty()) {
    applyStages(signal);
    return;
  }
  for (size_t i = 0; i < chirp_.size(); ++i) signal[i] = times(signal[i], chirp_[i]);
  signal.resize(roots_.size());
  applyStages(signal);
  // Between conjugations, the transform is its own inverse.
  for (size_t i = 0; i < signal.size(); ++i) signal[i] = std::conj(times(signal[i], chirpSpectrum_[i]));
  applyStages(signal);
  signal.resize(chirp_.size());
  for (size_t i = 0; i < chirp_.size(); ++i) signal[i] = times(std::conj(signal[i]), chirp_[i]);
}

}  // namespace dodiff
