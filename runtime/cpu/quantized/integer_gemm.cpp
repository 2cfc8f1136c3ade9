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
#include "runtime/cpu/gemm/transposed_gemm.h"
#include "runtime/cpu/quantized/integer_depthwise.h"
#include "runtime/cpu/quantized/integer_microkernel.h"
#include "runtime/cpu/quantized/window_reader.h"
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
      : hasZeros(1, bytes_),
        zeros(roundUp(n, nr<float>()), bytes_),
        sums(roundUp(n, nr<float>()), bytes_),
        panels(roundUp(n, nr<float>()) * roundUp(k, kDepthUnit), bytes_) {}

  /// `matrix` is how B lies in `b`. `zero` has one number, or one for each column.
  Array emit(FragmentBuilder& builder, const Array& b, const Matrices& matrix, const Array& zero) const {
    const Array packed = builder.allocate(DType::u8, Layout::rowMajor({static_cast<int64_t>(bytes_)}));
    const uint8_t flip = b.dtype == DType::u8 ? kTopBit : 0;
    const int64_t zeroStep = elementCount(zero.sizes()) > 1 ? 1 : 0;
    const auto launch = [*this, matrix, flip, zeroStep](Operands at, std::byte*) {
      pack(bytesAt(at[0]), matrix, bytesAt(at[1]), zeroStep, flip, at[2]);
    };
    const auto unpack = [*this, matrix, flip](Operands at, std::byte*) {
      forEachColumn(matrix, at[1], [&](int64_t column, const int8_t* from, const Sizes& rows, const Sizes& places) {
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

  PanelReader reader(int64_t k, int64_t n) const {
    const auto locate = [*this, k](const std::byte* packed, int64_t column, Interval rows) {
      const size_t first = panels.start + (column * roundUp(k, kDepthUnit)) + (rows.begin * width_);
      return std::span(packed + first, roundUp(rows.size(), kDepthUnit) * width_);
    };
    const auto read = [locate, zeros = zeros](const std::byte* packed, int64_t column, Interval rows, float* buffer) {
      centreRows(reinterpret_cast<const int8_t*>(locate(packed, column, rows).data()), roundUp(rows.size(), kDepthUnit),
                 reinterpret_cast<const int32_t*>(packed + zeros.start) + column, buffer);
      return buffer;
    };
    return {k, n, read, locate};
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
    *hasZeros.in(packed) = std::any_of(zeros.in(packed), zeros.in(packed) + matrix.columns.count(), std::identity());
  }

  int64_t width_ = nr<float>();
  int64_t group_ = integerGroup(hasVnni());
  size_t bytes_ = 0;

 public:
  /// Whether any zero point is not 0.
  ScratchSlice<bool> hasZeros;
  ScratchSlice<int32_t> zeros;
  ScratchSlice<int32_t> sums;
  ScratchSlice<int8_t> panels;
};

class IntegerGemm {
 public:
  /// Without a reader, A is row-major.
  IntegerGemm(const LowerContext& c, int64_t m, int64_t k, int64_t n, std::optional<WindowReader> reader,
              int64_t epilogueCost)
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
        cRows_(kRowsInBlock, bytesPerThread_),
        prepared_(1, bytesPerThread_) {
    constexpr int64_t kTasksPerThread = 8;
    const int64_t steps = (k / integerGroup(hasVnni())) + epilogueCost;
    const double instructions = static_cast<double>((m + kRowsOfReading) * n) * static_cast<double>(steps) /
                                static_cast<double>(laneCount<float>());
    grid_ = Grid::best(1, m, n, nr_, threadsForInstructions(instructions, c.builder().threads()));
    const int64_t rowsInChunk = divideUp(m, grid_.down);
    blocksDown_ = divideUp(rowsInChunk, kRowsInBlock);
    const int64_t tasks = threadsForInstructions(instructions / grid_.threads, grid_.threads > 1 ? kTasksPerThread : 1);
    blocksAcross_ = std::clamp<int64_t>(tasks / blocksDown_, 1, divideUp(n, grid_.across * nr_));
  }

  const PackedIntegers& b() const { return b_; }
  int threads() const { return grid_.threads; }
  size_t scratchBytes() const { return grid_.threads * bytesPerThread_; }

  /// Takes A, its zero point and the packed B.
  void run(Operands at, const Destination& c, std::byte* scratch) const {
    const FlushDenormals flush;
    for (int thread = 0; thread < grid_.threads; ++thread) *prepared_.in(scratch + (thread * bytesPerThread_)) = {};
    const int64_t tasksInChunk = blocksDown_ * blocksAcross_;
    parallelFor(grid_.chunks() * tasksInChunk, grid_.threads, [&](int64_t task, int thread) {
      const int64_t chunk = task / tasksInChunk;
      const Interval rows = partOf(grid_.rowsOf(chunk, m_), task % tasksInChunk / blocksAcross_, blocksDown_, kMr);
      const Interval columns = partOf(grid_.columnsOf(chunk, n_, nr_), task % blocksAcross_, blocksAcross_, nr_);
      if (rows.size() == 0 || columns.size() == 0) return;
      // All of a thread's blocks then pass through the same lines of the cache.
      Destination own = c;
      if (c.isResultScratch && grid_.threads * kRowsInBlock <= m_)
        own.result = own.resultAs<float>() + (((thread * kRowsInBlock) - rows.begin) * n_);
      multiply(at, rows, columns, own, thread, scratch + (thread * bytesPerThread_));
    });
  }

 private:
  /// The rows of A that a thread's scratch memory holds.
  struct Prepared {
    int64_t firstRow = -1;
    const std::byte* a = nullptr;
    const int32_t* sums = nullptr;
  };

  static Interval partOf(Interval whole, int64_t part, int64_t parts, int64_t unit) {
    const Interval own = share(whole.size(), part, parts, unit);
    return {whole.begin + own.begin, whole.begin + own.end};
  }

  int64_t paddedK() const { return roundUp(k_, kDepthUnit); }

  /// Unsigned, and padded.
  const uint8_t* rowsOfA(const uint8_t* a, Interval rows, uint8_t zero, uint8_t* copy) const {
    if (!reader_ && flip_ == 0 && k_ == paddedK()) return a + (rows.begin * k_);
    if (reader_) reader_->read(a, rows, {copy, paddedK(), zero});
    uint8_t* to = copy;
    for (int64_t row = rows.begin; row < rows.end; ++row, to += paddedK()) {
      if (!reader_) std::memcpy(to, a + (row * k_), k_);
      if (const int64_t k = k_; flip_ != 0) {
#pragma omp simd
        for (int64_t i = 0; i < k; ++i) to[i] ^= kTopBit;
      }
      std::fill(to + k_, to + paddedK(), 0);
    }
    return copy;
  }

  void multiply(Operands at, Interval rows, Interval columns, const Destination& c, int thread,
                std::byte* scratch) const {
    const uint8_t zero = *bytesAt(at[1]);
    const int32_t* zeros = b_.zeros.in(at[2]);
    Prepared& prepared = *prepared_.in(scratch);
    if (prepared.firstRow != rows.begin) {
      int32_t* sums = *b_.hasZeros.in(at[2]) ? rowSums_.in(scratch) : nullptr;
      const uint8_t* a = rowsOfA(bytesAt(at[0]), rows, zero, rows_.in(scratch));
      prepared = {rows.begin, prepareRows(a, rows.size(), paddedK(), wideRows_.in(scratch), sums), sums};
      Offsets(m_, n_).list(rows.begin, rows.size(), 0, cRows_.in(scratch));
    }
    IntegerBlock block{.m = rows.size(),
                       .k = paddedK(),
                       .a = prepared.a,
                       .aZero = zero ^ flip_,
                       .rowSums = prepared.sums,
                       .b = b_.panels.in(at[2]),
                       .bZeros = zeros,
                       .centredColumnSums = b_.sums.in(at[2]),
                       .c = c.resultAs<float>(),
                       .cRows = cRows_.in(scratch),
                       .storesFloats = storesFloats_,
                       .postOps = c.postOps};
    forEachBlock(columns, kColumnsInBlock, nr_, [&](Interval some) {
      block.columns = some;
      multiplyIntegers(block);
      c.finishBlock(rows, some, thread);
    });
  }

  int64_t m_;
  int64_t k_;
  int64_t n_;
  std::optional<WindowReader> reader_;
  uint8_t flip_;
  bool storesFloats_;
  PackedIntegers b_;
  int64_t nr_ = nr<float>();
  Grid grid_;
  /// Each chunk of the grid is cut into tasks, so that a thread that is done early can take over some.
  int64_t blocksDown_ = 1;
  int64_t blocksAcross_ = 1;
  size_t bytesPerThread_ = 0;
  ScratchSlice<uint8_t> rows_;
  ScratchSlice<int16_t> wideRows_;
  ScratchSlice<int32_t> rowSums_;
  ScratchSlice<int64_t> cRows_;
  ScratchSlice<Prepared> prepared_;
};

/// `b` is how the weights lie, as a matrix.
Arrays lowerIntegerGemm(const LowerContext& c, const EpilogueOps& ops, const Array& a,
                        std::optional<WindowReader> reader, const Matrices& b, const Layout& result) {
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
  if (elementCount(weights) == 0 || (!isConv && weights.size() > 2)) return false;
  if (isConv && node.attributes.get<int64_t>("groups") > 1 && !suitsIntegerDepthwise(graph, node)) return false;
  Sizes zeros = typeOf(3).sizes();
  if (zeros.size() > weights.size()) return false;
  zeros.insert(zeros.begin(), weights.size() - zeros.size(), 1);
  return elementCount(typeOf(2).sizes()) == 1 && elementCount(zeros) == (isConv ? zeros.front() : zeros.back());
}

Arrays lowerIntegerMatmul(const LowerContext& c, const EpilogueOps& ops) {
  return lowerIntegerGemm(c, ops, c.builder().rowMajor(c.operand()), std::nullopt,
                          Matrices::of(c.operand(1).layout, 0, 1), Layout::rowMajor(c.resultSizes()));
}

Arrays lowerTransposedIntegerMatmul(const LowerContext& c, const EpilogueOps& ops) {
  const Array& b = c.operand(1);
  const PackedIntegers form(b.sizes()[0], b.sizes()[1]);
  const Array packed = form.emit(c.builder(), b, Matrices::of(b.layout, 0, 1), c.operand(2));
  return lowerTransposedGemm(c, ops, packed, form.reader(b.sizes()[0], b.sizes()[1]));
}

Arrays lowerIntegerConv(const LowerContext& c, const EpilogueOps& ops) {
  const Convolution sizes = Convolution::of(c);
  if (sizes.groups > 1) return lowerIntegerDepthwise(c, ops);
  const bool isPointwise = std::ranges::all_of(sizes.window, [](const Slide& slide) {
    return slide.kernel == 1 && slide.stride == 1 && slide.before == 0 && slide.results == slide.image;
  });
  const Layout filters = c.operand(1).layout.permuted(channelsLastOrder(c.rank()));
  return lowerIntegerGemm(c, ops, channelsLast(c.builder(), c.operand()),
                          isPointwise ? std::nullopt : std::optional(WindowReader(sizes)),
                          Matrices::of(filters, 0, 1).transposed(), channelsLast(c.resultSizes()));
}

}  // namespace dodiff::cpu
