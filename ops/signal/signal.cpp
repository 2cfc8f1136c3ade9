#include <algorithm>
#include <numbers>

#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/signal.h>
#include <dodiff/slicing.h>

#include "graph/infer.h"
#include "graph/threads/parallel.h"
#include "ops/signal/fourier.h"
#include "ops/support/family.h"
#include "ops/support/half_precision.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

// The operands of `dft` after the signal.
enum DftOperand : uint8_t { axisOperand = 1, lengthOperand, countOperand };

constexpr int64_t kStepsPerElement = 16;

Dim oneNumber(const InferContext& c, size_t operand) {
  const std::vector<Dim> items = c.dims(operand);
  if (items.size() != 1) fail("operand {} must be one number, but is {}", operand, c.type(operand));
  return items[0];
}

Shapes dftShape(const InferContext& c) {
  Shape result = c.shape();
  if (result.size() < 2 || (!unify(result.back(), 1) && !unify(result.back(), 2))) {
    fail("{} is no signal: its last axis must hold the real part, or both parts", c.type());
  }
  result.pop_back();
  const Dim length = oneNumber(c, lengthOperand);
  if (length.isNumber() && length.number() < 1) fail("there is no transform of length {}", length);
  const Dim count = oneNumber(c, countOperand);
  if (const Dim axis = oneNumber(c, axisOperand); axis.isNumber()) {
    Dim& size = result[normalizeAxis(axis.number(), result.size())];
    // The padded signal is never stored, but all of it is transformed.
    size = length;
    checkShape({c.dtype(), result});
    size = count;
  } else {
    result = unknownShape(result.size());
  }
  result.emplace_back(2);
  return {result};
}

template <class T>
void transformLines(const EvalContext& c) {
  const Sizes& sizes = c.input().shape();
  const size_t axis = normalizeAxis(c.ints(axisOperand)[0], sizes.size() - 1);
  const int64_t length = c.ints(lengthOperand)[0];
  const int64_t count = c.output().shape()[axis];
  const int64_t parts = sizes.back();
  const int64_t inner = elementCount(std::span(sizes).subspan(axis + 1, sizes.size() - axis - 2));
  // Between conjugations, the transform turns the other way.
  const double turn = c.attr<bool>("inverse") ? -1 : 1;
  const std::span<const T> x = c.input().values<T>();
  const std::span<T> y = c.output().mutableValues<T>();

  const int64_t lines = std::ssize(y) / (2 * count);
  parallelForRanges(lines, lines * length * kStepsPerElement, [&](int64_t begin, int64_t end) {
    FourierTransform transform(length);
    FourierTransform::Signal line;
    for (int64_t index = begin; index < end; ++index) {
      const auto place = [&, outer = index / inner, within = index % inner](int64_t size, int64_t i) {
        return (((outer * size) + i) * inner) + within;
      };
      line.assign(length, 0);
      for (int64_t i = 0; i < std::min(length, sizes[axis]); ++i) {
        const T* element = &x[place(sizes[axis], i) * parts];
        line[i] = {element[0], parts == 2 ? turn * element[1] : 0};
      }
      transform.apply(line);
      line.resize(count);
      for (int64_t i = 0; i < count; ++i) {
        y[2 * place(count, i)] = static_cast<T>(line[i].real());
        // Of a real signal these two bins are real. Rounding noise would flip their phase between pi and -pi.
        const bool isReal = parts == 1 && (i == 0 || 2 * i == length) && std::isfinite(line[i].imag());
        y[(2 * place(count, i)) + 1] = isReal ? 0 : static_cast<T>(turn * line[i].imag());
      }
    }
  });
}

SDVariable signalSize(const SDVariable& x, const SDVariable& axis) { return gather(sizesOf(x, 0, -1), axis); }

extern const OpDef kDft;

Variables dftGradient(const GradContext& c) {
  const SDVariable& axis = c.arg(axisOperand);
  const SDVariable both = applyOp(kDft, {c.grad(), axis, c.arg(lengthOperand), signalSize(c.arg(), axis)},
                                  {{"inverse", !c.attr<bool>("inverse")}});
  return {stridedSlice(both, {0}, sizesOf(c.arg(), -1), {1}, {-1})};
}

/// Cuts or pads the signal to the length, transforms it without scaling, and cuts or pads the result to the count.
/// Its transpose is the same op in the other direction.
const OpDef kDft{
    .name = "dft",
    .operands = {Role::data, Role::shape, Role::shape, Role::shape},
    .attributes = {{"inverse", false}},
    .inferTypes = sameType(Kinds::floating),
    .inferShapes = dftShape,
    .doDiff = dftGradient,
    .eval =
        [](const EvalContext& c) {
          dispatch<Kinds::floating>(c.input().dataType(), [&]<class T>() { transformLines<T>(c); });
        },
};

SDVariable transformLength(const SDVariable& x, const dsp::FftOptions& options) {
  return options.length ? integerBeside(x, *options.length) : signalSize(x, integerBeside(x, options.axis));
}

/// How often each frequency of a one-sided spectrum occurs in the whole one, shaped to multiply it.
SDVariable multiplicities(const SDVariable& spectrum, const SDVariable& axis, const SDVariable& length) {
  const SDVariable frequency = range(signalSize(spectrum, axis));
  const SDVariable counts = castTo(2 * frequency <= length, spectrum.dataType()) +
                            castTo((frequency > 0) & (2 * frequency < length), spectrum.dataType());
  const SDVariable axes = range(size(sizesOf(spectrum, 0, -1)));
  return reshape(counts, joinSizes({where(axes == gather(axes, axis), size(frequency), 1), 1}));
}

}  // namespace

namespace dsp {

SDVariable fft(const SDVariable& x, const FftOptions& options) {
  const SDVariable length = transformLength(x, options);
  return applyOp(kDft, {x, integerBeside(x, options.axis), length, length});
}

SDVariable ifft(const SDVariable& x, const FftOptions& options) {
  const SDVariable length = transformLength(x, options);
  const SDVariable sums =
      applyOp(kDft, {widened(x), integerBeside(x, options.axis), length, length}, {{"inverse", true}});
  return castTo(sums / castTo(length, sums.dataType()), x.dataType());
}

SDVariable rfft(const SDVariable& x, const FftOptions& options) {
  const SDVariable signal = expandDims(x, {-1});
  const SDVariable length = transformLength(signal, options);
  return applyOp(kDft, {signal, integerBeside(x, options.axis), length, (length / 2) + 1});
}

SDVariable irfft(const SDVariable& x, const FftOptions& options) {
  return roundedOnce({x}, [&](auto& x) {
    const SDVariable axis = integerBeside(x, options.axis);
    const SDVariable length = options.length ? transformLength(x, options) : 2 * (signalSize(x, axis) - 1);
    const SDVariable signal = ifft(x * multiplicities(x, axis, length), {.axis = axis, .length = length});
    return component(signal, 0);
  });
}

SDVariable frames(const SDVariable& x, const Operand& length, const Operand& step, int64_t axis) {
  const SDVariable width = integerBeside(x, length);
  const SDVariable stride = integerBeside(x, step);
  for (const Tensor* known : {knownValue(width), knownValue(stride)}) {
    if (known != nullptr && known->item<int64_t>() < 1) fail("frames: the length and the step must be positive");
  }
  const SDVariable starts = range(0, sizeAt(x, axis) - width + 1, stride);
  return gather(x, expandDims(starts, {1}) + range(width), axis);
}

SDVariable stft(const SDVariable& x, const SDVariable& window, const Operand& step) {
  return roundedOnce({x, window}, [&](auto& x, auto& window) {
    expectShape("stft: the window", window, {Dim::unknown()}, "a vector");
    return rfft(frames(x, size(window), step) * window);
  });
}

SDVariable cosineWindow(const SDVariable& size, const std::vector<double>& a, const WindowOptions& options) {
  const SDVariable count = integerBeside(size, size);
  const SDVariable points = castTo(range(count), DType::f64);
  const SDVariable period = castTo(options.periodic ? count : count - 1, DType::f64);
  // A symmetric window of one point has it in the middle.
  const SDVariable angle = where(period == 0, std::numbers::pi, 2 * std::numbers::pi * points / period);
  SDVariable window = zerosLike(angle);
  for (size_t k = 0; k < a.size(); ++k) window += (k % 2 == 0 ? a[k] : -a[k]) * cos(k * angle);
  return castTo(window, options.dtype);
}

SDVariable hannWindow(const SDVariable& size, const WindowOptions& options) {
  return cosineWindow(size, {0.5, 0.5}, options);
}

SDVariable hammingWindow(const SDVariable& size, const WindowOptions& options) {
  return cosineWindow(size, {0.54, 0.46}, options);
}

SDVariable blackmanWindow(const SDVariable& size, const WindowOptions& options) {
  return cosineWindow(size, {0.42, 0.5, 0.08}, options);
}

}  // namespace dsp

void registerSignal(OpRegistry& registry) { registry.add({&kDft}); }

}  // namespace dodiff
