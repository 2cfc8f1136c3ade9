#pragma once

#include <bitset>
#include <optional>
#include <variant>
#include <vector>

#include "runtime/jit/program.h"
#include "runtime/jit/x86/assembler.h"

namespace dodiff::jit::x86 {

/// How many vectors of a row one pass through the code can compute.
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

/// Assigns registers while straight-line code is emitted. When none is free, it gives up the value whose next use is
/// farthest. A section of code holds the instructions of one rate, each repeated for some copies. Values pass from one
/// section to another in memory.
///
/// What a step is given stays valid until `endInstruction`.
class RegisterAllocator {
 public:
  RegisterAllocator(const Program& program, Assembler& assembler);

  /// Sets a place aside for the whole kernel: a register, while many are left. Call it before any section.
  RegOrMem reserve();

  /// No value is in a register between sections.
  void beginSection(Rate rate, int copies);
  void beginInstruction(Index index, int copy);
  void endInstruction();

  // Of the step's copy of a value.
  bool isInRegister(Index value) const;
  /// Whether the result could take over its register.
  bool diesHere(Index value) const;
  VectorReg inRegister(Index value);
  RegOrMem anywhere(Index value);
  RegOrMem anywhere(Index value, int copy);

  VectorReg spare();
  /// The register for the step's result. It may be that of a dying argument, so ask for the arguments first.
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
  /// The time of its first use in this section after this step. Absent if it is dead.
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
  /// For each register.
  std::vector<Id> holders_;
  std::bitset<32> locked_;
  std::vector<Xbyak::Address> freeSlots_;
  /// The values that this step has asked for.
  std::vector<Id> used_;

  Rate rate_ = Rate::perBlock;
  int copies_ = 1;
  Index index_ = 0;
  int copy_ = 0;
};

}  // namespace dodiff::jit::x86
