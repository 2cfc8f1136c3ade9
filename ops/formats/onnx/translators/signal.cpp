#include <dodiff/generators.h>
#include <dodiff/signal.h>
#include <dodiff/slicing.h>

#include "ops/formats/onnx/translators/translators.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"

namespace dodiff::onnx_ops {
namespace {

/// ONNX counts the axis of the two parts among the axes.
SDVariable signalAxis(const ForeignNode& n) {
  const Operand given = n.hasInput(2) ? Operand(n[2]) : n.integer("axis", n.version() < 20 ? 1 : -2);
  const SDVariable axis = integerBeside(n[0], given);
  return where(axis < 0, axis + size(shape(n[0])), axis);
}

SDVariable dft(const ForeignNode& n) {
  dsp::FftOptions options{.axis = signalAxis(n)};
  if (n.hasInput(1)) options.length = n[1];
  if (!n.flag("onesided")) return n.flag("inverse") ? dsp::ifft(n[0], options) : dsp::fft(n[0], options);
  return n.flag("inverse") ? expandDims(dsp::irfft(n[0], options), {-1}) : dsp::rfft(squeeze(n[0], {-1}), options);
}

SDVariable stft(const ForeignNode& n) {
  // PyTorch leaves the last axis off a real signal.
  const SDVariable signal = n[0].hasRank() && n[0].rank() == 2 ? expandDims(n[0], {-1}) : n[0];
  const SDVariable whole = n.hasInput(2) ? size(n[2]) : sizeAt(signal, 1);
  const SDVariable length = n.hasInput(3) ? integerBeside(signal, n[3]) : whole;
  SDVariable frames = dsp::frames(signal, length, n[1], 1);
  if (n.hasInput(2)) frames *= reshape(n[2], joinSizes({length, 1}));
  const SDVariable spectra = dsp::fft(frames);
  return n.flag("onesided", true) ? stridedSlice(spectra, {0}, joinSizes({(length / 2) + 1}), {1}, {2}) : spectra;
}

DType resultType(const ForeignNode& n) { return typeIn(n, "output_datatype", DType::f32); }

dsp::WindowOptions windowOptions(const ForeignNode& n) {
  return {.periodic = n.flag("periodic", true), .dtype = resultType(n)};
}

/// Triangles whose corners are evenly spaced in mels, and rounded down to frequencies of the transform.
SDVariable melWeightMatrix(const ForeignNode& n) {
  const auto real = [&](size_t input) { return castTo(reshape(n[input], {}), DType::f64); };
  const auto pitch = [&](size_t input) { return log1p(real(input) / 700); };
  const SDVariable steps = castTo(range(integerBeside(n[0], n[0]) + 2), DType::f64);
  const SDVariable hertz = 700 * expm1(pitch(3) + (steps * (pitch(4) - pitch(3)) / (real(0) + 2)));
  const SDVariable corners = floor((real(1) + 1) * hertz / real(2));
  const SDVariable left = stridedSlice(corners, {0}, {-2}, {1});
  const SDVariable peak = stridedSlice(corners, {1}, {-1}, {1});
  const SDVariable right = stridedSlice(corners, {2}, {INT64_MAX}, {1});

  const SDVariable frequency = expandDims(castTo(range((integerBeside(n[1], n[1]) / 2) + 1), DType::f64), {1});
  const SDVariable rising = (frequency - left) / maximum(peak - left, 1);
  const SDVariable falling = (right - frequency) / maximum(right - peak, 1);
  return castTo(where(frequency == peak, 1, maximum(minimum(rising, falling), 0)), resultType(n));
}

}  // namespace

void addSignal(Translators& table) {
  table.add("DFT", "dft", dft);
  table.add("STFT", "dft", stft);
  table.add("HannWindow", "", [](const ForeignNode& n) { return dsp::hannWindow(n[0], windowOptions(n)); });
  table.add("BlackmanWindow", "", [](const ForeignNode& n) { return dsp::blackmanWindow(n[0], windowOptions(n)); });
  table.add("HammingWindow", "",
            [](const ForeignNode& n) { return dsp::cosineWindow(n[0], {25.0 / 46, 21.0 / 46}, windowOptions(n)); });
  table.add("MelWeightMatrix", "", melWeightMatrix);
}

}  // namespace dodiff::onnx_ops
