#include <cmath>
#include <numbers>

#include <dodiff/logic.h>
#include <dodiff/signal.h>
#include <dodiff/slicing.h>

#include "graph/build.h"
#include "ops/support/registry.h"
#include "tests/ops/case.h"
#include "tests/ops/onnx_node.h"

namespace dodiff::test {
namespace {

using namespace dsp;

/// The transform of a complex vector, term by term.
Tensor byDefinition(const Tensor& signal) {
  const std::span<const double> x = signal.values<double>();
  const int64_t length = signal.shape()[0];
  std::vector<double> spectrum(x.size());
  for (int64_t k = 0; k < length; ++k) {
    for (int64_t i = 0; i < length; ++i) {
      const double angle = -2 * std::numbers::pi * static_cast<double>(k * i % length) / static_cast<double>(length);
      spectrum[2 * k] += (x[2 * i] * std::cos(angle)) - (x[(2 * i) + 1] * std::sin(angle));
      spectrum[(2 * k) + 1] += (x[2 * i] * std::sin(angle)) + (x[(2 * i) + 1] * std::cos(angle));
    }
  }
  return f64(signal.shape(), spectrum);
}

void transformRows(Table& t) {
  const auto forward = [](const FftOptions& options = {}) { return [=](Var x) { return fft(x, options); }; };
  // Powers of two, mixed factors, the largest radix, and primes beyond it.
  for (const int64_t length : {1, 2, 32, 60, 61, 67, 134}) {
    const Tensor signal = randomTensor(DType::f64, {length, 2}, length);
    t.add("fft", forward(), {signal}).gives(byDefinition(signal));
  }
  const Tensor spectrum = f32({4, 2}, {10, 0, -2, 2, -2, 0, -2, -2});
  const Tensor half = f32({3, 2}, {10, 0, -2, 2, -2, 0});
  t.add("real parts alone", forward(), {f32({4, 1}, {1, 2, 3, 4})})
      .gives(spectrum)
      .hasGradients({f32({4, 1}, {4, 0, 0, 0})});
  t.add("cut", forward({.length = 2}), {f32({3, 1}, {1, 2, 3})}).gives(f32({2, 2}, {3, 0, -1, 0}));
  t.add("padded", forward({.length = 4}), {f32({2, 1}, {0, 1})}).gives(f32({4, 2}, {1, 0, 0, -1, -1, 0, 0, 1}));
  t.add("along a fed axis", [](Var x, Var axis) { return fft(x, {axis}); },
        {f32({2, 2, 1}, {1, 2, 3, 5}), i64({}, {0})})
      .gives(f32({2, 2, 2}, {4, 0, 7, 0, -2, 0, -3, 0}));
  t.add("ifft", [](Var x) { return ifft(x); }, {spectrum}).gives(f32({4, 2}, {1, 0, 2, 0, 3, 0, 4, 0}));
  t.add("rfft", [](Var x) { return rfft(x); }, {f32({1, 2, 3, 4})}).gives(half);
  const auto edgesAreReal = [](Var x) { return eq(stridedSlice(rfft(x), {0, 1}, {68, 2}, {67, 1}), 0); };
  t.add("the first and last bins of a real signal are real", [=](Var x) { return castTo(edgesAreReal(x), DType::i32); },
        {randomTensor(DType::f64, {134}, 3)})
      .gives(i32({2, 1}, {1, 1}));
  t.add("irfft", [](Var x) { return irfft(x); }, {half}).gives(f32({1, 2, 3, 4}));
  t.add("irfft leaves out what no real signal has", [](Var x) { return irfft(x, {.length = 2}); },
        {f32({3, 2}, {3, 9, -1, 9, 9, 9})})
      .gives(f32({1, 2}));
  const Tensor odd = f32({3, 2}, {1, 2, 3, 5, 8, 4});
  t.add("there and back at an odd length", [](Var x) { return irfft(rfft(x, {0}), {0, 3}); }, {odd}).gives(odd);
  t.add("a middle axis", forward({1}), {random({"n", "m", "k", 2})});
  t.add("an empty batch", forward(), {random({0, 3, 2})}).gives(f32({0, 3, 2}, {}));
  t.add("three parts", forward(), {random({2, 3})}).fails("is no signal");
  t.add("a length of 0", forward({.length = 0}), {random({2, 2})}).fails("no transform of length 0");
  const auto firstFrequency = [](Var x) {
    const auto number = [&](int64_t value) { return constantBeside(x, Tensor::scalar(value)); };
    return applyOp(*builtinOps().find("dft"), {x, number(1), number(1 << 28), number(1)});
  };
  t.add("little of a long transform", firstFrequency, {random({512, 1, 1})}).fails("Limits::elements");
  t.add("the axis of the parts", forward({1, 2}), {random({2, 2})}).fails("axis 1 is out of range");
}

void frameRows(Table& t) {
  const Tensor signal = f32({1, 2, 3, 4, 5, 6});
  t.add("frames", [](Var x) { return frames(x, 3, 2); }, {signal})
      .gives(f32({2, 3}, {1, 2, 3, 3, 4, 5}))
      .hasGradients({f32({1, 1, 2, 1, 1, 0})});
  t.add("no whole frame", [](Var x) { return frames(x, 7, 1); }, {signal}).gives(f32({0, 7}, {}));
  t.add("a step back", [](Var x) { return frames(x, 2, -1); }, {signal}).fails("must be positive");
  const Tensor spectra = f32({1, 2, 2, 2}, {21, 0, -19, 0, 54, 0, -46, 0});
  const std::vector<Input> inputs = {signal.reshape({1, 6}), f32({1, 10}), i64({}, {3})};
  t.add("stft", [](Var x, Var window, Var step) { return stft(x, window, step); }, inputs).gives(spectra);
  t.add("STFT", [](Var x, Var window, Var step) { return onnxNode("STFT", {x, step, window}); }, inputs).gives(spectra);
}

void windowRows(Table& t) {
  t.add("hannWindow", [](Var size) { return hannWindow(size); }, {i32({}, {4})}).gives(f32({0, 0.5, 1, 0.5}));
  t.add("hammingWindow", [](Var size) { return hammingWindow(size, {false, DType::f64}); }, {i64({}, {3})})
      .gives(f64({0.08, 1, 0.08}));
  t.add("blackmanWindow", [](Var size) { return blackmanWindow(size); }, {i64({}, {4})}).gives(f32({0, 0.34, 1, 0.34}));
  t.add("a window of one point", [](Var size) { return hannWindow(size, {false}); }, {i64({}, {1})}).gives(f32({1}));
  // The corners lie at 0, 700 and 2100 Hz, which are the frequencies 0, 1 and 4 of 0 to 5.
  t.add("MelWeightMatrix",
        [](Var bins, Var length, Var rate, Var low, Var high) {
          return onnxNode("MelWeightMatrix", {bins, length, rate, low, high});
        },
        {i64({}, {1}), i64({}, {10}), i64({}, {5000}), constant(f64({}, {0})), constant(f64({}, {4900}))})
      .gives(f32({6, 1}, {0, 1, 2 / 3.0, 1 / 3.0, 0, 0}));
}

}  // namespace

void signalCases(Table& t) {
  transformRows(t);
  frameRows(t);
  windowRows(t);
}

}  // namespace dodiff::test
