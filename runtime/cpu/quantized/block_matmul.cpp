// An input that may be quantized is rounded block by block, and multiplied as integers. Otherwise the weights are
// expanded to floats: in registers for few rows, and else a few blocks at a time in the level-1 cache, for the GEMM's
// microkernel.

#include "runtime/cpu/quantized/block_matmul.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include <fmt/format.h>

#include "graph/support/lists.h"
#include "graph/threads/denormals.h"
#include "ops/nn/block_mmul.h"
#include "runtime/cpu/gemm/transposed_gemm.h"
#include "runtime/cpu/quantized/block_microkernel.h"
#include "runtime/cpu/quantized/integer_microkernel.h"
#include "runtime/cpu/simd/isa.h"
#include "runtime/kernel_support/matrices.h"
#include "runtime/kernel_support/scratch.h"

namespace dodiff::cpu {
namespace {

using Operands = std::span<std::byte* const>;

/// The rows of the input that share one pass over the weights.
constexpr int64_t kRowsInPass = 24 * kMr;
/// The depth of the weights that are expanded at once.
constexpr int64_t kExpandedDepth = 64;
/// The epilogue's loop gets about this many results at a time.
constexpr int64_t kResultsInBlock = 1 << 15;

/// Turns the operands of the op into `BlockPanels`.
struct BlockPacker {
  /// Takes the codes, the scales, any zero points and the result.
  void operator()(Operands at, std::byte* /*scratch*/) const {
    std::fill_n(reinterpret_cast<uint32_t*>(at.back()), words(), 0);
    forEachBlock(at.back(), [&](int64_t column, int64_t block, uint32_t* to) {
      const int64_t index = (column * panels.blocks) + block;
      const std::byte* codes = at[0] + (index * bytesInBlock);
      for (int64_t row = 0; row < panels.wordsOfCodes(); ++row, to += width)
        *to = wordOf(codes, row * panels.codesInWord());
      *to = std::bit_cast<uint32_t>(floats(at[1])[index]);
      if (panels.commonZero) return;
      to[width] = std::bit_cast<uint32_t>(
          hasPackedZeros ? static_cast<float>(codeAt(at[2] + (column * bytesOfZeros), block)) : floats(at[2])[index]);
    });
  }

  /// Takes the codes, which it writes, and the result.
  void unpack(Operands at, std::byte* /*scratch*/) const {
    forEachBlock(at[1], [&](int64_t column, int64_t block, const uint32_t* from) {
      std::byte* codes = at[0] + (((column * panels.blocks) + block) * bytesInBlock);
      std::fill_n(codes, bytesInBlock, std::byte{0});
      for (int64_t bit = 0; bit < format.blockSize * format.bits; from += width) {
        for (int i = 0; i < panels.codesInWord(); ++i, bit += format.bits)
          codes[bit / 8] |= static_cast<std::byte>(((*from >> shiftOfCode(i)) & lowBits()) << (bit % 8));
      }
    });
  }

  /// `action` gets a column, a block and the first word of that.
  void forEachBlock(std::byte* packed, absl::FunctionRef<void(int64_t, int64_t, uint32_t*)> action) const {
    const int64_t wordsInBlock = panels.rowsInBlock() * width;
    parallelForRanges(divideUp(columns, width), columns * format.depth, [&](int64_t begin, int64_t end) {
      for (int64_t column = begin * width; column < std::min(end * width, columns); ++column) {
        uint32_t* first =
            reinterpret_cast<uint32_t*>(packed) + (column / width * panels.blocks * wordsInBlock) + (column % width);
        for (int64_t block = 0; block < panels.blocks; ++block) action(column, block, first + (block * wordsInBlock));
      }
    });
  }

  uint32_t lowBits() const { return (1U << format.bits) - 1; }
  int64_t words() const { return roundUp(columns, width) * panels.blocks * panels.rowsInBlock(); }

  uint32_t codeAt(const std::byte* codes, int64_t index) const {
    const auto bit = static_cast<uint64_t>(index * format.bits);
    return (std::to_integer<uint32_t>(codes[bit / 8]) >> (bit % 8)) & lowBits();
  }

  uint32_t wordOf(const std::byte* codes, int64_t first) const {
    uint32_t word = 0;
    for (int i = 0, count = static_cast<int>(panels.codesInWord()); i < count; ++i)
      word |= codeAt(codes, first + i) << shiftOfCode(i);
    return word;
  }

  BlockFormat format;
  BlockPanels panels;
  int64_t columns;
  bool hasPackedZeros;
  int64_t width = nr<float>();
  int64_t bytesInBlock = format.bytesOf(format.blockSize);
  int64_t bytesOfZeros = format.bytesOf(panels.blocks);
};

PanelReader readerOf(const BlockPacker& weights) {
  const BlockPanels& panels = weights.panels;
  const auto panelAt = [panels](const std::byte* packed, int64_t column) {
    return reinterpret_cast<const uint32_t*>(packed) + (column * panels.blocks * panels.rowsInBlock());
  };
  const auto read = [=](const std::byte* packed, int64_t column, Interval rows, float* buffer) {
    expandRows(panels, panelAt(packed, column), rows, buffer);
    return buffer;
  };
  const auto locate = [=, words = panels.rowsInBlock() * weights.width](const std::byte* packed, int64_t column,
                                                                        Interval rows) {
    const Interval blocks{rows.begin / panels.blockSize, divideUp(rows.end, panels.blockSize)};
    return std::as_bytes(std::span(panelAt(packed, column) + (blocks.begin * words), blocks.size() * words));
  };
  return {weights.format.depth, weights.columns, read, locate};
}

class BlockMatmul {
 public:
  BlockMatmul(const BlockPacker& weights, int64_t m, int maxThreads)
      : format_(weights.format), panels_(weights.panels), m_(m), n_(weights.columns) {
    const double products = static_cast<double>(m + kRowsOfReading) * static_cast<double>(n_ * format_.depth);
    grid_ = Grid::best(1, m, n_, nr_,
                       threadsForInstructions(products / static_cast<double>(laneCount<float>()), maxThreads));
    const int64_t rows = std::min(roundUp(m, kMr), kRowsInPass);
    cRows_ = {rows, bytesPerThread_};
    paddedRows_ = {kRowsInTile * paddedDepth(), bytesPerThread_};
    if (format_.quantizesInput) {
      codes_ = {rows * paddedDepth(), bytesPerThread_};
      steps_ = {rows * panels_.blocks, bytesPerThread_};
      sums_ = {rows * panels_.blocks, bytesPerThread_};
    } else {
      aRows_ = {rows, bytesPerThread_};
      aColumns_ = {blocksAtOnce() * format_.blockSize, bytesPerThread_};
      expanded_ = {blocksAtOnce() * format_.blockSize * nr_, bytesPerThread_};
    }
  }

  int threads() const { return grid_.threads; }
  size_t scratchBytes() const { return grid_.threads * bytesPerThread_; }

  /// Takes the row-major input and the packed weights.
  void run(Operands at, const Destination& c, std::byte* scratch) const {
    parallelFor(grid_.chunks(), grid_.threads, [&](int64_t chunk, int thread) {
      std::byte* own = scratch + (thread * bytesPerThread_);
      const auto* weights = reinterpret_cast<const uint32_t*>(at[1]);
      forEachBlock(grid_.rowsOf(chunk, m_), kRowsInPass, kMr, [&](Interval rows) {
        const float* x = floats(at[0]) + (rows.begin * format_.depth);
        Offsets(m_, n_).list(rows.begin, rows.size(), 0, cRows_.in(own));
        const bool areFew = rows.size() <= kRowsInTile;
        if (format_.quantizesInput) {
          for (int64_t row = 0; row < rows.size(); ++row) {
            roundBlocks(padded(x + (row * format_.depth), 1, own), panels_.blocks, format_.blockSize,
                        roundedFrom(row, own));
          }
        }
        const FlushDenormals flush;
        forEachBlock(grid_.columnsOf(chunk, n_, nr_), kResultsInBlock / rows.size(), nr_, [&](Interval columns) {
          if (format_.quantizesInput) {
            multiplyRounded(roundedFrom(0, own), rows.size(), panels_, weights, columns, c.postOps, c.resultAs<float>(),
                            cRows_.in(own));
          } else if (areFew) {
            multiplyFewRows(padded(x, rows.size(), own), rows.size(), panels_, weights, columns, c.postOps,
                            c.resultAs<float>(), cRows_.in(own));
          } else {
            multiplyExpanded(x, rows.size(), weights, columns, c, own);
          }
          c.finishBlock(rows, columns, thread);
        });
      });
    });
  }

 private:
  int64_t paddedDepth() const { return panels_.blocks * panels_.blockSize; }
  int64_t blocksAtOnce() const { return divideUp(kExpandedDepth, format_.blockSize); }

  RoundedRows roundedFrom(int64_t row, std::byte* scratch) const {
    return {codes_.in(scratch) + (row * paddedDepth()), steps_.in(scratch) + (row * panels_.blocks),
            sums_.in(scratch) + (row * panels_.blocks)};
  }

  const float* padded(const float* x, int64_t rows, std::byte* scratch) const {
    if (format_.depth == paddedDepth()) return x;
    for (int64_t row = 0; row < rows; ++row) {
      float* to = paddedRows_.in(scratch) + (row * paddedDepth());
      std::fill(std::copy_n(x + (row * format_.depth), format_.depth, to), to + paddedDepth(), 0.0F);
    }
    return paddedRows_.in(scratch);
  }

  void multiplyExpanded(const float* x, int64_t rows, const uint32_t* weights, Interval columns, const Destination& c,
                        std::byte* scratch) const {
    Offsets(rows, format_.depth).list(0, rows, 0, aRows_.in(scratch));
    std::iota(aColumns_.in(scratch), aColumns_.in(scratch) + (blocksAtOnce() * format_.blockSize), 0);
    for (int64_t column = columns.begin; column < columns.end; column += nr_) {
      for (int64_t block = 0; block < panels_.blocks; block += blocksAtOnce()) {
        const Interval blocks{block, std::min(block + blocksAtOnce(), panels_.blocks)};
        const int64_t first = block * format_.blockSize;
        expandRows(panels_, weights + (column * panels_.blocks * panels_.rowsInBlock()),
                   {first, blocks.end * format_.blockSize}, expanded_.in(scratch));
        macrokernel<float>({.m = rows,
                            .k = std::min(blocks.end * format_.blockSize, format_.depth) - first,
                            .n = std::min(nr_, columns.end - column),
                            .a = {x + first, aRows_.in(scratch), aColumns_.in(scratch)},
                            .b = {expanded_.in(scratch), nr_, 0},
                            .c = c.resultAs<float>(),
                            .cRows = cRows_.in(scratch),
                            .firstColumn = column,
                            .accumulates = block > 0,
                            .postOps = blocks.end == panels_.blocks ? c.postOps : PostOps{}});
      }
    }
  }

  BlockFormat format_;
  BlockPanels panels_;
  int64_t m_;
  int64_t n_;
  int64_t nr_ = nr<float>();
  Grid grid_;
  size_t bytesPerThread_ = 0;
  ScratchSlice<int64_t> cRows_;
  ScratchSlice<float> paddedRows_;
  // For an input that is rounded.
  ScratchSlice<int8_t> codes_;
  ScratchSlice<float> steps_;
  ScratchSlice<float> sums_;
  // For weights that are expanded.
  ScratchSlice<int64_t> aRows_;
  ScratchSlice<int64_t> aColumns_;
  ScratchSlice<float> expanded_;
};

}  // namespace

bool suitsBlockMatmul(const Graph& graph, const Node& node) {
  return graph.type(node.inputs[0]).dtype == DType::f32 && graph.type(node.inputs[1]).isConcrete() &&
         elementCount(graph.type(node.inputs[1]).sizes()) > 0 && node.attributes.get<int64_t>("blockSize") % 8 == 0;
}

Arrays lowerBlockMatmul(const LowerContext& c, const EpilogueOps& ops) {
  FragmentBuilder& builder = c.builder();
  const BlockFormat format = BlockFormat::of(c);
  const bool hasZeros = c.inputCount() > 3;
  const BlockPacker packer{
      .format = format,
      .panels = {format.blocks(), format.blockSize, std::max<int64_t>(format.bits, 4),
                 hasZeros ? std::nullopt : std::optional(static_cast<float>(1 << (format.bits - 1)))},
      .columns = c.sizes(1)[0],
      .hasPackedZeros = hasZeros && c.dtype(3) == DType::u8};
  const Array packed = builder.allocate(DType::u32, Layout::rowMajor({packer.words()}));
  builder.emit({.implementation = "pack",
                .launch = packer,
                .signature = [format] { return fmt::format("blocks of {} bits", format.bits); },
                .unpack = std::bind_front(&BlockPacker::unpack, packer)},
               mapped(partOf(c.operands(), 1), [&](const Array& array) { return builder.rowMajor(array); }), {packed});
  if (format.transposed) return lowerTransposedGemm(c, ops, packed, readerOf(packer));

  const int64_t count = elementCount(c.resultSizes());
  const BlockMatmul matmul(packer, count / packer.columns, builder.threads());
  const Array x = builder.rowMajor(c.operand());
  const Epilogue epilogue(builder, ops, Layout::rowMajor(c.resultSizes()));
  return epilogue.emit({.implementation = implementationName(
                            format.quantizesInput && hasVnni() ? "block GEMM VNNI" : "block GEMM", matmul.threads()),
                        .launch = epilogue.launchOf(std::bind_front(&BlockMatmul::run, matmul)),
                        .scratchBytes = matmul.scratchBytes(),
                        .flops = 2.0 * static_cast<double>(count) * static_cast<double>(format.depth)},
                       {x, packed});
}

}  // namespace dodiff::cpu
