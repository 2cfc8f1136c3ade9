#include "runtime/jit/x86/assembler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <ranges>

#include "graph/support/fail.h"
#include "graph/tensor/memory.h"

namespace dodiff::jit::x86 {
namespace {

using Xbyak::Address;
using Xbyak::Label;
using Xbyak::Operand;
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
constexpr uint8_t kEvenItems = 0b10'00'10'00;
/// For vpblendd: the upper half of each 64-bit lane.
constexpr uint8_t kHighHalves = 0b1010'1010;

constexpr Xbyak::Opmask kTest{2};

}  // namespace

Assembler::Assembler(Backend backend, Width width)
    : CodeGenerator(kInitialCodeBytes, Xbyak::AutoGrow),
      isAvx512_(backend == Backend::avx512),
      is64Bit_(width == Width::bits64) {
  setDefaultJmpNEAR(true);
  // The first constant holds the lane's index in each 32 bits, for the tail mask.
  for (int lane = 0; lane < lanes(); ++lane) constants_.insert(constants_.end(), is64Bit_ ? 2 : 1, lane);
}

Address Assembler::constant(uint64_t bits) {
  std::vector<uint32_t> words;
  for (int lane = 0; lane < lanes(); ++lane) {
    words.push_back(static_cast<uint32_t>(bits));
    if (is64Bit_) words.push_back(static_cast<uint32_t>(bits >> 32));
  }
  return vectorConstant(words);
}

Address Assembler::vectorConstant(const std::vector<uint32_t>& words) {
  const auto [entry, isNew] = constantOffsets_.try_emplace(words, constants_.size() * sizeof(uint32_t));
  if (isNew) constants_.insert(constants_.end(), words.begin(), words.end());
  return ptr[kConstants + entry->second];
}

Address Assembler::floatConstant(double value) {
  return constant(is64Bit_ ? std::bit_cast<uint64_t>(value) : std::bit_cast<uint32_t>(static_cast<float>(value)));
}

Address Assembler::newSlot() { return ptr[slot(slotCount_++)]; }

void Assembler::copy(const Operand& target, const VectorReg& value) {
  target.isMEM() ? vmovups(target.getAddress(), value) : vmovups(vector(target.getIdx()), value);
}

void Assembler::compute(const Instruction& instruction, const VectorReg& target, const VectorReg& a, const Operand& b) {
  switch (instruction.opcode) {
      // clang-format off
    case Opcode::equal: return compare(target, a, b, kEqual);
    case Opcode::notEqual: return compare(target, a, b, kNotEqual);
    case Opcode::less: return compare(target, a, b, kLess);
    case Opcode::lessEqual: return compare(target, a, b, kLessEqual);
    case Opcode::bitAnd: return vandps(target, a, b);
    case Opcode::bitOr: return vorps(target, a, b);
    case Opcode::bitXor: return vxorps(target, a, b);
    case Opcode::bitAndNot: return vandnps(target, a, b);
    // clang-format on
    case Opcode::intEqual:
      if (!isAvx512_) return is64Bit_ ? vpcmpeqq(target, a, b) : vpcmpeqd(target, a, b);
      is64Bit_ ? vpcmpeqq(kTest, a, b) : vpcmpeqd(kTest, a, b);
      return expandMask(target);
    case Opcode::intGreater:
      if (!isAvx512_) return is64Bit_ ? vpcmpgtq(target, a, b) : vpcmpgtd(target, a, b);
      is64Bit_ ? vpcmpgtq(kTest, a, b) : vpcmpgtd(kTest, a, b);
      return expandMask(target);
    default:
      return is64Bit_ ? computeOn64Bits(instruction, target, a, b) : computeOn32Bits(instruction, target, a, b);
  }
}

void Assembler::computeOn32Bits(const Instruction& instruction, const VectorReg& target, const VectorReg& a,
                                const Operand& b) {
  // `Rounding` numbers its modes as x86 does.
  const auto mode = static_cast<uint8_t>(instruction.immediate);
  switch (instruction.opcode) {
      // clang-format off
    case Opcode::add: return vaddps(target, a, b);
    case Opcode::sub: return vsubps(target, a, b);
    case Opcode::mul: return vmulps(target, a, b);
    case Opcode::div: return vdivps(target, a, b);
    case Opcode::min: return vminps(target, a, b);
    case Opcode::max: return vmaxps(target, a, b);
    case Opcode::sqrt: return vsqrtps(target, a);
    case Opcode::round: return isAvx512_ ? vrndscaleps(target, a, mode) : vroundps(target, a, mode);
    case Opcode::intAdd: return vpaddd(target, a, b);
    case Opcode::intSub: return vpsubd(target, a, b);
    case Opcode::intMul: return vpmulld(target, a, b);
    case Opcode::shiftLeft: return vpsllvd(target, a, b);
    case Opcode::shiftRight: return vpsrlvd(target, a, b);
    case Opcode::shiftRightSigned: return vpsravd(target, a, b);
    case Opcode::intToFloat: return vcvtdq2ps(target, a);
    case Opcode::floatToInt: return vcvttps2dq(target, a);
    // clang-format on
    default:
      fail("opcode {} is not an operation on one or two vectors", static_cast<int>(instruction.opcode));
  }
}

void Assembler::computeOn64Bits(const Instruction& instruction, const VectorReg& target, const VectorReg& a,
                                const Operand& b) {
  const auto mode = static_cast<uint8_t>(instruction.immediate);
  switch (instruction.opcode) {
      // clang-format off
    case Opcode::add: return vaddpd(target, a, b);
    case Opcode::sub: return vsubpd(target, a, b);
    case Opcode::mul: return vmulpd(target, a, b);
    case Opcode::div: return vdivpd(target, a, b);
    case Opcode::min: return vminpd(target, a, b);
    case Opcode::max: return vmaxpd(target, a, b);
    case Opcode::sqrt: return vsqrtpd(target, a);
    case Opcode::round: return isAvx512_ ? vrndscalepd(target, a, mode) : vroundpd(target, a, mode);
    case Opcode::intAdd: return vpaddq(target, a, b);
    case Opcode::intSub: return vpsubq(target, a, b);
    case Opcode::intMul: return vpmullq(target, a, b);
    case Opcode::shiftLeft: return vpsllvq(target, a, b);
    case Opcode::shiftRight: return vpsrlvq(target, a, b);
    case Opcode::shiftRightSigned: return vpsravq(target, a, b);
    case Opcode::intToFloat: return vcvtqq2pd(target, a);
    case Opcode::floatToInt: return vcvttpd2qq(target, a);
    // clang-format on
    case Opcode::widenFloat:
      gatherLowHalves(target, a);
      return vcvtps2pd(target, half(target));
    case Opcode::narrowFloat:
      vcvtpd2ps(half(target), a);
      return vpmovzxdq(target, half(target));
    default:
      fail("opcode {} is not an operation on one or two vectors", static_cast<int>(instruction.opcode));
  }
}

bool Assembler::lacks(Opcode opcode) const {
  using enum Opcode;
  return is64Bit_ && !isAvx512_ &&
         (opcode == intMul || opcode == shiftRightSigned || opcode == intToFloat || opcode == floatToInt);
}

/// The conversions go by halves of 32 bits. Such a half, as the low mantissa bits of a power of two, adds its value to
/// that.
void Assembler::emulate(Opcode opcode, const VectorReg& target, const VectorReg& a, const Operand& b,
                        const std::array<VectorReg, 2>& spares) {
  const auto& [high, low] = spares;
  switch (opcode) {
    case Opcode::intMul:
      vpsrlq(high, a, 32);
      vpmuludq(high, high, b);
      vpshufd(low, b, kSwapNeighbours);
      vpmuludq(low, low, a);
      vpaddq(high, high, low);
      vpsllq(high, high, 32);
      vpmuludq(low, a, b);
      return vpaddq(target, high, low);
    case Opcode::shiftRightSigned:
      // A negative number is inverted before and after an unsigned shift.
      vpxor(high, high, high);
      vpcmpgtq(high, high, a);
      vpxor(low, a, high);
      vpsrlvq(low, low, b);
      return vpxor(target, low, high);
    case Opcode::intToFloat:
      vpsrlq(high, a, 32);
      vpxor(high, high, floatConstant(0x1p84 + 0x1p63));
      vsubpd(high, high, floatConstant(0x1p84 + 0x1p63 + 0x1p52));
      vpblendd(low, a, floatConstant(0x1p52), kHighHalves);
      return vaddpd(target, high, low);
    case Opcode::floatToInt:
      vroundpd(low, a, static_cast<uint8_t>(Rounding::towardZero));
      vmulpd(high, low, floatConstant(0x1p-32));
      vroundpd(high, high, static_cast<uint8_t>(Rounding::down));
      vfnmadd231pd(low, high, floatConstant(0x1p32));
      vaddpd(low, low, floatConstant(0x1p52));
      vaddpd(high, high, floatConstant(0x1.8p52));
      vpsllq(high, high, 32);
      return vpblendd(target, low, high, kHighHalves);
    default:
      fail("opcode {} needs no emulation", static_cast<int>(opcode));
  }
}

void Assembler::mulAdd(Opcode opcode, FmaForm form, const VectorReg& target, const VectorReg& second,
                       const Operand& third) {
  using Emitter = void (CodeGenerator::*)(const Xmm&, const Xmm&, const Operand&);
  using Forms = std::array<Emitter, 3>;
  constexpr Forms kAdd32 = {&Assembler::vfmadd132ps, &Assembler::vfmadd213ps, &Assembler::vfmadd231ps};
  constexpr Forms kAdd64 = {&Assembler::vfmadd132pd, &Assembler::vfmadd213pd, &Assembler::vfmadd231pd};
  constexpr Forms kNegate32 = {&Assembler::vfnmadd132ps, &Assembler::vfnmadd213ps, &Assembler::vfnmadd231ps};
  constexpr Forms kNegate64 = {&Assembler::vfnmadd132pd, &Assembler::vfnmadd213pd, &Assembler::vfnmadd231pd};
  const Forms& adding = is64Bit_ ? kAdd64 : kAdd32;
  const Forms& negating = is64Bit_ ? kNegate64 : kNegate32;
  (this->*(opcode == Opcode::mulAdd ? adding : negating).at(static_cast<size_t>(form)))(target, second, third);
}

void Assembler::compare(const VectorReg& target, const VectorReg& a, const Operand& b, uint8_t predicate) {
  if (!isAvx512_) return is64Bit_ ? vcmppd(target, a, b, predicate) : vcmpps(target, a, b, predicate);
  is64Bit_ ? vcmppd(kTest, a, b, predicate) : vcmpps(kTest, a, b, predicate);
  expandMask(target);
}

/// From the bits of `kTest` to whole lanes.
void Assembler::expandMask(const VectorReg& target) { is64Bit_ ? vpmovm2q(target, kTest) : vpmovm2d(target, kTest); }

/// Packs the low 32 bits of each 64-bit lane into the lower half of `target`.
void Assembler::gatherLowHalves(const VectorReg& target, const VectorReg& value) {
  if (isAvx512_) return vpmovqd(half(target), value);
  vpshufd(target, value, kEvenItems);
  vpermq(Ymm(target.getIdx()), target, kEvenItems);
}

/// A mask fills its lane, so the 32-bit instructions serve both widths.
void Assembler::select(const VectorReg& target, const VectorReg& mask, const Operand& a, const VectorReg& b) {
  if (!isAvx512_) return vblendvps(target, b, a, mask);
  // Ternary logic overwrites its first source. The immediates are the truth tables for each order of the sources.
  if (target == b) return vpternlogd(target, mask, a, 0b1011'1000);
  if (!a.isMEM() && target.getIdx() == a.getIdx()) return vpternlogd(target, mask, b, 0b1110'0010);
  if (target != mask) vmovaps(target, mask);
  vpternlogd(target, b, a, 0b1010'1100);
}

void Assembler::permute(const VectorReg& target, const VectorReg& value, uint64_t indices, const VectorReg& spare) {
  constexpr uint32_t kWordsIn128Bits = 4;
  const uint32_t perLane = is64Bit_ ? 2 : 1;
  std::vector<uint32_t> words;
  bool isNear = true;
  for (uint32_t word = 0; word < lanes() * perLane; ++word) {
    const auto lane = static_cast<uint32_t>((indices >> (word / perLane * kLaneIndexBits)) % kMaxLanes);
    isNear =
        words.emplace_back((lane * perLane) + (word % perLane)) / kWordsIn128Bits == word / kWordsIn128Bits && isNear;
  }
  if (isNear) return vpermilps(target, value, vectorConstant(words));
  vmovups(spare, vectorConstant(words));
  vpermps(asWide(target), asWide(spare), value);
}

void Assembler::blend(const VectorReg& target, const VectorReg& a, const Operand& b, uint64_t lanesOfB) {
  if (!isAvx512_) {
    return is64Bit_ ? vblendpd(target, a, b, static_cast<uint8_t>(lanesOfB))
                    : vblendps(target, a, b, static_cast<uint8_t>(lanesOfB));
  }
  kmovw(kTest, vectorConstant(std::vector(kMaxLanes, static_cast<uint32_t>(lanesOfB))));
  is64Bit_ ? vblendmpd(target | kTest, a, b) : vblendmps(target | kTest, a, b);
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
  mov(r10,
      is64Bit_ ? std::bit_cast<uint64_t>(&jit::callWhere<double>) : std::bit_cast<uint64_t>(&jit::callWhere<float>));
  mov(r11, lanes());
  call(callRoutine_);
  vmovups(target, ptr[slot(callResult)]);
  L(done);
  needsCallRoutine_ = true;
}

/// The subroutine for `Opcode::call`: has the `callWhere` in r10 apply the function in rax to r11 lanes of the call
/// slots. It preserves all registers in use.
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
  mov(r9, r11);
  vzeroupper();
  call(r10);

  if (isAvx512_) kmovw(kTailLanes, saved(registerCount()));
  for (int i = 0; i < registerCount(); ++i) vmovups(vector(i), saved(i));
  add(rsp, frameBytes);
  for (const Xbyak::Reg64& kept : std::views::reverse(kKept)) pop(kept);
  ret();
}

void Assembler::combine(ReduceOp reduceOp, const VectorReg& target, const VectorReg& a, const Operand& b,
                        const VectorReg& spare) {
  if (reduceOp == ReduceOp::sum) return compute({.opcode = Opcode::add}, target, a, b);
  // vmaxps and vminps keep only b's NaN.
  compare(spare, a, a, kUnordered);
  compute({.opcode = reduceOp == ReduceOp::max ? Opcode::max : Opcode::min}, target, a, b);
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
  vpermilps(swapped, value, kSwapPairs);
  combine(reduceOp, value, value, swapped, vector(2));
  if (is64Bit_) return;
  vpermilps(swapped, value, kSwapNeighbours);
  combine(reduceOp, value, value, swapped, vector(2));
}

void Assembler::finish() {
  vzeroupper();
  ret();
  if (needsCallRoutine_) emitCallRoutine();
  readyRE();
  constantPool_ = allocate(constants_.size() * sizeof(uint32_t));
  std::ranges::copy(std::as_bytes(std::span(constants_)), constantPool_.get());
}

void failToGenerate(const Xbyak::Error& error) {
  fail("cannot generate a loop's code: {}; if this process may not run such code, set ONEDNN_MAX_CPU_ISA=AVX",
       error.what());
}

}  // namespace dodiff::jit::x86
