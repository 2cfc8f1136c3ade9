#pragma once

#include <optional>
#include <vector>

#include <dodiff/sdvariable.h>

// Fourier transforms of any length in O(n log n), and windows. A complex signal has one more axis at the end, of size
// 2, for the real and imaginary parts.

namespace dodiff::dsp {

struct FftOptions {
  /// One integer. It counts the axes of the signal, without the one for the two parts.
  Operand axis = -1;
  /// The signal is cut, or padded with zeros, to this length. By default it is taken as it is.
  std::optional<Operand> length{};
};

/// The discrete Fourier transform of a complex signal. With a last axis of size 1, the imaginary parts are 0.
DODIFF_API SDVariable fft(const SDVariable& x, const FftOptions& options = {});
/// The inverse of `fft`, which divides by the length.
DODIFF_API SDVariable ifft(const SDVariable& x, const FftOptions& options = {});
/// The first `length / 2 + 1` complex frequencies of a real signal. The others are their conjugates.
DODIFF_API SDVariable rfft(const SDVariable& x, const FftOptions& options = {});
/// The inverse of `rfft`. The length is that of the real result: by default, 2 * (frequencies - 1).
DODIFF_API SDVariable irfft(const SDVariable& x, const FftOptions& options = {});

/// The stretches of `length` elements along `axis` that start at 0, `step`, 2 * `step` and so on, as far as they are
/// whole. The axes [frames, length] take the place of that axis.
DODIFF_API SDVariable frames(const SDVariable& x, const Operand& length, const Operand& step, int64_t axis = -1);
/// The `rfft` of each frame of the real signal [..., samples], times the window: [..., frames, frequencies, 2].
DODIFF_API SDVariable stft(const SDVariable& x, const SDVariable& window, const Operand& step);

struct WindowOptions {
  /// One period without its last point, for spectra. Otherwise the window is symmetric, for filters.
  bool periodic = true;
  DType dtype = DType::f32;
};

/// a[0] - a[1] cos(t) + a[2] cos(2t) - ..., at `size` points t from 0 to 2 pi. `size` is one integer.
DODIFF_API SDVariable cosineWindow(const SDVariable& size, const std::vector<double>& a,
                                   const WindowOptions& options = {});
/// The `cosineWindow` of 0.5, 0.5.
DODIFF_API SDVariable hannWindow(const SDVariable& size, const WindowOptions& options = {});
/// The `cosineWindow` of 0.54, 0.46.
DODIFF_API SDVariable hammingWindow(const SDVariable& size, const WindowOptions& options = {});
/// The `cosineWindow` of 0.42, 0.5, 0.08.
DODIFF_API SDVariable blackmanWindow(const SDVariable& size, const WindowOptions& options = {});

}  // namespace dodiff::dsp
