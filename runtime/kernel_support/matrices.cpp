#include "runtime/kernel_support/matrices.h"

#include <algorithm>
#include <utility>

#include "graph/tensor/type.h"

namespace dodiff {
namespace {

Layout withBatchOf(const Layout& matrices, PerAxis sizes) {
  std::copy(matrices.sizes.end() - 2, matrices.sizes.end(), sizes.end() - 2);
  return matrices.broadcastTo(sizes);
}

bool isSharedByBatch(const Layout& b) { return Offsets(b, 0, b.rank() - 2).isConstant(); }

}  // namespace

Offsets::Offsets(const Layout& layout, size_t begin, size_t end) : Offsets() {
  for (size_t axis = begin; axis < end; ++axis) {
    layout_.sizes.push_back(layout.sizes[axis]);
    layout_.strides.push_back(layout.strides[axis]);
  }
  coalesce({&layout_, 1});
  count_ = elementCount(layout_.sizes);
}

int64_t Offsets::operator[](int64_t index) const {
  int64_t offset = 0;
  for (size_t axis = layout_.rank() - 1; axis > 0; --axis) {
    offset += index % layout_.sizes[axis] * layout_.strides[axis];
    index /= layout_.sizes[axis];
  }
  return offset + (index * layout_.strides[0]);
}

void Offsets::list(int64_t first, int64_t count, int64_t base, int64_t* offsets) const {
  const int64_t inner = layout_.sizes.back();
  const int64_t stride = step();
  const auto listRun = [&](int64_t start, int64_t run) {
#pragma omp simd
    for (int64_t i = 0; i < run; ++i) offsets[i] = start + (i * stride);
    offsets += run;
  };
  if (isLinear()) return listRun(base + (first * stride), count);
  for (int64_t index = first; index < first + count;) {
    const int64_t run = std::min(inner - (index % inner), first + count - index);
    listRun(base + (*this)[index], run);
    index += run;
  }
}

std::optional<std::pair<Offsets, Offsets>> Offsets::inGroupsOf(int64_t size) const {
  if (layout_.sizes.back() % size != 0) return std::nullopt;
  Layout groups = layout_;
  groups.sizes.back() /= size;
  groups.strides.back() *= size;
  return std::pair(Offsets(groups, 0, groups.rank()), Offsets(size, step()));
}

std::string Offsets::toString() const {
  return dodiff::toString(Sizes(layout_.sizes)) + dodiff::toString(Sizes(layout_.strides));
}

GemmProblem GemmProblem::ofMatmul(const Layout& a, const Layout& b, const Layout& c) {
  const bool stacks = isSharedByBatch(b);
  const size_t columns = c.rank() - 1;
  const size_t rows = stacks ? 0 : columns - 1;
  GemmProblem problem{Matrices::of(withBatchOf(a, c.sizes), rows, columns),
                      Matrices::of(withBatchOf(b, c.sizes), columns - 1, columns), Matrices::of(c, rows, columns)};
  if (stacks) problem.b.batch = {};
  return problem;
}

double GemmProblem::flops() const { return 2.0 * static_cast<double>(batch() * m()) * static_cast<double>(n() * k()); }

std::optional<GemmProblem> GemmProblem::transposed() const {
  if (!a.rows.isLinear() || !c.rows.isContiguous()) return std::nullopt;
  GemmProblem problem{b.transposed(), a.transposed(), c.transposed()};
  if (n() == 1 && a.batch.isConstant()) {
    problem.a.rows = std::exchange(problem.a.batch, {});
    problem.c.rows = std::exchange(problem.c.batch, {});
    problem.b.batch = {};
  }
  return problem;
}

Layout matmulResultLayout(const Sizes& sizes, const Layout& b) {
  const AxisOrder order = withBatchOf(b, sizes).order();
  const bool followsB = order.back() + 1 == sizes.size() && !isSharedByBatch(b);
  return followsB ? Layout::packed(sizes, order) : Layout::rowMajor(sizes);
}

}  // namespace dodiff
