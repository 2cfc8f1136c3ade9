#include "runtime/jit/x86/assembler.h"

#include <array>
#include <bit>
#include <numeric>
#include <ranges>

#include "graph/support/fail.h"

namespace dodiff::jit::x86 {
namespace {

using Xbyak::Address;
using Xbyak::Label;
using Xbyak::Operand;
using Xbyak::RegExp;
using Xbyak::Xmm;
using Xbyak::Ymm;

constexpr size_t kInitialCodeBytes = 4096;

// Predicates of vcmpps.
constexpr uint8_t kEqual = 0x00;
constexpr uint8_t kUnordered = 0x03;
constexpr uint8_t kNotEqual = 0x04;
constexpr uint8_t kLess = 0x11;
constexpr uint8_t kLessEqual = 0x12;

// Shuffles of four items.
constexpr uint8_t kSwapPairs = 0b01'00'11'10;
constexpr uint8_t kSwapNeighbours = 0b10'11'00'01;

constexpr Xbyak::Opmask kTailLanes{1};
constexpr Xbyak::Opmask kTest{2};

}  // namespace

Assembler::Assembler(Backend backend)
    : CodeGenerator(kInitialCodeBytes, Xbyak::AutoGrow), isAvx512_(backend == Backend::avx512), constants_(lanes()) {
  setDefaultJmpNEAR(true);
  // The first constant holds the lane indices, for the tail mask.
  std::iota(constants_.begin(), constants_.end(), 0);
}

Address Assembler::constant(uint32_t bits) {
  const auto [entry, isNew] = constantOffsets_.try_emplace(bits, constants_.size() * sizeof(uint32_t));
  if (isNew) constants_.insert(constants_.end(), lanes(), bits);
  return ptr[kConstants + entry->second];
}

Address Assembler::newSlot() { return ptr[slot(slotCount_++)]; }

void Assembler::copy(const Operand& target, const VectorReg& value) {
  target.isMEM() ? vmovups(target.getAddress(), value) : vmovups(vector(target.getIdx()), value);
}

void Assembler::compute(const Instruction& instruction, const VectorReg& target, const VectorReg& a, const Operand& b) {
  // `Rounding` numbers its modes as x86 does.
  const auto immediate = static_cast<uint8_t>(instruction.immediate);
  switch (instruction.opcode) {
      // clang-format off
    case Opcode::add: return vaddps(target, a, b);
    case Opcode::sub: return vsubps(target, a, b);
    case Opcode::mul: return vmulps(target, a, b);
    case Opcode::div: return vdivps(target, a, b);
    case Opcode::sqrt: return vsqrtps(target, a);
    case Opcode::min: return vminps(target, a, b);
    case Opcode::max: return vmaxps(target, a, b);
    case Opcode::round: return isAvx512_ ? vrndscaleps(target, a, immediate) : vroundps(target, a, immediate);
    case Opcode::equal: return compare(target, a, b, kEqual);
    case Opcode::notEqual: return compare(target, a, b, kNotEqual);
    case Opcode::less: return compare(target, a, b, kLess);
    case Opcode::lessEqual: return compare(target, a, b, kLessEqual);
    case Opcode::bitAnd: return vandps(target, a, b);
    case Opcode::bitOr: return vorps(target, a, b);
    case Opcode::bitXor: return vxorps(target, a, b);
    case Opcode::bitAndNot: return vandnps(target, a, b);
    case Opcode::intAdd: return vpaddd(target, a, b);
    case Opcode::intSub: return vpsubd(target, a, b);
    case Opcode::intToFloat: return vcvtdq2ps(target, a);
    case Opcode::floatToInt: return vcvttps2dq(target, a);
    case Opcode::intMul: return vpmulld(target, a, b);
    case Opcode::shiftLeft: return vpsllvd(target, a, b);
    case Opcode::shiftRight: return vpsrlvd(target, a, b);
    case Opcode::shiftRightSigned: return vpsravd(target, a, b);
    // clang-format on
    case Opcode::intEqual:
      if (!isAvx512_) return vpcmpeqd(target, a, b);
      vpcmpeqd(kTest, a, b);
      return vpmovm2d(target, kTest);
    case Opcode::intGreater:
      if (!isAvx512_) return vpcmpgtd(target, a, b);
      vpcmpgtd(kTest, a, b);
      return vpmovm2d(target, kTest);
    default:
      fail("opcode {} is not an operation on one or two vectors", static_cast<int>(instruction.opcode));
  }
}

void Assembler::compare(const VectorReg& target, const VectorReg& a, const Operand& b, uint8_t predicate) {
  if (!isAvx512_) return vcmpps(target, a, b, predicate);
  vcmpps(kTest, a, b, predicate);
  vpmovm2d(target, kTest);
}

void Assembler::select(const VectorReg& target, const VectorReg& mask, const Operand& a, const VectorReg& b) {
  if (!isAvx512_) return vblendvps(target, b, a, mask);
  vpmovd2m(kTest, mask);
  vblendmps(target | kTest, b, a);
}

void Assembler::callWhere(ScalarFunction function, const VectorReg& target, const VectorReg& mask, const VectorReg& a,
                          const VectorReg& b) {
  if (isAvx512_) {
    vpmovd2m(kTest, mask);
    kortestw(kTest, kTest);
  } else {
    vtestps(mask, mask);
  }
  Label done;
  jz(done);
  vmovups(ptr[slot(callMask)], mask);
  vmovups(ptr[slot(callA)], a);
  vmovups(ptr[slot(callB)], b);
  mov(rax, std::bit_cast<uint64_t>(function));
  call(callRoutine_);
  vmovups(target, ptr[slot(callResult)]);
  L(done);
  needsCallRoutine_ = true;
}

/// The subroutine for `Opcode::call`: applies the function in rax to the call slots, and preserves all registers in
/// use.
void Assembler::emitCallRoutine() {
  // An even number of them keeps the stack aligned.
  constexpr std::array kKept = {kCursors, kRows, kColumns, kScratch, kConstants, kColumn};
  const auto saved = [&](int index) { return ptr[rsp + (index * vectorBytes())]; };
  const auto frameBytes = static_cast<uint32_t>((registerCount() + 1) * vectorBytes());
  L(callRoutine_);
  for (const Xbyak::Reg64& kept : kKept) push(kept);
  sub(rsp, frameBytes);
  for (int i = 0; i < registerCount(); ++i) vmovups(saved(i), vector(i));
  if (isAvx512_) kmovw(saved(registerCount()), kTailLanes);

  mov(rdi, rax);
  lea(rsi, ptr[slot(callMask)]);
  lea(rdx, ptr[slot(callA)]);
  lea(r8, ptr[slot(callResult)]);
  lea(rcx, ptr[slot(callB)]);
  mov(r9, lanes());
  mov(rax, std::bit_cast<uint64_t>(&jit::callWhere<float>));
  vzeroupper();
  call(rax);

  if (isAvx512_) kmovw(kTailLanes, saved(registerCount()));
  for (int i = 0; i < registerCount(); ++i) vmovups(vector(i), saved(i));
  add(rsp, frameBytes);
  for (const Xbyak::Reg64& kept : std::views::reverse(kKept)) pop(kept);
  ret();
}

void Assembler::combine(ReduceOp reduceOp, const VectorReg& target, const VectorReg& a, const Operand& b,
                        const VectorReg& spare) {
  if (reduceOp == ReduceOp::sum) return vaddps(target, a, b);
  // vmaxps and vminps keep only b's NaN.
  compare(spare, a, a, kUnordered);
  reduceOp == ReduceOp::max ? vmaxps(target, a, b) : vminps(target, a, b);
  vorps(target, target, spare);
}

void Assembler::combineLanes(ReduceOp reduceOp) {
  const VectorReg value = vector(0);
  const VectorReg swapped = vector(1);
  if (isAvx512_) {
    vshuff32x4(zmm1, zmm0, zmm0, kSwapPairs);
    combine(reduceOp, value, value, swapped, vector(2));
    vshuff32x4(zmm1, zmm0, zmm0, kSwapNeighbours);
  } else {
    vperm2f128(ymm1, ymm0, ymm0, 1);
  }
  combine(reduceOp, value, value, swapped, vector(2));
  for (const uint8_t shuffle : {kSwapPairs, kSwapNeighbours}) {
    vpermilps(swapped, value, shuffle);
    combine(reduceOp, value, value, swapped, vector(2));
  }
}

void Assembler::prepareTail() {
  mov(rax, kColumns);
  and_(eax, lanes() - 1);
  vmovd(xmm0, eax);
  vpbroadcastd(vector(0), xmm0);
  if (isAvx512_) return vpcmpgtd(kTailLanes, vector(0), ptr[kConstants]);
  vpcmpgtd(vector(0), vector(0), ptr[kConstants]);
  vmovups(ptr[slot(tailMask)], vector(0));
}

void Assembler::fillBeyondTail(const VectorReg& target, const Operand& value, uint32_t bits, const VectorReg& spare) {
  vmovups(spare, constant(bits));
  if (isAvx512_) return vblendmps(target | kTailLanes, spare, value);
  vxorps(target, spare, value);
  vandps(target, target, ptr[slot(tailMask)]);
  vxorps(target, target, spare);
}

void Assembler::broadcast(const VectorReg& target, const RegExp& source, int bytes) {
  if (bytes == 4) return vbroadcastss(target, ptr[source]);
  movzx(eax, bytes == 2 ? word[source] : byte[source]);
  vmovd(Xmm(target.getIdx()), eax);
  vpbroadcastd(target, Xmm(target.getIdx()));
}

/// Splits the tail into pieces whose lengths are powers of two, and calls `move` to emit the code for each. AVX2 has no
/// masked moves for 8-bit and 16-bit elements, and its masked stores are slow on AMD's CPUs.
template <class Move>
void Assembler::forEachTailPiece(std::initializer_list<int> lengths, const Move& move) {
  for (const int length : lengths) {
    Label absent;
    test(kColumns, length);
    jz(absent);
    move(length);
    L(absent);
  }
}

void Assembler::load(const VectorReg& target, const RegExp& source, int bytes, Coverage coverage) {
  if (coverage == Coverage::whole || isAvx512_) {
    const VectorReg lanes = coverage == Coverage::whole ? target : target | kTailLanes | T_z;
    if (bytes == 4) return vmovups(lanes, ptr[source]);
    return bytes == 2 ? vpmovzxwd(lanes, ptr[source]) : vpmovzxbd(lanes, ptr[source]);
  }
  if (bytes == 4) {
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
  forEachTailPiece({1, 2, 4}, [&](int length) {
    sub(rax, length * bytes);
    vpslldq(packed, packed, static_cast<uint8_t>(length * bytes));
    loadLowBytes(packed, length * bytes);
  });
  bytes == 2 ? vpmovzxwd(target, packed) : vpmovzxbd(target, packed);
}

void Assembler::store(const RegExp& target, const VectorReg& value, int bytes, Coverage coverage,
                      const VectorReg& spare) {
  if (isAvx512_) {
    const Address elements = coverage == Coverage::whole ? ptr[target] : ptr[target] | kTailLanes;
    if (bytes == 4) return vmovups(elements, value);
    return bytes == 2 ? vpmovdw(elements, value) : vpmovdb(elements, value);
  }
  if (coverage == Coverage::whole && bytes == 4) return vmovups(ptr[target], value);
  const Xmm packed(spare.getIdx());
  bytes == 4 ? vmovups(spare, value) : pack(packed, value, bytes);
  if (coverage == Coverage::whole) return storeLowBytes(target, packed, lanes() * bytes);
  lea(rax, ptr[target]);
  forEachTailPiece({4, 2, 1}, [&](int length) {
    const auto size = static_cast<uint8_t>(length * bytes);
    storeLowBytes(rax, packed, size);
    add(rax, size);
    size == 16 ? vextractf128(packed, Ymm(packed.getIdx()), 1) : vpsrldq(packed, packed, size);
  });
}

/// Packing saturates, so the lanes' upper bytes have to be zero.
void Assembler::pack(const Xmm& packed, const VectorReg& value, int bytes) {
  vextracti128(packed, Ymm(value.getIdx()), 1);
  vpackusdw(packed, Xmm(value.getIdx()), packed);
  if (bytes == 1) vpackuswb(packed, packed, packed);
}

/// Loads `count` bytes from the address in rax, and leaves the upper bytes of `target` as they are.
void Assembler::loadLowBytes(const Xmm& target, int count) {
  if (count == 1) return vpinsrb(target, target, ptr[rax], 0);
  if (count == 2) return vpinsrw(target, target, ptr[rax], 0);
  count == 4 ? vpinsrd(target, target, ptr[rax], 0) : vpinsrq(target, target, ptr[rax], 0);
}

void Assembler::storeLowBytes(const RegExp& target, const Xmm& value, int count) {
  if (count == 1) return vpextrb(ptr[target], value, 0);
  if (count == 2) return vpextrw(ptr[target], value, 0);
  if (count == 4) return vmovd(ptr[target], value);
  count == 8 ? vmovq(ptr[target], value) : vmovups(ptr[target], value);
}

void Assembler::finish() {
  vzeroupper();
  ret();
  if (needsCallRoutine_) emitCallRoutine();
  readyRE();
}

}  // namespace dodiff::jit::x86
