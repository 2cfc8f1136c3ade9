#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include <xbyak/xbyak.h>

#include "graph/support/scoped_value.h"
#include "runtime/jit/backend.h"
#include "runtime/jit/program.h"

namespace dodiff::jit::x86 {

using VectorReg = Xbyak::Xmm;

// The generated function's arguments, in the order of the System V calling convention.
inline constexpr Xbyak::Reg64 kCursors{Xbyak::Operand::RDI};
inline constexpr Xbyak::Reg64 kRows{Xbyak::Operand::RSI};
inline constexpr Xbyak::Reg64 kColumns{Xbyak::Operand::RDX};
inline constexpr Xbyak::Reg64 kScratch{Xbyak::Operand::RCX};
inline constexpr Xbyak::Reg64 kConstants{Xbyak::Operand::R8};
/// The current column. rax and r10 are free for any use.
inline constexpr Xbyak::Reg64 kColumn{Xbyak::Operand::R9};

/// The same register, as the type that Xbyak wants for instructions that have no 128-bit form.
inline Xbyak::Ymm asWide(const VectorReg& whole) {
  return whole.isZMM() ? Xbyak::Zmm(whole.getIdx()) : Xbyak::Ymm(whole.getIdx());
}

/// Whether a vector is whole, or holds only the columns that are left at the end of a row.
enum class Coverage : uint8_t { whole, tail };

/// The three forms of x86's FMA. The digits are the positions of the factors and then of the addend.
enum class FmaForm : uint8_t { form132, form213, form231 };

/// A macro assembler: vector operations that hide how AVX2 and AVX-512 differ, and 32-bit and 64-bit lanes, with a
/// constant pool and spill slots. A target may be one of the sources, but a spare may not. The code is not executable
/// until `finish`.
class Assembler : public Xbyak::CodeGenerator {
 public:
  Assembler(Backend backend, Width width);

  int laneBytes() const { return is64Bit_ ? 8 : 4; }
  int lanes() const { return static_cast<int>(vectorBytes()) / laneBytes(); }
  /// While the result lives, and if the condition holds, lanes have 32 bits.
  ScopedValue<bool> onHalvesIf(bool condition) { return {is64Bit_, is64Bit_ && !condition}; }
  int registerCount() const { return isAvx512_ ? 32 : 16; }
  VectorReg vector(int index) const { return {isAvx512_ ? Xbyak::Operand::ZMM : Xbyak::Operand::YMM, index}; }

  /// A vector in the constant pool with these bits in every lane.
  Xbyak::Address constant(uint64_t bits);
  /// The same for a float of the lanes' width.
  Xbyak::Address floatConstant(double value);
  /// For `kConstants`, once the code is finished.
  const std::byte* constantPool() const { return constantPool_.get(); }
  /// A new spill slot, for one vector, in scratch memory.
  Xbyak::Address newSlot();
  size_t scratchBytes() const { return slotCount_ * vectorBytes(); }

  void copy(const Xbyak::Operand& target, const VectorReg& value);
  /// An instruction of one or two arguments. For one, `b` is ignored.
  void compute(const Instruction& instruction, const VectorReg& target, const VectorReg& a, const Xbyak::Operand& b);
  /// Whether the instruction set lacks the opcode for these lanes, so that it takes `emulate` in place of `compute`.
  bool lacks(Opcode opcode) const;
  void emulate(Opcode opcode, const VectorReg& target, const VectorReg& a, const Xbyak::Operand& b,
               const std::array<VectorReg, 2>& spares);
  /// `Opcode::mulAdd` or `Opcode::negMulAdd`. The target is also the first source.
  void mulAdd(Opcode opcode, FmaForm form, const VectorReg& target, const VectorReg& second,
              const Xbyak::Operand& third);
  void select(const VectorReg& target, const VectorReg& mask, const Xbyak::Operand& a, const VectorReg& b);
  /// `Opcode::permute` and `Opcode::blend`, with their immediates.
  void permute(const VectorReg& target, const VectorReg& value, uint64_t indices, const VectorReg& spare);
  void blend(const VectorReg& target, const VectorReg& a, const Xbyak::Operand& b, uint64_t lanesOfB);
  void callWhere(ScalarFunction function, const VectorReg& target, const VectorReg& mask, const VectorReg& a,
                 const VectorReg& b);
  void combine(ReduceOp reduceOp, const VectorReg& target, const VectorReg& a, const Xbyak::Operand& b,
               const VectorReg& spare);
  /// A horizontal reduction of vector register 0 into its first lane. It clobbers registers 1 and 2.
  void combineLanes(ReduceOp reduceOp);

  /// Computes the mask for `Coverage::tail`, so it must run before any such operation. It clobbers vector register 0.
  void prepareTail();
  /// Replaces the lanes beyond the row's end with `fill`.
  void fillBeyondTail(const VectorReg& target, const Xbyak::Operand& value, double fill, const VectorReg& spare);

  // These move elements of 1, 2, 4 or 8 bytes between memory and lanes that are at least as wide.
  void broadcast(const VectorReg& target, const Xbyak::RegExp& source, int bytes);
  void load(const VectorReg& target, const Xbyak::RegExp& source, int bytes, Coverage coverage);
  void store(const Xbyak::RegExp& target, const VectorReg& value, int bytes, Coverage coverage, const VectorReg& spare);
  void storeFirstLane(const Xbyak::RegExp& target, const VectorReg& value);
  /// These move the first `bytes` of a vector, a power of two. A load, of a lane or more, repeats them.
  void loadRepeated(const VectorReg& target, const Xbyak::RegExp& source, int bytes);
  void storeLowBytes(const Xbyak::RegExp& target, const VectorReg& value, int bytes);

  /// Emits the return, and turns the code from writable to executable.
  void finish();

 private:
  static constexpr Xbyak::Opmask kTailLanes{1};

  /// The first slots in scratch memory.
  enum Slot : uint8_t { tailMask, callMask, callA, callB, callResult, fixedSlots };

  size_t vectorBytes() const { return isAvx512_ ? 64 : 32; }
  /// The lower half of a register.
  VectorReg half(const VectorReg& whole) const {
    return {isAvx512_ ? Xbyak::Operand::YMM : Xbyak::Operand::XMM, whole.getIdx()};
  }
  Xbyak::RegExp slot(size_t index) const { return kScratch + (index * vectorBytes()); }
  Xbyak::Address vectorConstant(const std::vector<uint32_t>& words);
  void computeOn32Bits(const Instruction& instruction, const VectorReg& target, const VectorReg& a,
                       const Xbyak::Operand& b);
  void computeOn64Bits(const Instruction& instruction, const VectorReg& target, const VectorReg& a,
                       const Xbyak::Operand& b);
  void compare(const VectorReg& target, const VectorReg& a, const Xbyak::Operand& b, uint8_t predicate);
  void expandMask(const VectorReg& target);
  void gatherLowHalves(const VectorReg& target, const VectorReg& value);
  void zeroExtend(const VectorReg& target, const Xbyak::Operand& source, int bytes);
  void pack(const Xbyak::Xmm& packed, const VectorReg& value, int bytes);
  void loadLowBytes(const Xbyak::Xmm& target, int count);
  template <class Move>
  void forEachTailPiece(const auto& lengths, const Move& move);
  void emitCallRoutine();

  bool isAvx512_;
  bool is64Bit_;
  std::vector<uint32_t> constants_;
  /// By their words of 32 bits.
  std::map<std::vector<uint32_t>, size_t> constantOffsets_;
  /// A copy of `constants_` that is aligned to a cache line.
  std::shared_ptr<std::byte> constantPool_;
  size_t slotCount_ = fixedSlots;
  Xbyak::Label callRoutine_;
  bool needsCallRoutine_ = false;
};

/// Throws the error that tells the user what to do about Xbyak's.
[[noreturn]] void failToGenerate(const Xbyak::Error& error);

}  // namespace dodiff::jit::x86
