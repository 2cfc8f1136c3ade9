// The runtime draws the numbers, so the graph's seed plays no part.

#include <dodiff/bitwise.h>

#include "ops/formats/onnx/export/rows.h"

namespace dodiff::onnx_export {
namespace {

constexpr int kKeyBits = 53;

SDVariable freshKey(N n) {
  const Attributes range = {{"high", std::ldexp(1.0, kKeyBits)}};
  return castTo(n.emit({{DType::f64, Shape{}}}, "RandomUniformLike", {toVariable(0, n[0], DType::f64)}, range)[0],
                DType::u64);
}

/// SplitMix64.
SDVariable randomBits(const SDVariable& key, const SDVariable& counter) {
  const auto folded = [](const SDVariable& x, int shift) { return bitwise::bitXor(x, bitwise::rightShift(x, shift)); };
  const SDVariable state = castTo(key, DType::u64) + ((castTo(counter, DType::u64) + 1) * 0x9e3779b97f4a7c15U);
  return folded(folded(folded(state, 30) * 0xbf58476d1ce4e5b9U, 27) * 0x94d049bb133111ebU, 31);
}

/// The gradient of a branch or a loop runs its body again, and must see the same numbers. So there they follow from
/// the key.
SDVariable uniform(N n) {
  const DType dtype = n.attr<DType>("dtype");
  const SDVariable like = fill(asList(n[1]), dtype, 0);
  if (!n.isInRegion()) return n.emit("RandomUniformLike", {like});
  const int digits = dtype == DType::f64 ? std::numeric_limits<double>::digits : std::numeric_limits<float>::digits;
  const SDVariable bits = bitwise::rightShift(randomBits(n[0], positionsOf(like)), 64 - digits);
  return castTo(bits, dtype) * std::ldexp(1.0, -digits);
}

}  // namespace

void addRandom(Rows& rows) {
  rows.add("training_mode", DType::boolean, decomposed);
  rows.add("random_key", kIntegers, freshKey);
  rows.add("mix_keys", kIntegers, [](N n) { return randomBits(n[0], n[1]); });
  rows.add("random_uniform", kIntegers, uniform);
}

}  // namespace dodiff::onnx_export
