#include "ops/linalg/dense/matrix.h"

#include <memory>
#include <utility>
#include <vector>

#include "graph/tensor/memory.h"

namespace dodiff::dense {
namespace {

constexpr size_t kMostKeptBytes = size_t{2} << 20;

/// A thread's blocks, of which the first `used` are lent.
struct Blocks {
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
  };

  std::vector<Block> all;
  size_t used = 0;
};

/// A plain pointer, since a host's destructors may still call us after the thread's own have run.
thread_local Blocks* blocksOfThread = nullptr;

Blocks* createBlocks() {
  struct Owner {
    ~Owner() { delete std::exchange(blocksOfThread, nullptr); }
  };
  thread_local const Owner owner;
  return blocksOfThread = new Blocks;
}

}  // namespace

ScratchBlock::ScratchBlock(size_t bytes) {
  Blocks& blocks = blocksOfThread != nullptr ? *blocksOfThread : *createBlocks();
  if (blocks.used == blocks.all.size()) blocks.all.emplace_back();
  Blocks::Block& block = blocks.all[blocks.used];
  if (block.bytes < bytes) block = {allocate(bytes), bytes};
  data_ = block.memory.get();
  ++blocks.used;
}

ScratchBlock::~ScratchBlock() {
  Blocks::Block& block = blocksOfThread->all[--blocksOfThread->used];
  if (block.bytes > kMostKeptBytes) block = {};
}

}  // namespace dodiff::dense
