// The portable backend: it runs one instruction at a time over a tile of elements that stays in the cache.

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/jit/blocking.h"
#include "runtime/jit/kernel.h"
#include "runtime/jit/tile_code.h"

// An x86 CPU with more than AVX2 runs generated code, and one with less has no fused multiply-add.
#define HWY_DISABLED_TARGETS ((HWY_AVX2 - 1) | HWY_SSE4 | HWY_SSSE3)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/jit/tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace dodiff::jit::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class V>
auto ints(V v) {
  return hn::BitCast(hn::RebindToSigned<hn::DFromV<V>>(), v);
}
template <class V>
auto words(V v) {
  return hn::BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), v);
}

/// The formulas rely on a single rounding.
template <class V>
V fusedMulAdd(V a, V b, V c) {
  if constexpr (HWY_NATIVE_FMA) return hn::MulAdd(a, b, c);
  for (size_t i = 0; i < hn::Lanes(hn::DFromV<V>()); ++i) {
    c = hn::InsertLane(c, i, std::fma(hn::ExtractLane(a, i), hn::ExtractLane(b, i), hn::ExtractLane(c, i)));
  }
  return c;
}

template <class V>
V larger(V a, V b) {
  return hn::IfThenElse(hn::Gt(a, b), a, b);
}
template <class V>
V smaller(V a, V b) {
  return hn::IfThenElse(hn::Lt(a, b), a, b);
}

// Highway's shifts take only counts below the width.
template <class V>
V countInRange(V count) {
  return hn::And(count, hn::Set(hn::DFromV<V>(), (8 * sizeof(hn::TFromV<V>)) - 1));
}
template <class V>
V shiftLeft(V value, V count) {
  return hn::IfThenElseZero(hn::Eq(countInRange(count), count), hn::Shl(value, countInRange(count)));
}
template <class V>
V shiftRight(V value, V count, V fill) {
  return hn::IfThenElse(hn::Eq(countInRange(count), count), hn::Shr(value, countInRange(count)), fill);
}

template <class V>
V combine(Fold fold, V a, V b) {
  if (fold == Fold::sum) return hn::Add(a, b);
  return hn::IfThenElse(hn::IsNaN(a), a, fold == Fold::max ? larger(a, b) : smaller(a, b));
}

template <class V>
hn::TFromV<V> combineLanes(Fold fold, V v) {
  const hn::DFromV<V> tag;
  if (fold == Fold::sum) return hn::ReduceSum(tag, v);
  if (!hn::AllFalse(tag, hn::IsNaN(v))) return std::nanf("");
  return fold == Fold::max ? hn::ReduceMax(tag, v) : hn::ReduceMin(tag, v);
}

/// A rectangle of a block. In scratch memory its rows are padded to whole vectors.
struct Tile {
  int64_t pitch() const { return padToLanes(columns); }
  int64_t lanes() const { return rows * pitch(); }

  int64_t firstRow;
  int64_t firstColumn;
  int64_t rows;
  int64_t columns;
};

/// Runs one step on one tile, whose lanes are as wide as `Real`.
template <class Real>
class StepRunner {
  using Floats = hn::CappedTag<Real, kMaxLanes>;
  using Ints = hn::RebindToSigned<Floats>;
  using Words = hn::RebindToUnsigned<Floats>;
  using V = hn::Vec<Floats>;
  static constexpr Floats kFloats{};

  /// An argument's lanes.
  struct Source {
    const Real* at(int64_t i) const { return lanes + (stride == 0 ? 0 : i); }
    V operator[](int64_t i) const { return hn::Load(kFloats, at(i)); }

    const Real* lanes;
    int64_t stride;
  };

 public:
  StepRunner(const TileStep& step, const Tile& tile, const Cursor* cursors, Real* scratch)
      : step_(step), tile_(tile), cursors_(cursors), scratch_(scratch), result_(scratch + step.result) {}

  void run() const {
    const auto bits = static_cast<hn::TFromD<Words>>(step_.immediate);
    switch (step_.opcode) {
        // clang-format off
      case Opcode::constant: return map([=](V, V, V) { return hn::Set(Words(), bits); });
      case Opcode::add: return map([](V a, V b, V) { return hn::Add(a, b); });
      case Opcode::sub: return map([](V a, V b, V) { return hn::Sub(a, b); });
      case Opcode::mul: return map([](V a, V b, V) { return hn::Mul(a, b); });
      case Opcode::div: return map([](V a, V b, V) { return hn::Div(a, b); });
      case Opcode::sqrt: return map([](V a, V, V) { return hn::Sqrt(a); });
      case Opcode::mulAdd: return map([](V a, V b, V c) { return fusedMulAdd(a, b, c); });
      case Opcode::negMulAdd: return map([](V a, V b, V c) { return fusedMulAdd(hn::Neg(a), b, c); });
      case Opcode::min: return map([](V a, V b, V) { return smaller(a, b); });
      case Opcode::max: return map([](V a, V b, V) { return larger(a, b); });
      case Opcode::round: return round();
      case Opcode::equal: return map([](V a, V b, V) { return lanesOf(hn::Eq(a, b)); });
      case Opcode::notEqual: return map([](V a, V b, V) { return hn::Not(lanesOf(hn::Eq(a, b))); });
      case Opcode::less: return map([](V a, V b, V) { return lanesOf(hn::Lt(a, b)); });
      case Opcode::lessEqual: return map([](V a, V b, V) { return lanesOf(hn::Le(a, b)); });
      case Opcode::select: return map([](V a, V b, V c) { return hn::IfVecThenElse(a, b, c); });
      case Opcode::bitAnd: return map([](V a, V b, V) { return hn::And(a, b); });
      case Opcode::bitOr: return map([](V a, V b, V) { return hn::Or(a, b); });
      case Opcode::bitXor: return map([](V a, V b, V) { return hn::Xor(a, b); });
      case Opcode::bitAndNot: return map([](V a, V b, V) { return hn::AndNot(a, b); });
      case Opcode::intAdd: return map([](V a, V b, V) { return hn::Add(words(a), words(b)); });
      case Opcode::intSub: return map([](V a, V b, V) { return hn::Sub(words(a), words(b)); });
      case Opcode::intMul: return map([](V a, V b, V) { return hn::Mul(words(a), words(b)); });
      case Opcode::intEqual: return map([](V a, V b, V) { return hn::VecFromMask(Ints(), hn::Eq(ints(a), ints(b))); });
      case Opcode::intGreater: return map([](V a, V b, V) { return hn::VecFromMask(Ints(), hn::Gt(ints(a), ints(b))); });
      case Opcode::shiftLeft: return map([](V a, V b, V) { return shiftLeft(words(a), words(b)); });
      case Opcode::shiftRight: return map([](V a, V b, V) { return shiftRight(words(a), words(b), hn::Zero(Words())); });
      case Opcode::shiftRightSigned: return map([](V a, V b, V) { return shiftRight(ints(a), ints(b), hn::BroadcastSignBit(ints(a))); });
      case Opcode::intToFloat: return map([](V a, V, V) { return hn::ConvertTo(kFloats, ints(a)); });
      case Opcode::floatToInt: return map([](V a, V, V) { return hn::ConvertTo(Ints(), a); });
      case Opcode::widenFloat: case Opcode::narrowFloat: return resizeFloats();
      case Opcode::call: return call();
      case Opcode::load: return withElementType([this]<class T>(T) { load<T>(); });
      case Opcode::store: return withElementType([this]<class T>(T) { store<T>(); });
      case Opcode::accumulate: return accumulate();
      case Opcode::reduceRow: return reduceRows();
        // clang-format on
    }
  }

 private:
  template <class Vector>
  static V floats(Vector v) {
    return hn::BitCast(kFloats, v);
  }
  static V lanesOf(hn::Mask<Floats> mask) { return hn::VecFromMask(kFloats, mask); }
  static int64_t laneCount() { return static_cast<int64_t>(hn::Lanes(kFloats)); }

  Source arg(size_t index) const { return {scratch_ + step_.args[index].offset, step_.args[index].stride}; }

  /// The operand's element at the start of one of the tile's rows.
  template <class T>
  T* rowStart(int64_t row) const {
    const Cursor& cursor = cursors_[step_.immediate];
    T* start = reinterpret_cast<T*>(cursor.address + ((tile_.firstRow + row) * cursor.rowStride));
    return step_.access.rate == Rate::perElement ? start + tile_.firstColumn : start;
  }

  template <class Action>
  void withElementType(const Action& action) const {
    if (step_.access.bytes == 1) return action(uint8_t{});
    if (step_.access.bytes == 2) return action(uint16_t{});
    if (step_.access.bytes == 4) return action(uint32_t{});
    action(hn::TFromD<Words>{});
  }

  template <class Operation>
  void map(const Operation& operation) const {
    std::array sources = {arg(0), arg(1), arg(2)};
    for (Real *result = result_, *end = result_ + tile_.lanes(); result < end; result += kGroupLanes) {
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kGroupLanes; i += laneCount()) {
        const auto lanes = [&](size_t index) { return hn::Load(kFloats, sources[index].lanes + i); };
        hn::Store(floats(operation(lanes(0), lanes(1), lanes(2))), kFloats, result + i);
      }
      HWY_UNROLL(3)
      for (Source& source : sources) source.lanes += source.stride;
    }
  }

  void round() const {
    switch (static_cast<Rounding>(step_.immediate)) {
      case Rounding::nearest:
        return map([](V a, V, V) { return hn::Round(a); });
      case Rounding::down:
        return map([](V a, V, V) { return hn::Floor(a); });
      case Rounding::up:
        return map([](V a, V, V) { return hn::Ceil(a); });
      case Rounding::towardZero:
        return map([](V a, V, V) { return hn::Trunc(a); });
    }
  }

  void resizeFloats() const {
    if constexpr (sizeof(Real) > sizeof(float)) {
      using Singles = hn::Rebind<float, Floats>;
      using Halves = hn::Rebind<uint32_t, Floats>;
      if (step_.opcode == Opcode::narrowFloat) {
        return map([](V a, V, V) { return hn::PromoteTo(Words(), words(hn::DemoteTo(Singles(), a))); });
      }
      map([](V a, V, V) { return hn::PromoteTo(kFloats, hn::BitCast(Singles(), hn::TruncateTo(Halves(), words(a)))); });
    }
  }

  void call() const {
    const auto function = hwy::BitCastScalar<ScalarFunction>(step_.immediate);
    for (int64_t i = 0; i < tile_.lanes(); i += laneCount()) {
      if (hn::AllFalse(kFloats, hn::MaskFromVec(arg(0)[i]))) continue;
      callWhere(function, arg(0).at(i), arg(1).at(i), arg(2).at(i), result_ + i, laneCount());
    }
  }

  template <class T>
  void load() const {
    const hn::Rebind<T, Floats> stored;
    const auto widen = [](auto v) {
      if constexpr (sizeof(T) == sizeof(Real)) {
        return floats(v);
      } else {
        return floats(hn::PromoteTo(Words(), v));
      }
    };
    for (int64_t row = 0, count = tile_.columns, pitch = tile_.pitch(); row < tile_.rows; ++row) {
      const T* source = rowStart<const T>(row);
      Real* target = result_ + (row * pitch);
      int64_t i = 0;
      const auto put = [&](auto v) { hn::Store(widen(v), kFloats, target + i); };
      if (step_.access.rate != Rate::perElement) {
        for (const auto repeated = hn::Set(stored, *source); i < pitch; i += laneCount()) put(repeated);
      }
      HWY_UNROLL(4)
      for (; i + laneCount() <= count; i += laneCount()) put(hn::LoadU(stored, source + i));
      for (; i < pitch; i += laneCount()) put(hn::LoadN(stored, source + i, std::max<int64_t>(count - i, 0)));
    }
  }

  template <class T>
  void store() const {
    const hn::Rebind<T, Floats> stored;
    const auto narrow = [&](V v) {
      if constexpr (sizeof(T) == sizeof(Real)) {
        return words(v);
      } else {
        return hn::TruncateTo(stored, words(v));
      }
    };
    const Source value = arg(0);
    for (int64_t row = 0, count = tile_.columns; row < tile_.rows; ++row) {
      T* target = rowStart<T>(row);
      const int64_t start = row * tile_.pitch();
      int64_t i = 0;
      for (; i + laneCount() <= count; i += laneCount()) hn::StoreU(narrow(value[start + i]), stored, target + i);
      if (i < count) hn::StoreN(narrow(value[start + i]), stored, target + i, count - i);
    }
  }

  void accumulate() const {
    for (int64_t row = 0; row < tile_.rows; ++row) {
      auto* totals = rowStart<Real>(row);
      for (int64_t i = 0; i < tile_.columns; i += laneCount()) {
        const V value = arg(0)[(row * tile_.pitch()) + i];
        hn::StoreU(combine(step_.access.fold, hn::LoadU(kFloats, totals + i), value), kFloats, totals + i);
      }
    }
  }

  void reduceRows() const {
    const Fold fold = step_.access.fold;
    const V identity = hn::Set(kFloats, identityOf(fold));
    for (int64_t row = 0; row < tile_.rows; ++row) {
      auto* result = rowStart<Real>(row);
      V total = tile_.firstColumn == 0 ? identity : hn::InsertLane(identity, 0, *result);
      for (int64_t i = 0; i < tile_.columns; i += laneCount()) {
        const V value = arg(0)[(row * tile_.pitch()) + i];
        total = combine(fold, total, hn::IfThenElse(hn::FirstN(kFloats, tile_.columns - i), value, identity));
      }
      *result = combineLanes(fold, total);
    }
  }

  const TileStep& step_;
  const Tile& tile_;
  const Cursor* cursors_;
  Real* scratch_;
  Real* result_;
};

template <class Real>
void runBlock(const TileCode& code, const Cursor* cursors, int64_t rows, int64_t columns, Real* scratch) {
  const auto runSteps = [&](const std::vector<TileStep>& steps, const Tile& tile) {
    for (const TileStep& step : steps) StepRunner<Real>(step, tile, cursors, scratch).run();
  };
  runSteps(code.once, {.firstRow = 0, .firstColumn = 0, .rows = 1, .columns = kGroupLanes});
  const int64_t width = std::min(columns, kTileLanes);
  const int64_t height = kTileLanes / padToLanes(width);
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      runSteps(code.perTile, {row, column, std::min(height, rows - row), std::min(width, columns - column)});
    }
  }
}

}  // namespace

void runTiles(const TileCode& code, const Cursor* cursors, int64_t rows, int64_t columns, std::byte* scratch) {
  if (code.width == Width::wide) return runBlock(code, cursors, rows, columns, reinterpret_cast<double*>(scratch));
  runBlock(code, cursors, rows, columns, reinterpret_cast<float*>(scratch));
}

}  // namespace dodiff::jit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::jit {

HWY_EXPORT(runTiles);

namespace {

class TileKernel final : public Kernel {
 public:
  explicit TileKernel(const Program& program) : code_(program) {}

  size_t scratchBytes() const override { return code_.scratchLanes * bytesOf(code_.width); }

  void run(Cursor* cursors, int64_t rows, int64_t columns, std::byte* scratch) const override {
    HWY_DYNAMIC_DISPATCH(runTiles)(code_, cursors, rows, columns, scratch);
  }

 private:
  TileCode code_;
};

}  // namespace

std::shared_ptr<const Kernel> tileKernel(const Program& program) { return std::make_shared<TileKernel>(program); }

}  // namespace dodiff::jit
#endif
