#include "runtime/jit/tile_code.h"

#include <utility>

namespace dodiff::jit {

TileCode::TileCode(const Program& program) : width(program.width) {
  const std::vector<std::vector<Index>> users = usersOf(program);
  std::vector<TileStep::Arg> places(program.code.size());
  std::vector<int64_t> freeTiles;

  const auto newPlace = [&](Rate rate) -> TileStep::Arg {
    if (rate == Rate::perBlock) return {std::exchange(scratchLanes, scratchLanes + kGroupLanes), 0};
    if (freeTiles.empty()) return {std::exchange(scratchLanes, scratchLanes + kTileLanes), kGroupLanes};
    const int64_t offset = freeTiles.back();
    freeTiles.pop_back();
    return {offset, kGroupLanes};
  };
  const auto releaseIfDead = [&](Index value, Index now) {
    TileStep::Arg& place = places[value];
    if (users[value].back() == now && std::exchange(place.stride, 0) != 0) freeTiles.push_back(place.offset);
  };

  for (Index index = 0; index < std::ssize(program.code); ++index) {
    const Instruction& instruction = program.code[index];
    TileStep step{.opcode = instruction.opcode, .immediate = instruction.immediate};
    if (step.opcode == Opcode::load || instruction.writesMemory()) step.access = program.operands[step.immediate];
    for (size_t i = 0; i < step.args.size(); ++i) {
      if (instruction.args[i] != kNone) step.args[i] = places[instruction.args[i]];
    }
    for (const Index arg : instruction.args) {
      if (arg != kNone) releaseIfDead(arg, index);
    }
    if (!instruction.writesMemory()) places[index] = newPlace(instruction.rate);
    step.result = places[index].offset;
    (instruction.rate == Rate::perBlock ? once : perTile).push_back(step);
  }
}

}  // namespace dodiff::jit
