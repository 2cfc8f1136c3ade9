// The portable backend: a vectorized interpreter. It runs one op at a time over a sub-block that stays in the L1 cache.

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/support/fail.h"
#include "runtime/jit/backend.h"
#include "runtime/jit/blocking.h"
#include "runtime/jit/interpreter/bytecode.h"

// The Highway targets to leave out. An x86 CPU with more than AVX2 runs JIT code, and one with less has no FMA.
#define HWY_DISABLED_TARGETS ((HWY_AVX2 - 1) | HWY_SSE4 | HWY_SSSE3)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/jit/interpreter/interpreter.cpp"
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

/// The formulas rely on a single rounding, so this is an exact FMA even where the CPU has none.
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
V combine(ReduceOp reduceOp, V a, V b) {
  if (reduceOp == ReduceOp::sum) return hn::Add(a, b);
  return hn::IfThenElse(hn::IsNaN(a), a, reduceOp == ReduceOp::max ? larger(a, b) : smaller(a, b));
}

template <class V>
hn::TFromV<V> combineLanes(ReduceOp reduceOp, V v) {
  const hn::DFromV<V> tag;
  if (reduceOp == ReduceOp::sum) return hn::ReduceSum(tag, v);
  if (!hn::AllFalse(tag, hn::IsNaN(v))) return std::nanf("");
  return reduceOp == ReduceOp::max ? hn::ReduceMax(tag, v) : hn::ReduceMin(tag, v);
}

/// A rectangle of a block. In scratch memory its rows are padded to whole vectors.
struct SubBlock {
  int64_t pitch() const { return padToLanes(columns); }
  int64_t lanes() const { return rows * pitch(); }

  int64_t firstRow;
  int64_t firstColumn;
  int64_t rows;
  int64_t columns;
};

/// Runs one op on one sub-block. `Real` is float for 32-bit lanes and double for 64-bit lanes.
template <class Real>
class OpRunner {
  using Floats = hn::CappedTag<Real, kMaxLanes>;
  using Ints = hn::RebindToSigned<Floats>;
  using Words = hn::RebindToUnsigned<Floats>;
  using V = hn::Vec<Floats>;
  static constexpr Floats kFloats{};

  /// An argument's lanes.
  struct Argument {
    const Real* at(int64_t i) const { return lanes + (stride == 0 ? 0 : i); }
    V operator[](int64_t i) const { return hn::Load(kFloats, at(i)); }

    const Real* lanes;
    int64_t stride;
  };

 public:
  OpRunner(const BytecodeOp& op, const SubBlock& subBlock, const Cursor* cursors, Real* scratch)
      : op_(op), subBlock_(subBlock), cursors_(cursors), scratch_(scratch), result_(scratch + op.result) {}

  void run() const {
    const auto bits = static_cast<hn::TFromD<Words>>(op_.immediate);
    switch (op_.opcode) {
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
      case Opcode::notEqual: return map([](V a, V b, V) { return hn::Not(words(lanesOf(hn::Eq(a, b)))); });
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
      case Opcode::permute: case Opcode::blend: fail("the interpreter does not move values between lanes");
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

  Argument arg(size_t index) const { return {scratch_ + op_.args[index].offset, op_.args[index].stride}; }

  /// The operand's element at the start of one of the sub-block's rows.
  template <class T>
  T* rowStart(int64_t row) const {
    const Cursor& cursor = cursors_[op_.immediate];
    T* start = reinterpret_cast<T*>(cursor.address + ((subBlock_.firstRow + row) * cursor.rowStride));
    return op_.access.rate == Rate::perElement ? start + subBlock_.firstColumn : start;
  }

  template <class Action>
  void withElementType(const Action& action) const {
    if (op_.access.bytes == 1) return action(uint8_t{});
    if (op_.access.bytes == 2) return action(uint16_t{});
    if (op_.access.bytes == 4) return action(uint32_t{});
    action(hn::TFromD<Words>{});
  }

  template <class Operation>
  void map(const Operation& operation) const {
    std::array sources = {arg(0), arg(1), arg(2)};
    for (Real *result = result_, *end = result_ + subBlock_.lanes(); result < end; result += kGroupLanes) {
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kGroupLanes; i += laneCount()) {
        const auto lanes = [&](size_t index) { return hn::Load(kFloats, sources[index].lanes + i); };
        hn::Store(floats(operation(lanes(0), lanes(1), lanes(2))), kFloats, result + i);
      }
      HWY_UNROLL(3)
      for (Argument& source : sources) source.lanes += source.stride;
    }
  }

  void round() const {
    switch (static_cast<Rounding>(op_.immediate)) {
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
      if (op_.opcode == Opcode::narrowFloat) {
        return map([](V a, V, V) { return hn::PromoteTo(Words(), words(hn::DemoteTo(Singles(), a))); });
      }
      map([](V a, V, V) { return hn::PromoteTo(kFloats, hn::BitCast(Singles(), hn::TruncateTo(Halves(), words(a)))); });
    }
  }

  void call() const {
    const auto function = hwy::BitCastScalar<ScalarFunction>(op_.immediate);
    for (int64_t i = 0; i < subBlock_.lanes(); i += laneCount()) {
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
    for (int64_t row = 0, count = subBlock_.columns, pitch = subBlock_.pitch(); row < subBlock_.rows; ++row) {
      const T* source = rowStart<const T>(row);
      Real* target = result_ + (row * pitch);
      int64_t i = 0;
      const auto put = [&](auto v) { hn::Store(widen(v), kFloats, target + i); };
      if (op_.access.rate != Rate::perElement) {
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
    const Argument value = arg(0);
    for (int64_t row = 0, count = subBlock_.columns; row < subBlock_.rows; ++row) {
      T* target = rowStart<T>(row);
      const int64_t start = row * subBlock_.pitch();
      int64_t i = 0;
      for (; i + laneCount() <= count; i += laneCount()) hn::StoreU(narrow(value[start + i]), stored, target + i);
      if (i < count) hn::StoreN(narrow(value[start + i]), stored, target + i, count - i);
    }
  }

  void accumulate() const {
    for (int64_t row = 0; row < subBlock_.rows; ++row) {
      auto* totals = rowStart<Real>(row);
      for (int64_t i = 0; i < subBlock_.columns; i += laneCount()) {
        const V value = arg(0)[(row * subBlock_.pitch()) + i];
        hn::StoreU(combine(op_.access.reduceOp, hn::LoadU(kFloats, totals + i), value), kFloats, totals + i);
      }
    }
  }

  /// A sub-block is summed by itself, and then added to the earlier ones. With few lanes, adding each vector to the
  /// row's total would round thousands of times at that total's scale.
  void reduceRows() const {
    const ReduceOp reduceOp = op_.access.reduceOp;
    const V identity = hn::Set(kFloats, identityOf(reduceOp));
    for (int64_t row = 0; row < subBlock_.rows; ++row) {
      auto* result = rowStart<Real>(row);
      const V earlier = subBlock_.firstColumn == 0 ? identity : hn::InsertLane(identity, 0, *result);
      V total = identity;
      for (int64_t i = 0; i < subBlock_.columns; i += laneCount()) {
        const V value = arg(0)[(row * subBlock_.pitch()) + i];
        total = combine(reduceOp, total, hn::IfThenElse(hn::FirstN(kFloats, subBlock_.columns - i), value, identity));
      }
      *result = hn::GetLane(combine(reduceOp, earlier, hn::Set(kFloats, combineLanes(reduceOp, total))));
    }
  }

  const BytecodeOp& op_;
  const SubBlock& subBlock_;
  const Cursor* cursors_;
  Real* scratch_;
  Real* result_;
};

template <class Real>
void runBlock(const Bytecode& code, const Cursor* cursors, int64_t rows, int64_t columns, Real* scratch) {
  const auto runOps = [&](const std::vector<BytecodeOp>& ops, const SubBlock& subBlock) {
    for (const BytecodeOp& op : ops) OpRunner<Real>(op, subBlock, cursors, scratch).run();
  };
  runOps(code.once, {.firstRow = 0, .firstColumn = 0, .rows = 1, .columns = kGroupLanes});
  const int64_t width = std::min(columns, kSubBlockLanes);
  const int64_t height = kSubBlockLanes / padToLanes(width);
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      runOps(code.perSubBlock, {row, column, std::min(height, rows - row), std::min(width, columns - column)});
    }
  }
}

}  // namespace

void interpret(const Bytecode& code, const Cursor* cursors, int64_t rows, int64_t columns, std::byte* scratch) {
  if (code.width == Width::bits64) return runBlock(code, cursors, rows, columns, reinterpret_cast<double*>(scratch));
  runBlock(code, cursors, rows, columns, reinterpret_cast<float*>(scratch));
}

}  // namespace dodiff::jit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::jit {

HWY_EXPORT(interpret);

namespace {

class InterpretedProgram final : public CompiledProgram {
 public:
  explicit InterpretedProgram(const Program& program) : code_(program) {}

  size_t scratchBytes() const override { return code_.scratchLanes * bytesOf(code_.width); }

  void run(Cursor* cursors, int64_t rows, int64_t columns, std::byte* scratch) const override {
    HWY_DYNAMIC_DISPATCH(interpret)(code_, cursors, rows, columns, scratch);
  }

 private:
  Bytecode code_;
};

}  // namespace

std::shared_ptr<const CompiledProgram> compileToBytecode(const Program& program) {
  return std::make_shared<InterpretedProgram>(program);
}

}  // namespace dodiff::jit
#endif
