// The microkernel takes an unsigned A and a signed B. Flipping the top bit of an operand and of its zero point turns
// one into the other, and keeps their differences.

#include "runtime/cpu/quantized/integer_gemm.h"

#include <algorithm>
#include <cstring>

#include <fmt/ranges.h>

#include "graph/threads/denormals.h"
#include "ops/nn/convolution.h"
#include "ops/nn/integer_products.h"
#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/cpu/quantized/integer_microkernel.h"
#include "runtime/cpu/simd/isa.h"
#include "runtime/kernel_support/images.h"
#include "runtime/kernel_support/matrices.h"
#include "runtime/kernel_support/scratch.h"

namespace dodiff::cpu {
namespace {

using Operands = std::span<std::byte* const>;

constexpr uint8_t kTopBit = 0x80;
/// The rows of A that share one pass over B.
constexpr int64_t kRowsInBlock = 16 * kMr;
/// The epilogue's loop gets this many columns of them at a time.
constexpr int64_t kColumnsInBlock = 256;

const uint8_t* bytesAt(const std::byte* address) { return reinterpret_cast<const uint8_t*>(address); }

/// B in panels, behind its zero points and the sums of its columns.
class PackedIntegers {
 public:
  PackedIntegers(int64_t k, int64_t n)
      : zeros(roundUp(n, nr()), bytes_),
        sums(roundUp(n, nr()), bytes_),
        panels(roundUp(n, nr()) * roundUp(k, kDepthUnit), bytes_) {}

  /// `matrix` is how B lies in `b`. `zero` has one number, or one for each column.
  Array emit(FragmentBuilder& builder, const Array& b, const Matrices& matrix, const Array& zero) const {
    const Array packed = builder.allocate(DType::u8, Layout::rowMajor({static_cast<int64_t>(bytes_)}));
    const uint8_t flip = b.dtype == DType::u8 ? kTopBit : 0;
    const int64_t zeroStep = elementCount(zero.sizes()) > 1 ? 1 : 0;
    const auto launch = [*this, matrix, flip, zeroStep](Operands at, std::byte*) {
      pack(bytesAt(at[0]), matrix, bytesAt(at[1]), zeroStep, flip, at[2]);
    };
    const auto unpack = [*this, matrix, flip](Operands at, std::byte*) {
      forEachColumn(matrix, at[1], [&](int64_t column, int8_t* from, const Sizes& rows, const Sizes& places) {
        std::byte* to = at[0] + matrix.columns[column];
        for (size_t row = 0; row < rows.size(); ++row) to[rows[row]] = static_cast<std::byte>(from[places[row]] ^ flip);
      });
    };
    const auto signature = [matrix] {
      return fmt::format("integer panels {}{}", matrix.rows.toString(), matrix.columns.toString());
    };
    builder.emit({.implementation = "pack", .launch = launch, .signature = signature, .unpack = unpack},
                 {b, builder.rowMajor(zero)}, {packed});
    return packed;
  }

 private:
  /// `action` gets the column, its start in the panels, and the offsets of its rows in B and from that start.
  void forEachColumn(const Matrices& matrix, std::byte* packed,
                     absl::FunctionRef<void(int64_t, int8_t*, const Sizes&, const Sizes&)> action) const {
    const int64_t k = matrix.rows.count();
    const int64_t n = matrix.columns.count();
    Sizes rows(k);
    matrix.rows.list(0, k, 0, rows.data());
    Sizes places(k);
    for (int64_t row = 0; row < k; ++row) places[row] = ((row - (row % group_)) * width_) + (row % group_);
    parallelForRanges(divideUp(n, width_), n * k, [&](int64_t begin, int64_t end) {
      for (int64_t column = begin * width_; column < std::min(end * width_, n); ++column) {
        const int64_t panel = (column - (column % width_)) * roundUp(k, kDepthUnit);
        action(column, panels.in(packed) + panel + (column % width_ * group_), rows, places);
      }
    });
  }

  void pack(const uint8_t* b, const Matrices& matrix, const uint8_t* zero, int64_t zeroStep, uint8_t flip,
            std::byte* packed) const {
    std::memset(packed, 0, bytes_);
    forEachColumn(matrix, packed, [&](int64_t column, int8_t* to, const Sizes& rows, const Sizes& places) {
      const uint8_t* from = b + matrix.columns[column];
      const int64_t ownZero =
          static_cast<int8_t>(zero[column * zeroStep] ^ flip);  // NOLINT(*-signed-char-misuse): a number
      int64_t sum = 0;
      for (size_t row = 0; row < rows.size(); ++row)
        sum += (to[places[row]] = static_cast<int8_t>(from[rows[row]] ^ flip)) - ownZero;
      zeros.in(packed)[column] = static_cast<int32_t>(ownZero);
      sums.in(packed)[column] = static_cast<int32_t>(sum);
    });
  }

  int64_t width_ = nr();
  int64_t group_ = integerGroup(hasVnni());
  size_t bytes_ = 0;

 public:
  ScratchSlice<int32_t> zeros;
  ScratchSlice<int32_t> sums;
  ScratchSlice<int8_t> panels;
};

/// Copies a row of A from the operand. Padding gets the zero point.
using RowReader = std::function<void(const uint8_t* operand, int64_t row, uint8_t zero, uint8_t* to)>;

/// The rows of a convolution: each has the taps of one window, with the channels innermost, as the image has them.
class WindowReader {
 public:
  explicit WindowReader(Convolution sizes)
      : sizes_(std::move(sizes)),
        windows_(elementCount(listOf(sizes_.window, &Slide::results))),
        imageBytes_(elementCount(listOf(sizes_.window, &Slide::image)) * sizes_.channels),
        depth_(elementCount(listOf(sizes_.window, &Slide::kernel)) * sizes_.channels) {}

  void operator()(const uint8_t* images, int64_t row, uint8_t zero, uint8_t* to) const {
    copy(0, images + (row / windows_ * imageBytes_), {imageBytes_, windows_, depth_}, row % windows_, zero, to);
  }

 private:
  /// The sizes along the axes from one on.
  struct Extent {
    int64_t imageBytes;
    int64_t windows;
    int64_t depth;
  };

  void copy(size_t axis, const uint8_t* image, Extent outer, int64_t window, uint8_t zero, uint8_t* to) const {
    const Slide& slide = sizes_.window[axis];
    const Extent inner{outer.imageBytes / std::max<int64_t>(slide.image, 1), outer.windows / slide.results,
                       outer.depth / slide.kernel};
    const int64_t own = window / inner.windows;
    const Interval taps = slide.tapsInside(own);
    if (taps.size() < slide.kernel) std::memset(to, zero, outer.depth);
    const bool isLast = axis + 1 == sizes_.window.size();
    const int64_t run = isLast && slide.dilation == 1 ? taps.size() : 1;
    for (int64_t tap = taps.begin; tap < taps.end; tap += run) {
      const uint8_t* from = image + (slide.position(own, tap) * inner.imageBytes);
      if (isLast) {
        std::memcpy(to + (tap * inner.depth), from, run * inner.depth);
      } else {
        copy(axis + 1, from, inner, window % inner.windows, zero, to + (tap * inner.depth));
      }
    }
  }

  Convolution sizes_;
  int64_t windows_;
  int64_t imageBytes_;
  int64_t depth_;
};

class IntegerGemm {
 public:
  /// Without a reader, A is row-major.
  IntegerGemm(const LowerContext& c, int64_t m, int64_t k, int64_t n, RowReader reader, int64_t epilogueCost)
      : m_(m),
        k_(k),
        n_(n),
        reader_(std::move(reader)),
        flip_(c.dtype() == DType::i8 ? kTopBit : 0),
        storesFloats_(c.attr<DType>("to") == DType::f32),
        b_(k, n),
        rows_(kRowsInBlock * paddedK(), bytesPerThread_),
        wideRows_(hasVnni() ? 0 : kRowsInBlock * paddedK(), bytesPerThread_),
        rowSums_(kRowsInBlock, bytesPerThread_),
        cRows_(kRowsInBlock, bytesPerThread_) {
    const int64_t steps = (k / integerGroup(hasVnni())) + epilogueCost;
    const double instructions = static_cast<double>(m * n) * static_cast<double>(steps);
    grid_ = Grid::best(1, m, n, nr(),
                       threadsForInstructions(instructions / static_cast<double>(laneCount()), c.builder().threads()));
  }

  const PackedIntegers& b() const { return b_; }
  int threads() const { return grid_.threads; }
  size_t scratchBytes() const { return grid_.threads * bytesPerThread_; }

  /// Takes A, its zero point and the packed B.
  void run(Operands at, const Destination& c, std::byte* scratch) const {
    const FlushDenormals flush;
    parallelFor(grid_.chunks(), grid_.threads, [&](int64_t chunk, int thread) {
      forEachBlock(grid_.rowsOf(chunk, m_), kRowsInBlock, kMr, [&](Interval rows) {
        multiply(at, rows, grid_.columnsOf(chunk, n_, nr()), c, thread, scratch + (thread * bytesPerThread_));
      });
    });
  }

 private:
  int64_t paddedK() const { return roundUp(k_, kDepthUnit); }

  /// Unsigned, and padded.
  const uint8_t* rowsOfA(const uint8_t* a, Interval rows, uint8_t zero, uint8_t* copy) const {
    if (!reader_ && flip_ == 0 && k_ == paddedK()) return a + (rows.begin * k_);
    uint8_t* to = copy;
    for (int64_t row = rows.begin; row < rows.end; ++row, to += paddedK()) {
      if (reader_) {
        reader_(a, row, zero, to);
      } else {
        std::memcpy(to, a + (row * k_), k_);
      }
      if (flip_ != 0) std::transform(to, to + k_, to, [](uint8_t byte) { return byte ^ kTopBit; });
      std::fill(to + k_, to + paddedK(), 0);
    }
    return copy;
  }

  void multiply(Operands at, Interval rows, Interval columns, const Destination& c, int thread,
                std::byte* scratch) const {
    const uint8_t zero = *bytesAt(at[1]);
    const int32_t* zeros = b_.zeros.in(at[2]);
    const bool hasZeros = std::count(zeros + columns.begin, zeros + columns.end, 0) < columns.size();
    int32_t* rowSums = hasZeros ? rowSums_.in(scratch) : nullptr;
    const uint8_t* a = rowsOfA(bytesAt(at[0]), rows, zero, rows_.in(scratch));
    Offsets(m_, n_).list(rows.begin, rows.size(), 0, cRows_.in(scratch));
    IntegerBlock block{.m = rows.size(),
                       .k = paddedK(),
                       .a = prepareRows(a, rows.size(), paddedK(), wideRows_.in(scratch), rowSums),
                       .aZero = zero ^ flip_,
                       .rowSums = rowSums,
                       .b = b_.panels.in(at[2]),
                       .bZeros = zeros,
                       .centredColumnSums = b_.sums.in(at[2]),
                       .c = c.result,
                       .cRows = cRows_.in(scratch),
                       .storesFloats = storesFloats_,
                       .postOps = c.postOps};
    forEachBlock(columns, kColumnsInBlock, nr(), [&](Interval some) {
      block.columns = some;
      multiplyIntegers(block);
      c.finishBlock(rows, some, thread);
    });
  }

  int64_t m_;
  int64_t k_;
  int64_t n_;
  RowReader reader_;
  uint8_t flip_;
  bool storesFloats_;
  PackedIntegers b_;
  Grid grid_;
  size_t bytesPerThread_ = 0;
  ScratchSlice<uint8_t> rows_;
  ScratchSlice<int16_t> wideRows_;
  ScratchSlice<int32_t> rowSums_;
  ScratchSlice<int64_t> cRows_;
};

/// `b` is how the weights lie, as a matrix.
Arrays lowerIntegerGemm(const LowerContext& c, const EpilogueOps& ops, const Array& a, RowReader reader,
                        const Matrices& b, const Layout& result) {
  const int64_t count = elementCount(result.sizes);
  const int64_t n = b.columns.count();
  const IntegerGemm gemm(c, count / n, b.rows.count(), n, std::move(reader), ops.cost());
  const Array packed = gemm.b().emit(c.builder(), c.operand(1), b, c.operand(3));
  const Epilogue epilogue(c.builder(), ops, result);
  Arrays results = epilogue.emit(
      {.implementation = implementationName(hasVnni() ? "integer GEMM VNNI" : "integer GEMM", gemm.threads()),
       .launch = epilogue.launchOf(std::bind_front(&IntegerGemm::run, gemm)),
       .scratchBytes = gemm.scratchBytes(),
       .flops = 2.0 * static_cast<double>(count) * static_cast<double>(b.rows.count())},
      {a, c.operand(2), packed});
  // Such a node has no epilogue.
  if (c.attr<DType>("to") == DType::i32) results[0].dtype = DType::i32;
  return results;
}

}  // namespace

bool suitsIntegerGemm(const Graph& graph, const Node& node) {
  const auto typeOf = [&](size_t input) { return graph.type(node.inputs[input]); };
  if (!typeOf(1).isConcrete() || !typeOf(2).isConcrete() || !typeOf(3).isConcrete()) return false;
  const Sizes weights = typeOf(1).sizes();
  const bool isConv = node.is(kIntegerConv);
  if (elementCount(weights) == 0 || (isConv ? node.attributes.get<int64_t>("groups") > 1 : weights.size() > 2))
    return false;
  Sizes zeros = typeOf(3).sizes();
  if (zeros.size() > weights.size()) return false;
  zeros.insert(zeros.begin(), weights.size() - zeros.size(), 1);
  return elementCount(typeOf(2).sizes()) == 1 && elementCount(zeros) == (isConv ? zeros.front() : zeros.back());
}

Arrays lowerIntegerMatmul(const LowerContext& c, const EpilogueOps& ops) {
  return lowerIntegerGemm(c, ops, c.builder().rowMajor(c.operand()), nullptr, Matrices::of(c.operand(1).layout, 0, 1),
                          Layout::rowMajor(c.resultSizes()));
}

Arrays lowerIntegerConv(const LowerContext& c, const EpilogueOps& ops) {
  const Convolution sizes = Convolution::of(c);
  const bool isPointwise = std::ranges::all_of(sizes.window, [](const Slide& slide) {
    return slide.kernel == 1 && slide.stride == 1 && slide.before == 0 && slide.results == slide.image;
  });
  const Layout filters = c.operand(1).layout.permuted(channelsLastOrder(c.rank()));
  return lowerIntegerGemm(c, ops, channelsLast(c.builder(), c.operand()),
                          isPointwise ? RowReader() : WindowReader(sizes), Matrices::of(filters, 0, 1).transposed(),
                          channelsLast(c.resultSizes()));
}

}  // namespace dodiff::cpu
