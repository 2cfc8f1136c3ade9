// The assembler's moves between memory and lanes, for whole vectors and for the tail of a row.

#include <array>
#include <ranges>

#include "runtime/jit/x86/assembler.h"

namespace dodiff::jit::x86 {
namespace {

using Xbyak::Address;
using Xbyak::Label;
using Xbyak::Operand;
using Xbyak::RegExp;
using Xbyak::Xmm;
using Xbyak::Ymm;

/// The lengths of which a tail on AVX2 is made up.
constexpr std::array kTailPieces = {1, 2, 4};

}  // namespace

void Assembler::prepareTail() {
  mov(rax, kColumns);
  and_(eax, lanes() - 1);
  vmovd(xmm0, eax);
  vpbroadcastd(vector(0), xmm0);
  const Address indices = ptr[kConstants];
  if (isAvx512_) return is64Bit_ ? vpcmpgtq(kTailLanes, vector(0), indices) : vpcmpgtd(kTailLanes, vector(0), indices);
  vpcmpgtd(vector(0), vector(0), indices);
  vmovups(ptr[slot(tailMask)], vector(0));
}

void Assembler::fillBeyondTail(const VectorReg& target, const Operand& value, double fill, const VectorReg& spare) {
  vmovups(spare, floatConstant(fill));
  if (isAvx512_)
    return is64Bit_ ? vblendmpd(target | kTailLanes, spare, value) : vblendmps(target | kTailLanes, spare, value);
  vxorps(target, spare, value);
  vandps(target, target, ptr[slot(tailMask)]);
  vxorps(target, target, spare);
}

void Assembler::broadcast(const VectorReg& target, const RegExp& source, int bytes) {
  if (bytes == laneBytes()) return is64Bit_ ? vpbroadcastq(target, ptr[source]) : vbroadcastss(target, ptr[source]);
  bytes == 4 ? mov(eax, dword[source]) : movzx(eax, bytes == 2 ? word[source] : byte[source]);
  const Xmm first(target.getIdx());
  vmovd(first, eax);
  is64Bit_ ? vpbroadcastq(target, first) : vpbroadcastd(target, first);
}

void Assembler::zeroExtend(const VectorReg& target, const Operand& source, int bytes) {
  if (bytes == laneBytes()) return is64Bit_ ? vmovupd(target, source) : vmovups(target, source);
  if (bytes == 4) return vpmovzxdq(target, source);
  if (bytes == 2) return is64Bit_ ? vpmovzxwq(target, source) : vpmovzxwd(target, source);
  is64Bit_ ? vpmovzxbq(target, source) : vpmovzxbd(target, source);
}

/// Splits the tail into pieces whose lengths are powers of two, and calls `move` to emit the code for each. AVX2 has no
/// masked moves for 8-bit and 16-bit elements, and its masked stores are slow on AMD's CPUs.
template <class Move>
void Assembler::forEachTailPiece(const auto& lengths, const Move& move) {
  for (const int length : lengths) {
    if (length >= lanes()) continue;
    Label absent;
    test(kColumns, length);
    jz(absent);
    move(length);
    L(absent);
  }
}

void Assembler::load(const VectorReg& target, const RegExp& source, int bytes, Coverage coverage) {
  if (coverage == Coverage::whole) return zeroExtend(target, ptr[source], bytes);
  if (isAvx512_) return zeroExtend(target | kTailLanes | T_z, ptr[source], bytes);
  if (bytes == laneBytes()) {
    vmovups(target, ptr[slot(tailMask)]);
    return vmaskmovps(target, target, ptr[source]);
  }
  // The pieces are loaded from the row's end backwards, and each shifts the earlier loads to higher lanes.
  const Xmm packed(target.getIdx());
  lea(r10, ptr[source]);
  mov(rax, kColumns);
  sub(rax, kColumn);
  lea(rax, ptr[r10 + rax * bytes]);
  vpxor(packed, packed, packed);
  forEachTailPiece(kTailPieces, [&](int length) {
    sub(rax, length * bytes);
    vpslldq(packed, packed, static_cast<uint8_t>(length * bytes));
    loadLowBytes(packed, length * bytes);
  });
  zeroExtend(target, packed, bytes);
}

void Assembler::store(const RegExp& target, const VectorReg& value, int bytes, Coverage coverage,
                      const VectorReg& spare) {
  if (isAvx512_) {
    const Address elements = coverage == Coverage::whole ? ptr[target] : ptr[target] | kTailLanes;
    if (bytes == laneBytes()) return is64Bit_ ? vmovupd(elements, value) : vmovups(elements, value);
    if (bytes == 4) return vpmovqd(elements, value);
    if (bytes == 2) return is64Bit_ ? vpmovqw(elements, value) : vpmovdw(elements, value);
    return is64Bit_ ? vpmovqb(elements, value) : vpmovdb(elements, value);
  }
  if (coverage == Coverage::whole && bytes == laneBytes()) return vmovups(ptr[target], value);
  const Xmm packed(spare.getIdx());
  bytes == laneBytes() ? vmovups(spare, value) : pack(packed, value, bytes);
  if (coverage == Coverage::whole) return storeLowBytes(target, packed, lanes() * bytes);
  lea(rax, ptr[target]);
  forEachTailPiece(std::views::reverse(kTailPieces), [&](int length) {
    const auto size = static_cast<uint8_t>(length * bytes);
    storeLowBytes(rax, packed, size);
    add(rax, size);
    size == 16 ? vextractf128(packed, Ymm(packed.getIdx()), 1) : vpsrldq(packed, packed, size);
  });
}

void Assembler::storeFirstLane(const RegExp& target, const VectorReg& value) {
  storeLowBytes(target, value, laneBytes());
}

/// Packing saturates, so the lanes' upper bytes have to be zero.
void Assembler::pack(const Xmm& packed, const VectorReg& value, int bytes) {
  if (is64Bit_) {
    gatherLowHalves(vector(packed.getIdx()), value);
    if (bytes < 4) vpackusdw(packed, packed, packed);
  } else {
    vextracti128(packed, Ymm(value.getIdx()), 1);
    vpackusdw(packed, Xmm(value.getIdx()), packed);
  }
  if (bytes == 1) vpackuswb(packed, packed, packed);
}

/// Loads `count` bytes from the address in rax, and leaves the upper bytes of `target` as they are.
void Assembler::loadLowBytes(const Xmm& target, int count) {
  if (count == 1) return vpinsrb(target, target, ptr[rax], 0);
  if (count == 2) return vpinsrw(target, target, ptr[rax], 0);
  count == 4 ? vpinsrd(target, target, ptr[rax], 0) : vpinsrq(target, target, ptr[rax], 0);
}

void Assembler::loadRepeated(const VectorReg& target, const RegExp& source, int bytes) {
  const Address elements = ptr[source];
  if (std::cmp_equal(bytes, vectorBytes())) return vmovups(target, elements);
  if (bytes == 32) return vbroadcastf32x8(Xbyak::Zmm(target.getIdx()), elements);
  const Ymm whole = asWide(target);
  if (bytes == 16) return isAvx512_ ? vbroadcastf32x4(whole, elements) : vbroadcastf128(whole, elements);
  bytes == 8 ? vbroadcastsd(whole, elements) : vbroadcastss(whole, elements);
}

void Assembler::storeLowBytes(const RegExp& target, const VectorReg& value, int bytes) {
  const Xmm low(value.getIdx());
  if (bytes == 1) return vpextrb(ptr[target], low, 0);
  if (bytes == 2) return vpextrw(ptr[target], low, 0);
  if (bytes == 4) return vmovd(ptr[target], low);
  if (bytes == 8) return vmovq(ptr[target], low);
  if (bytes == 16) return vmovups(ptr[target], low);
  bytes == 32 ? vmovups(ptr[target], Ymm(value.getIdx())) : vmovups(ptr[target], value);
}

}  // namespace dodiff::jit::x86
