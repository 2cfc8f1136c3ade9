// All primitives here are 2-D. The loop over a batch is ours, so its matrices may lie anywhere.

#include "runtime/onednn/matmul.h"

#include <algorithm>
#include <map>

#include "runtime/onednn/bf16.h"
#include "runtime/onednn/post_ops.h"
#include "runtime/onednn/reorder.h"

namespace dodiff::onednn {
namespace {

using Tag = dnnl::memory::format_tag;

/// A block of one of the matrices.
Descriptor describe(const Matrices& matrices, int64_t rows, int64_t columns, DType dtype) {
  const Sizes strides = {matrices.rows.step(), matrices.columns.step()};
  // The fast kernels need a stride of 1, even if the block has just one row of a column-major matrix, or the reverse.
  const bool isStridedVector = rows * columns > 1 && (rows == 1 ? strides[1] > 1 : columns == 1 && strides[0] > 1);
  if (isStridedVector)
    return {{rows, columns}, typeFor(dtype), rows == 1 ? Sizes{1, strides[1]} : Sizes{strides[0], 1}};
  return onednn::describe({{rows, columns}, strides}, dtype);
}

/// Whether the matrices are row-major or column-major, with any leading dimension.
bool isReadable(const Matrices& matrices) {
  const auto encloses = [](const Offsets& outer, const Offsets& inner) {
    return inner.isContiguous() && (outer.count() == 1 || (outer.isLinear() && outer.step() >= inner.count()));
  };
  const bool isVector = matrices.rows.count() == 1 || matrices.columns.count() == 1;
  if (isVector) return matrices.rows.isContiguous() && matrices.columns.isContiguous();
  return encloses(matrices.rows, matrices.columns) || encloses(matrices.columns, matrices.rows);
}

/// B in the layout that oneDNN prefers: panels of columns, one after the other. So a range of panels is packed too.
struct PackedB {
  /// Absent if oneDNN wants B as it is. It is asked for a fixed M, so that plans for all sizes share one packed copy.
  static std::optional<PackedB> of(const GemmProblem& problem, DType dtype) {
    const dnnl::memory::data_type type = typeFor(dtype);
    constexpr int64_t kTypicalM = 256;
    const Sizes sizes = {problem.k(), problem.n()};
    const OneThread oneThread;
    const dnnl::matmul::primitive_desc typical(engine(), {{kTypicalM, problem.k()}, type, Tag::ab},
                                               {sizes, type, Tag::any},
                                               {{kTypicalM, problem.n()}, typeFor(DType::f32), Tag::ab});
    for (const Tag tag : {Tag::BA16a64b, Tag::BA16a48b, Tag::BA16a32b, Tag::BA16a16b, Tag::BA8a24b, Tag::BA8a16b,
                          Tag::BA8a8b, Tag::BA16a64b2a, Tag::BA16a48b2a, Tag::BA16a32b2a, Tag::BA16a16b2a}) {
      if (const Descriptor whole(sizes, type, tag); whole == typical.weights_desc()) return PackedB{tag, whole};
    }
    return std::nullopt;
  }

  int64_t panelWidth() const { return whole.get_inner_blks()[1]; }
  int64_t offsetOf(int64_t column) const { return column / panelWidth() * whole.get_strides()[1]; }

  Tag tag;
  Descriptor whole;
};

/// Cuts a GEMM into blocks, with a primitive for each size of block.
class GemmBlocks {
 public:
  GemmBlocks(const GemmProblem& problem, DType dtype, const std::optional<PackedB>& packed, int threads)
      : problem_(problem),
        dtype_(dtype),
        packed_(packed),
        columnUnit_(packed ? packed->panelWidth() : kColumnUnit),
        grid_(Grid::best(problem.batch(), problem.m(), problem.n(), columnUnit_, threads)) {}

  /// Whether each block of C is contiguous, as long as there is no loop.
  bool hasWholeRows() const {
    return grid_.across == 1 && (problem_.m() == 1 || problem_.c.rows.step() == problem_.n());
  }

  Work workFor(std::span<const PostOp> postOps, bool hasLoop) {
    Work work{.inputArgs = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS}, .resultArg = DNNL_ARG_DST, .postOpArgs = argsOf(postOps)};
    std::map<std::pair<int64_t, int64_t>, size_t> primitives;
    const auto addBlock = [&](int64_t matrix, Interval rows, Interval columns) {
      const auto [known, isNew] = primitives.try_emplace({rows.size(), columns.size()}, primitives.size());
      if (isNew) work.primitives.push_back(primitiveFor(rows.size(), columns.size(), postOps));
      work.chunks.back().push_back(blockOf(known->second, matrix, rows, columns));
    };

    // Without a loop, oneDNN does the cache blocking of a whole chunk.
    const int64_t mostColumns = hasLoop ? kMostColumns : problem_.n();
    const int64_t cells = problem_.batch() * grid_.chunks();
    for (int64_t thread = 0; thread < grid_.threads; ++thread) {
      work.chunks.emplace_back();
      const Interval mine = share(cells, thread, grid_.threads);
      for (int64_t cell = mine.begin; cell < mine.end; ++cell) {
        forEachBlock(grid_.columnsOf(cell, problem_.n(), columnUnit_), mostColumns, columnUnit_, [&](Interval columns) {
          forEachBlock(grid_.rowsOf(cell, problem_.m()),
                       hasLoop ? std::max(floatsInBlock() / columns.size(), kLeastRows) : problem_.m(), 1,
                       [&](Interval rows) { addBlock(cell / grid_.chunks(), rows, columns); });
        });
      }
    }
    return work;
  }

 private:
  static constexpr int64_t kColumnUnit = 16;
  /// oneDNN packs a B of up to 256 columns only if it is transposed, however badly its strides suit the cache.
  static constexpr int64_t kMostColumns = 512;
  static constexpr int64_t kLeastRows = 64;

  dnnl::matmul::primitive_desc primitiveFor(int64_t m, int64_t n, std::span<const PostOp> postOps) const {
    const int64_t k = problem_.k();
    const Descriptor b =
        packed_ ? Descriptor({k, n}, typeFor(dtype_), packed_->tag) : describe(problem_.b, k, n, dtype_);
    const Descriptor bias = startsWithBias(postOps) ? Descriptor({1, n}, typeFor(DType::f32), Tag::ab) : Descriptor();
    const Descriptor c = describe(problem_.c, m, n, DType::f32);
    const OneThread oneThread;
    return {engine(), describe(problem_.a, m, k, dtype_), b, bias, c, attributesFor(postOps, c), /*allow_empty=*/true};
  }

  Block blockOf(size_t primitive, int64_t matrix, Interval rows, Interval columns) const {
    const auto& [a, b, c] = problem_;
    const int64_t inB = packed_ ? packed_->offsetOf(columns.begin) : b.batch[matrix] + b.columns[columns.begin];
    const int64_t firstRow = matrix * problem_.m();
    return {.primitive = primitive,
            .inputs = {{{0, a.batch[matrix] + a.rows[rows.begin]}, {1, inB}}},
            .resultOffset = c.batch[matrix] + c.rows[rows.begin] + columns.begin,
            .rows = {firstRow + rows.begin, firstRow + rows.end},
            .columns = columns};
  }

  const GemmProblem& problem_;
  /// Of A and B.
  DType dtype_;
  std::optional<PackedB> packed_;
  int64_t columnUnit_;
  Grid grid_;
};

/// The threads that the GEMM is worth. Its cost includes reading A and B, which dominates for a small M or N.
int threadsFor(const GemmProblem& problem, const EpilogueOps& ops, int most) {
  constexpr double kMultiplyAddsPerThread = 3e5;
  const double perStep = Grid::best(problem.batch(), problem.m(), problem.n(), 1, 1).cost;
  return dodiff::threadsFor(perStep * static_cast<double>(problem.k() + ops.cost()), kMultiplyAddsPerThread, most);
}

std::span<const PostOp> beforeFirstPerElement(std::span<const PostOp> postOps) {
  return {postOps.begin(), std::ranges::find(postOps, PostOp::Broadcast::perElement, &PostOp::broadcast)};
}

/// oneDNN transposes a column-major A into a buffer, which a thin B does not repay. That is the gradient of a narrow
/// layer's weights. In (B^T A^T)^T, the thin operand is the one to be transposed.
bool isFasterTransposed(const LowerContext& c) {
  constexpr int64_t kMostColumns = 48;
  constexpr int64_t kLeastK = 256;
  const auto isFedMatrix = [&](const Array& x) { return x.layout.rank() == 2 && !c.builder().isInvariant(x); };
  if (!std::ranges::all_of(c.operands(), isFedMatrix)) return false;
  const Layout& a = c.operand(0).layout;
  const Layout& b = c.operand(1).layout;
  const int64_t n = b.sizes[1];
  return a.strides[0] == 1 && b.strides[1] == 1 && n > 1 && n <= kMostColumns && a.sizes[0] >= 4 * n &&
         a.sizes[1] >= kLeastK;
}

Array transposed(const Array& matrix) { return matrix.with(matrix.layout.permuted(AxisOrder{1, 0})); }

/// Copies the operands that oneDNN cannot read in place.
Arrays emitProduct(FragmentBuilder& builder, Array a, Array b, const Sizes& sizes, const EpilogueOps& ops) {
  const auto problem = [&] { return GemmProblem::ofMatmul(a.layout, b.layout, matmulResultLayout(sizes, b.layout)); };
  if (!isReadable(problem().b)) b = builder.rowMajor(b);
  if (!isReadable(problem().a)) a = builder.rowMajor(a);
  // If a is broadcast over the batch too, its rows cannot be stacked. A copy of b makes it an ordinary batched GEMM.
  if (!isReadable(problem().a)) b = builder.rowMajor(b);
  return emitGemm(builder, problem(), a, b, matmulResultLayout(sizes, b.layout), ops);
}

}  // namespace

Arrays emitGemm(FragmentBuilder& builder, const GemmProblem& problem, const Array& a, const Array& b,
                const Layout& result, const EpilogueOps& ops) {
  const bool packs = builder.isInvariant(b) && !builder.isInvariant(a) && problem.b.batch.count() == 1;
  const std::optional<PackedB> packed = packs ? PackedB::of(problem, b.dtype) : std::nullopt;
  GemmBlocks blocks(problem, b.dtype, packed, threadsFor(problem, ops, builder.threads()));

  // oneDNN indexes a per-element operand as if C were dense, so blocks must be whole rows, which a loop's blocks are
  // not. With N = 1, its GEMV reads the operand along the wrong axis.
  std::span<const PostOp> postOps = allowedPostOps(ops, builder.options());
  if (ops.needsLoop(postOps.size()) || !blocks.hasWholeRows() || problem.n() == 1)
    postOps = beforeFirstPerElement(postOps);
  Work work = blocks.workFor(postOps, ops.needsLoop(postOps.size()));
  if (!postOps.empty() && !std::ranges::all_of(work.primitives, isFast)) {
    postOps = {};
    work = blocks.workFor(postOps, /*hasLoop=*/true);
  }

  const Array weights =
      packed ? reordered(builder, b, describe(problem.b, problem.k(), problem.n(), b.dtype), packed->whole) : b;
  work.flops = problem.flops();
  return emit(builder, std::move(work), {a, weights}, Epilogue(builder, ops, postOps.size(), result));
}

template <DType precision>
Arrays lowerMatmul(const LowerContext& c, const EpilogueOps& ops) {
  const Sizes& sizes = c.resultSizes();
  return translatingErrors([&] {
    const Array a = asOperand(c.builder(), c.operand(0), precision);
    const Array b = asOperand(c.builder(), c.operand(1), precision);
    if (ops.needsLoop(0) || !isFasterTransposed(c)) return emitProduct(c.builder(), a, b, sizes, ops);
    return Arrays{transposed(emitProduct(c.builder(), transposed(b), transposed(a), {sizes[1], sizes[0]}, {})[0])};
  });
}

template Arrays lowerMatmul<DType::f32>(const LowerContext&, const EpilogueOps&);
template Arrays lowerMatmul<DType::bf16>(const LowerContext&, const EpilogueOps&);

}  // namespace dodiff::onednn
