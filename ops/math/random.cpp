#include "ops/math/random.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <ranges>

#include <dodiff/bitwise.h>
#include <dodiff/indexing.h>
#include <dodiff/ordering.h>
#include <dodiff/random.h>
#include <dodiff/slicing.h>

#include "graph/graph.h"
#include "graph/tensor/random.h"
#include "ops/support/family.h"
#include "ops/support/half_precision.h"
#include "ops/support/modes.h"
#include "ops/support/positions.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

/// One scalar of `dtype`, from scalar operands of `kinds`.
OpDef scalarOp(std::string name, size_t arity, Kinds kinds, DType dtype) {
  return {.name = std::move(name),
          .traits = {.zeroGradient = true},
          .operands = std::vector(arity, Role::data),
          .inferTypes =
              [=](const InferContext& c) {
                for (size_t i = 0; i < arity; ++i) {
                  if (contains(kinds, c.dtype(i)) && c.type(i).shape.value_or(Shape{}).empty()) continue;
                  fail("needs {} scalar, but got {}", kinds == Kinds::boolean ? "a bool" : "an integer", c.type(i));
                }
                return DTypes{dtype};
              },
          .inferShapes = [](const InferContext&) { return Shapes{Shape{}}; }};
}

const OpDef kMixKeys = [] {
  OpDef op = scalarOp("mix_keys", 2, Kinds::integer, DType::u64);
  op.eval = [](const EvalContext& c) {
    c.output().mutableValues<uint64_t>()[0] =
        RandomStream(c.input(0).item<uint64_t>()).bits(c.input(1).item<uint64_t>());
  };
  return op;
}();

/// A float has 24 bits, so one draw serves two.
void fillUniform(const RandomStream& stream, std::span<float> values) {
  for (size_t i = 0; i < values.size(); i += 2) {
    const uint64_t bits = stream.bits(i / 2);
    values[i] = static_cast<float>(static_cast<int32_t>(bits >> 40)) * 0x1p-24F;
    if (i + 1 < values.size()) values[i + 1] = static_cast<float>(static_cast<int32_t>(bits & 0xffffff)) * 0x1p-24F;
  }
}

void fillUniform(const RandomStream& stream, std::span<double> values) {
  for (size_t i = 0; i < values.size(); ++i) values[i] = stream.uniform(i);
}

SDVariable word(const SDVariable& neighbour, uint64_t bits) { return constantBeside(neighbour, Tensor::scalar(bits)); }

/// `RandomStream::bits` in ops, for a u64 key and u64 indices.
SDVariable streamBits(const SDVariable& key, const SDVariable& indices) {
  const auto scramble = [](SDVariable x) {
    const auto folded = [&](int64_t count) { return bitwise::bitXor(x, bitwise::rightShift(x, count)); };
    x = folded(30) * word(x, 0xbf58476d1ce4e5b9);
    x = folded(27) * word(x, 0x94d049bb133111eb);
    return folded(31);
  };
  const SDVariable step = word(key, 0x9e3779b97f4a7c15);
  return scramble(indices * step + (scramble(key) + step));
}

/// The type in which draws for `dtype` are computed.
DType drawingType(DType dtype) { return dtype == DType::f64 || isInteger(dtype) ? DType::f64 : DType::f32; }

SDVariable draw(const SDVariable& sizes, DType dtype) {
  return applyOp(kUniform, {nextKey(sizes), sizes}, {{"dtype", drawingType(dtype)}});
}

SDVariable parameter(const Operand& value, const SDVariable& draws) {
  return castTo(scalarLike(draws, value), draws.dataType());
}

void expectFloat(std::string_view name, DType dtype) {
  if (!isFloat(dtype)) fail("random::{} needs a floating-point type, not {}", name, dtype);
}

/// The inverse of erf, to full precision for results up to √2: Pólya's approximation, and Newton's method.
SDVariable inverseErf(const SDVariable& y) {
  SDVariable x = sign(y) * sqrt(log1p(-square(y)) * (-std::numbers::pi / 4));
  for (int step = 0; step < 4; ++step) x -= (erf(x) - y) * exp(square(x)) / (2 * std::numbers::inv_sqrtpi);
  return x;
}

/// A binomial distribution function, for the counts from `first` on that are likely enough to be drawn at all.
struct BinomialTable {
  BinomialTable(double trials, double p) {
    const double reach = p == 0 || p == 1 ? 0 : (9 * std::sqrt(trials * p * (1 - p))) + 30;
    first = static_cast<int64_t>(std::max(0.0, (trials * p) - reach));
    const auto last = static_cast<int64_t>(std::min(trials, (trials * p) + reach));
    for (int64_t count = first; count < last; ++count) {
      const auto k = static_cast<double>(count);
      totals.push_back(totals.back() + std::log((trials - k) / (k + 1)) + std::log(p) - std::log1p(-p));
    }
    const double peak = std::ranges::max(totals);
    for (double& total : totals) total = std::exp(total - peak);
    std::partial_sum(totals.begin(), totals.end(), totals.begin());
    for (double& total : totals) total /= totals.back();
    totals.resize(std::bit_ceil(totals.size()), 1);
  }

  int64_t first;
  /// Their number is a power of two.
  std::vector<double> totals = {0};
};

}  // namespace

const OpDef kUniform{
    .name = "random_uniform",
    .traits = {.zeroGradient = true},
    .operands = {Role::data, Role::shape},
    .attributes = {{"dtype", DType::f32}},
    .inferTypes =
        [](const InferContext& c) {
          checkOperands(c, Kinds::integer);
          const DType dtype = c.attr<DType>("dtype");
          if (dtype != DType::f32 && dtype != DType::f64) fail("it draws f32 or f64, not {}", dtype);
          return DTypes{dtype};
        },
    .inferShapes = [](const InferContext& c) { return Shapes{c.dims(1)}; },
    .eval =
        [](const EvalContext& c) {
          dispatch<Kinds::floating>(c.output().dataType(), [&]<class T>() {
            fillUniform(RandomStream(c.input().item<uint64_t>()), c.output().mutableValues<T>());
          });
        },
};

const OpDef kRandomKey = [] {
  OpDef op = scalarOp("random_key", 1, Kinds::integer, DType::u64);
  op.decompose = [](const BuildContext& c) {
    return Variables{mixKeys(constantBeside(c.arg(), Tensor::scalar(callKey(0, 0))), c.arg())};
  };
  return op;
}();

const OpDef kTrainingMode = [] {
  OpDef op = scalarOp("training_mode", 1, Kinds::boolean, DType::boolean);
  op.attributes = {{"imported", false}};
  op.decompose = [](const BuildContext& c) { return c.args(); };
  return op;
}();

SDVariable nextKey(const SDVariable& neighbour) {
  const Graph& graph = Graph::of(neighbour);
  uint64_t number = 0;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (!node.is(kRandomKey)) continue;
    number = graph.value(node.inputs[0]).constant.value_or(Tensor::scalar(0)).item<uint64_t>() + 1;
    break;
  }
  return applyOp(kRandomKey, {constantBeside(neighbour, Tensor::scalar(number))});
}

uint64_t callKey(uint64_t seed, uint64_t call) { return RandomStream(seed).fork("call").bits(call); }

SDVariable mixKeys(const SDVariable& key, const SDVariable& label) { return applyOp(kMixKeys, {key, label}); }

SDVariable uniformFromPositions(const SDVariable& key, const Type& type) {
  Shape rows = type.shape.value();
  const Dim columns = std::exchange(rows.back(), 1);
  const SDVariable starts = reshape(positionsUpTo(elementCount(rows), key) * sizeBeside(key, columns), rows);
  const SDVariable positions = castTo(starts, DType::u64) + castTo(positionsUpTo(columns, key), DType::u64);
  const SDVariable wideKey = castTo(key, DType::u64);
  if (type.dtype == DType::f64) {
    return castTo(castTo(bitwise::rightShift(streamBits(wideKey, positions), 11), DType::i64), DType::f64) * 0x1p-53;
  }
  const SDVariable bits = streamBits(wideKey, bitwise::rightShift(positions, 1));
  const SDVariable half =
      where(bitwise::bitAnd(positions, 1) == 0, bitwise::rightShift(bits, 40), bitwise::bitAnd(bits, 0xffffff));
  return castTo(castTo(half, DType::i32), DType::f32) * 0x1p-24;
}

SDVariable isTraining(const SDVariable& neighbour) {
  return applyOp(kTrainingMode, {constantBeside(neighbour, Tensor::scalar(false))});
}

SDVariable importedMode(const SDVariable& inFile) { return applyOp(kTrainingMode, {inFile}, {{"imported", true}}); }

SDVariable random::uniform(const SDVariable& sizes, const Operand& low, const Operand& high, DType dtype) {
  const SDVariable unit = draw(sizes, dtype);
  const SDVariable from = parameter(low, unit);
  const SDVariable to = parameter(high, unit);
  const auto rounded = [&](const SDVariable& x) { return isInteger(dtype) ? floor(x) : castTo(x, dtype); };
  const SDVariable values = rounded(from + (unit * (to - from)));
  // A draw that rounding takes up to the bound wraps around.
  return castTo(where(values == castTo(to, values.dataType()), rounded(from), values), dtype);
}

SDVariable random::normal(const SDVariable& sizes, const Operand& mean, const Operand& standardDeviation, DType dtype) {
  expectFloat("normal", dtype);
  // Box and Muller's transform.
  const SDVariable radius = sqrt(-2 * log1p(-draw(sizes, dtype)));
  const SDVariable unit = radius * cos(2 * std::numbers::pi * draw(sizes, dtype));
  return castTo(parameter(mean, unit) + (unit * parameter(standardDeviation, unit)), dtype);
}

SDVariable random::normalTruncated(const SDVariable& sizes, const Operand& mean, const Operand& standardDeviation,
                                   DType dtype) {
  expectFloat("normalTruncated", dtype);
  const SDVariable level = (2 * draw(sizes, dtype) - 1) * std::erf(std::numbers::sqrt2);
  const SDVariable unit = clipByValue(inverseErf(level) * std::numbers::sqrt2, -2, 2);
  return castTo(parameter(mean, unit) + (unit * parameter(standardDeviation, unit)), dtype);
}

SDVariable random::logNormal(const SDVariable& sizes, const Operand& mean, const Operand& standardDeviation,
                             DType dtype) {
  expectFloat("logNormal", dtype);
  return castTo(exp(normal(sizes, mean, standardDeviation, drawingType(dtype))), dtype);
}

SDVariable random::exponential(const SDVariable& sizes, const Operand& rate, DType dtype) {
  expectFloat("exponential", dtype);
  const SDVariable unit = -log1p(-draw(sizes, dtype));
  const SDVariable divisor = parameter(rate, unit);
  if (!std::holds_alternative<SDVariable>(rate.content())) {
    const auto number = knownValue(divisor)->item<double>();
    if (!(number > 0)) fail("random::exponential needs a positive rate, not {}", number);
  }
  return castTo(unit / divisor, dtype);
}

SDVariable random::binomial(const SDVariable& sizes, int32_t trials, double probability, DType dtype) {
  if (trials < 0) fail("random::binomial cannot have {} trials", trials);
  if (std::isnan(probability) || probability < 0 || probability > 1)
    fail("a probability must be from 0 to 1, not {}", probability);
  const auto [first, totals] = BinomialTable(trials, probability);
  const SDVariable table = constantBeside(sizes, Tensor::from<double>({std::ssize(totals)}, totals));
  // A binary search counts the totals that the draw is not below.
  const SDVariable unit = draw(sizes, DType::f64);
  SDVariable count = zerosLike(castTo(unit, DType::i64));
  for (int64_t step = std::ssize(totals) / 2; step > 0; step /= 2) {
    count = where(gather(table, count + (step - 1)) <= unit, count + step, count);
  }
  return castTo(count + first, dtype);
}

SDVariable random::bernoulli(const SDVariable& sizes, const Operand& probability, DType dtype) {
  const SDVariable unit = draw(sizes, dtype == DType::f64 ? dtype : DType::f32);
  return castTo(unit < parameter(probability, unit), dtype);
}

SDVariable random::multinomial(const SDVariable& logits, int64_t count) {
  // A draw's class is the number of running totals that it is not below.
  const SDVariable wide = castTo(logits, DType::f64);
  const SDVariable totals = expandDims(cumsum(exp(wide - max(wide, {-1}, KeepDims::yes)), -1), {-2});
  const SDVariable unit = draw(concat({sizesOf(logits, 0, -1), toVariable({count, 1}, logits)}, 0), DType::f64);
  return sum(castTo(totals <= unit * max(totals, {-1}, KeepDims::yes), DType::i64), {-1});
}

Dropped dropoutIf(const SDVariable& isOn, const SDVariable& x, const SDVariable& rate) {
  const SDVariable kept = draw(shape(x), DType::f32) >= castTo(rate, DType::f32);
  const SDVariable scaled = x * castTo(1 / (1 - rate), x.dataType());
  return {where(isOn, where(kept, scaled, 0), x), kept};
}

SDVariable nn::dropout(const SDVariable& x, const DropoutOptions& options) {
  if (std::isnan(options.rate) || options.rate < 0 || options.rate > 1)
    fail("the rate of dropout must be from 0 to 1, not {}", options.rate);
  if (!isFloat(x.dataType())) fail("dropout needs floating-point elements, but {:?} is {}", x.name(), typeOf(x));
  const SDVariable isOn = options.always ? constantBeside(x, Tensor::scalar(true)) : isTraining(x);
  const SDVariable rate = constantBeside(x, Tensor::scalar(options.rate));
  return roundedOnce({x}, [&](auto& x) { return dropoutIf(isOn, x, rate).values; });
}

void registerRandom(OpRegistry& registry) { registry.add({&kRandomKey, &kMixKeys, &kUniform, &kTrainingMode}); }

}  // namespace dodiff
