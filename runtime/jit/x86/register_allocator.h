#pragma once

#include <bitset>
#include <optional>
#include <variant>
#include <vector>

#include "runtime/jit/program.h"
#include "runtime/jit/x86/assembler.h"

namespace dodiff::jit::x86 {

/// The largest unroll factor. Each repetition of an instruction in the unrolled loop is a *copy* of it.
inline constexpr int kMaxUnroll = 4;

/// A register or memory.
class RegOrMem {
 public:
  explicit RegOrMem(const std::variant<VectorReg, Xbyak::Address>& place) : place_(place) {}
  const Xbyak::Operand& operand() const {
    return std::visit([](const auto& place) -> const Xbyak::Operand& { return place; }, place_);
  }

 private:
  std::variant<VectorReg, Xbyak::Address> place_;
};

/// Local register allocation, done while the code is emitted. When no register is free, it spills the value whose next
/// use is farthest (Belady's rule).
///
/// It works on one *section* at a time: a basic block with the instructions of one `Rate`. Values pass from one section
/// to another in spill slots. The registers that an instruction is given stay its own until `endInstruction`.
class RegisterAllocator {
 public:
  RegisterAllocator(const Program& program, Assembler& assembler);

  /// Reserves a place for the whole function: a register while many are left, and else a spill slot. Call it before any
  /// section.
  RegOrMem reserve();

  /// No value is in a register between sections.
  void beginSection(Rate rate, int copies);
  void beginInstruction(Index index, int copy);
  void endInstruction();

  // These refer to the current copy of a value.
  bool isInRegister(Index value) const;
  /// Whether it is in a register and has no later use, so that the result could take that register.
  bool diesHere(Index value) const;
  VectorReg inRegister(Index value);
  RegOrMem anywhere(Index value);
  RegOrMem anywhere(Index value, int copy);

  /// A temporary register.
  VectorReg spare();
  /// The register for the instruction's result. It may be that of a dying argument, so ask for the arguments first.
  VectorReg result();
  /// The same, holding `value` to begin with.
  VectorReg resultFrom(Index value);

 private:
  /// Numbers one copy of an instruction's result. That is also the time at which it is computed.
  using Id = int;
  static constexpr Id kNobody = -1;

  struct Location {
    std::optional<int> vector;
    std::optional<Xbyak::Address> memory;
  };

  bool isLocal(Index value) const { return program_.code[value].rate == rate_; }
  Id idOf(Index value, int copy) const { return (value * kMaxUnroll) + (isLocal(value) ? copy : 0); }
  Id now() const { return (index_ * kMaxUnroll) + copy_; }
  /// The time of its first use in this section after this instruction. Absent if it is dead.
  std::optional<Id> nextUse(Id id) const;
  bool leavesSection(Index value) const;

  std::optional<int> freeRegister() const;
  int takeRegister();
  void assign(int vector, Id id);
  void release(int vector);
  void spill(Id id);

  const Program& program_;
  Assembler& assembler_;
  std::vector<std::vector<Index>> users_;
  std::vector<Location> locations_;
  /// For each register, the value in it.
  std::vector<Id> holders_;
  std::bitset<32> locked_;
  std::vector<Xbyak::Address> freeSlots_;
  /// The values that this instruction has asked for.
  std::vector<Id> used_;

  Rate rate_ = Rate::perBlock;
  int copies_ = 1;
  Index index_ = 0;
  int copy_ = 0;
};

}  // namespace dodiff::jit::x86
