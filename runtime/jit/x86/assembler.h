#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include <xbyak/xbyak.h>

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

/// Whether a vector is whole, or holds only the columns that are left at the end of a row.
enum class Coverage : uint8_t { whole, tail };

/// A macro assembler: vector operations that hide how AVX2 and AVX-512 differ, with a constant pool and spill slots.
/// A target may be one of the sources, but `spare` may not. The code is not executable until `finish`.
class Assembler : public Xbyak::CodeGenerator {
 public:
  explicit Assembler(Backend backend);

  int lanes() const { return isAvx512_ ? 16 : 8; }
  int registerCount() const { return isAvx512_ ? 32 : 16; }
  VectorReg vector(int index) const { return {isAvx512_ ? Xbyak::Operand::ZMM : Xbyak::Operand::YMM, index}; }

  /// A vector in the constant pool with these bits in every lane.
  Xbyak::Address constant(uint32_t bits);
  const std::vector<uint32_t>& constants() const { return constants_; }
  /// A new spill slot, for one vector, in scratch memory.
  Xbyak::Address newSlot();
  size_t scratchBytes() const { return slotCount_ * vectorBytes(); }

  void copy(const Xbyak::Operand& target, const VectorReg& value);
  /// An instruction of one or two arguments. For one, `b` is ignored.
  void compute(const Instruction& instruction, const VectorReg& target, const VectorReg& a, const Xbyak::Operand& b);
  void select(const VectorReg& target, const VectorReg& mask, const Xbyak::Operand& a, const VectorReg& b);
  void callWhere(ScalarFunction function, const VectorReg& target, const VectorReg& mask, const VectorReg& a,
                 const VectorReg& b);
  void combine(ReduceOp reduceOp, const VectorReg& target, const VectorReg& a, const Xbyak::Operand& b,
               const VectorReg& spare);
  /// A horizontal reduction of vector register 0 into its first lane. It clobbers registers 1 and 2.
  void combineLanes(ReduceOp reduceOp);

  /// Computes the mask for `Coverage::tail`, so it must run before any such operation. It clobbers vector register 0.
  void prepareTail();
  /// Replaces the lanes beyond the row's end with `bits`.
  void fillBeyondTail(const VectorReg& target, const Xbyak::Operand& value, uint32_t bits, const VectorReg& spare);

  // These move elements of 1, 2 or 4 bytes between memory and lanes.
  void broadcast(const VectorReg& target, const Xbyak::RegExp& source, int bytes);
  void load(const VectorReg& target, const Xbyak::RegExp& source, int bytes, Coverage coverage);
  void store(const Xbyak::RegExp& target, const VectorReg& value, int bytes, Coverage coverage, const VectorReg& spare);

  /// Emits the return, and turns the code from writable to executable.
  void finish();

 private:
  /// The first slots in scratch memory.
  enum Slot : uint8_t { tailMask, callMask, callA, callB, callResult, fixedSlots };

  size_t vectorBytes() const { return lanes() * sizeof(float); }
  Xbyak::RegExp slot(size_t index) const { return kScratch + (index * vectorBytes()); }
  void compare(const VectorReg& target, const VectorReg& a, const Xbyak::Operand& b, uint8_t predicate);
  void pack(const Xbyak::Xmm& packed, const VectorReg& value, int bytes);
  void loadLowBytes(const Xbyak::Xmm& target, int count);
  void storeLowBytes(const Xbyak::RegExp& target, const Xbyak::Xmm& value, int count);
  template <class Move>
  void forEachTailPiece(std::initializer_list<int> lengths, const Move& move);
  void emitCallRoutine();

  bool isAvx512_;
  std::vector<uint32_t> constants_;
  std::map<uint32_t, size_t> constantOffsets_;
  size_t slotCount_ = fixedSlots;
  Xbyak::Label callRoutine_;
  bool needsCallRoutine_ = false;
};

}  // namespace dodiff::jit::x86
