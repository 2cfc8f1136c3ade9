#include "runtime/jit/x86/register_allocator.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace dodiff::jit::x86 {

RegisterAllocator::RegisterAllocator(const Program& program, Assembler& assembler)
    : program_(program),
      assembler_(assembler),
      users_(usersOf(program)),
      locations_(program.code.size() * kMaxUnroll),
      holders_(assembler.registerCount(), kNobody) {
  for (size_t index = 0; index < program.code.size(); ++index) {
    const Instruction& instruction = program.code[index];
    if (instruction.opcode != Opcode::constant) continue;
    locations_[index * kMaxUnroll].memory = assembler.constant(instruction.immediate);
  }
}

RegOrMem RegisterAllocator::reserve() {
  if (std::ssize(holders_) <= assembler_.registerCount() * 3 / 4) return RegOrMem(assembler_.newSlot());
  holders_.pop_back();
  return RegOrMem(assembler_.vector(static_cast<int>(holders_.size())));
}

void RegisterAllocator::beginSection(Rate rate, int copies) {
  rate_ = rate;
  copies_ = copies;
}

void RegisterAllocator::beginInstruction(Index index, int copy) {
  index_ = index;
  copy_ = copy;
}

void RegisterAllocator::endInstruction() {
  if (leavesSection(index_)) spill(now());
  used_.push_back(now());
  for (const Id id : used_) {
    if (nextUse(id)) continue;
    Location& location = locations_[id];
    if (location.vector) release(*location.vector);
    if (location.memory && !leavesSection(id / kMaxUnroll)) {
      freeSlots_.push_back(*location.memory);
      location.memory.reset();
    }
  }
  used_.clear();
  locked_.reset();
}

bool RegisterAllocator::isInRegister(Index value) const { return locations_[idOf(value, copy_)].vector.has_value(); }

bool RegisterAllocator::diesHere(Index value) const { return isInRegister(value) && !nextUse(idOf(value, copy_)); }

VectorReg RegisterAllocator::inRegister(Index value) {
  const Id id = idOf(value, copy_);
  const Location& location = locations_[id];
  const int vector = location.vector ? *location.vector : takeRegister();
  if (!location.vector) assembler_.vmovups(assembler_.vector(vector), location.memory.value());
  assign(vector, id);
  used_.push_back(id);
  return assembler_.vector(vector);
}

RegOrMem RegisterAllocator::anywhere(Index value) {
  // A loop-invariant value is loaded into a free register, so that one load serves all copies.
  const bool isShared = !isLocal(value) && copy_ + 1 < copies_;
  return isShared && freeRegister() ? RegOrMem(inRegister(value)) : anywhere(value, copy_);
}

RegOrMem RegisterAllocator::anywhere(Index value, int copy) {
  const Location& location = locations_[used_.emplace_back(idOf(value, copy))];
  if (!location.vector) return RegOrMem(location.memory.value());
  locked_[*location.vector] = true;
  return RegOrMem(assembler_.vector(*location.vector));
}

VectorReg RegisterAllocator::spare() { return assembler_.vector(takeRegister()); }

VectorReg RegisterAllocator::result() {
  const auto dying = std::ranges::find_if(used_, [&](Id id) { return locations_[id].vector && !nextUse(id); });
  const int vector = dying == used_.end() ? takeRegister() : locations_[*dying].vector.value();
  assign(vector, now());
  return assembler_.vector(vector);
}

VectorReg RegisterAllocator::resultFrom(Index value) {
  const RegOrMem source = anywhere(value);
  const bool takesOver = diesHere(value);
  const int vector = takesOver ? source.operand().getIdx() : takeRegister();
  if (!takesOver) assembler_.vmovups(assembler_.vector(vector), source.operand());
  assign(vector, now());
  return assembler_.vector(vector);
}

std::optional<RegisterAllocator::Id> RegisterAllocator::nextUse(Id id) const {
  const Index value = id / kMaxUnroll;
  // All copies share a value from another section.
  const int firstCopy = isLocal(value) ? id % kMaxUnroll : 0;
  const int lastCopy = isLocal(value) ? firstCopy : copies_ - 1;
  const std::vector<Index>& users = users_[value];
  for (auto user = std::ranges::lower_bound(users, index_); user != users.end(); ++user) {
    const Id first = *user * kMaxUnroll;
    if (isLocal(*user) && first + lastCopy > now()) return std::max(first + firstCopy, now() + 1);
  }
  return std::nullopt;
}

bool RegisterAllocator::leavesSection(Index value) const {
  const Instruction& instruction = program_.code[value];
  if (instruction.rate == Rate::perElement) return false;
  return instruction.opcode == Opcode::constant ||
         std::ranges::any_of(users_[value], [&](Index user) { return program_.code[user].rate != instruction.rate; });
}

std::optional<int> RegisterAllocator::freeRegister() const {
  for (int vector = 0; vector < std::ssize(holders_); ++vector) {
    if (holders_[vector] == kNobody && !locked_[vector]) return vector;
  }
  return std::nullopt;
}

int RegisterAllocator::takeRegister() {
  const auto distance = [&](int vector) {
    return locked_[vector] ? -1 : nextUse(holders_[vector]).value_or(std::numeric_limits<Id>::max());
  };
  const std::optional<int> free = freeRegister();
  const int vector =
      free ? *free : std::ranges::max(std::views::iota(0, static_cast<int>(holders_.size())), {}, distance);
  if (holders_[vector] != kNobody) spill(holders_[vector]);
  release(vector);
  locked_[vector] = true;
  return vector;
}

void RegisterAllocator::assign(int vector, Id id) {
  release(vector);
  holders_[vector] = id;
  locations_[id].vector = vector;
  locked_[vector] = true;
}

void RegisterAllocator::release(int vector) {
  if (holders_[vector] != kNobody) locations_[holders_[vector]].vector.reset();
  holders_[vector] = kNobody;
}

void RegisterAllocator::spill(Id id) {
  Location& location = locations_[id];
  if (location.memory) return;
  // A value that outlives its section gets a fresh slot. A free one could be overwritten by earlier code, which runs
  // again for each row.
  if (freeSlots_.empty() || leavesSection(id / kMaxUnroll)) freeSlots_.push_back(assembler_.newSlot());
  location.memory = freeSlots_.back();
  freeSlots_.pop_back();
  assembler_.vmovups(*location.memory, assembler_.vector(location.vector.value()));
}

}  // namespace dodiff::jit::x86
