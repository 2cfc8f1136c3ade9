#include <dodiff/bitwise.h>

#include "tests/ops/case.h"

namespace dodiff::test {

void bitwiseCases(Table& t) {
  using namespace bitwise;
  const auto all = [](Var a, Var b) {
    return std::vector{bitAnd(a, b),         bitOr(a, b),     bitXor(a, b),
                       bitAnd(bitNot(a), b), leftShift(b, 2), rightShift(a, 2)};
  };
  for (const DType dtype : kIntegerTypes) {
    const auto of = [=](double value) { return tensorOf(dtype, {1}, {value}); };
    t.add("all", all, {of(12), of(10)}).gives({of(8), of(14), of(6), of(2), of(40), of(3)});
  }
  t.add("bitNot", bitNot, {i32({0, -5})}).gives(i32({-1, 4}));
  t.add("far left", leftShift, {i32({}, {3}), i32({31, 32, -1})}).gives(i32({INT32_MIN, 0, 0}));
  t.add("far right", rightShift, {i64({-8, -8, 8, 8}), i64({1, 64, 64, -1})}).gives(i64({-4, -1, 0, 0}));
  t.add("bits of floats", bitAnd, {f32({1}), f32({1})}).fails("needs integer elements");
  t.add("turns of any count", leftShiftCyclic, {tensorOf(DType::i8, {}, {-127}), i32({0, 1, 8, 9, -1})})
      .gives(tensorOf(DType::i8, {5}, {-127, 3, -127, 3, -64}));
  t.add("a turn of 64 bits", rightShiftCyclic, {i64({1, -2}), i64({}, {1})}).gives(i64({INT64_MIN, INT64_MAX}));
  t.add("a turn of floats", leftShiftCyclic, {f32({1}), i32({1})}).fails("only integers have bits");
  t.add("64 bits differ", bitsHammingDistance, {i64({-1, 6}), i64({0, 3})}).gives(i64({}, {66}));
  t.add("8 bits differ", bitsHammingDistance, {tensorOf(DType::i8, {1}, {-1}), tensorOf(DType::i8, {1}, {0})})
      .gives(i64({}, {8}));

  const auto as = [](DType dtype) { return [=](Var x) { return bitCast(x, dtype); }; };
  t.add("bitCast", as(DType::i32), {f32({1, -0.0})}).gives(i32({0x3f800000, INT32_MIN})).onlyInF32().atKink();
  t.add("bitCast to halves", as(DType::f16), {tensorOf(DType::u16, {1}, {0xc000})})
      .gives(tensorOf(DType::f16, {1}, {-2}));
  t.add("bitCast to a wider type", as(DType::i64), {i32({1})}).fails("i32[1] and i64 are not equally wide");
  t.add("bitCast to bool", as(DType::boolean), {tensorOf(DType::u8, {1}, {2})}).fails("are no bool");
}

}  // namespace dodiff::test
