#include "graph/tensor/layout.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <ranges>

#include "graph/tensor/dispatch.h"
#include "graph/tensor/type.h"

namespace dodiff {

Layout Layout::rowMajor(PerAxis sizes) {
  AxisOrder order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  return packed(std::move(sizes), order);
}

Layout Layout::packed(PerAxis sizes, std::span<const size_t> order) {
  PerAxis strides(sizes.size());
  int64_t stride = 1;
  for (const size_t axis : std::views::reverse(order)) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(sizes[axis], 1);
  }
  return {std::move(sizes), std::move(strides)};
}

bool Layout::isRowMajor() const {
  Layout plain = rowMajor(sizes);
  plain.offset = offset;
  return sameAddresses(*this, plain);
}

AxisOrder Layout::order() const {
  AxisOrder order(rank());
  std::iota(order.begin(), order.end(), 0);
  AxisOrder places;
  std::ranges::copy_if(order, std::back_inserter(places),
                       [&](size_t axis) { return sizes[axis] > 1 && strides[axis] != 0; });
  AxisOrder sorted = places;
  std::ranges::sort(sorted, {}, [&](size_t axis) { return std::pair(-std::abs(strides[axis]), axis); });
  for (size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

Layout Layout::broadcastTo(const PerAxis& target) const {
  Layout result{target, PerAxis(target.size()), offset};
  const size_t lead = target.size() - rank();
  for (size_t axis = 0; axis < rank(); ++axis) result.strides[lead + axis] = sizes[axis] == 1 ? 0 : strides[axis];
  return result;
}

Layout Layout::permuted(std::span<const size_t> axes) const {
  Layout result{.offset = offset};
  for (const size_t axis : axes) {
    result.sizes.push_back(sizes[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

std::optional<Layout> Layout::reshaped(const PerAxis& target) const {
  Layout result = rowMajor(target);
  result.offset = offset;
  if (elementCount(target) <= 1) return result;

  // A view exists only if each axis that is left after coalescing is the product of consecutive axes of the target.
  Layout merged = *this;
  coalesce({&merged, 1});
  size_t source = merged.rank();
  int64_t left = 1;
  int64_t stride = 1;
  for (size_t axis = target.size(); axis-- > 0;) {
    if (left == 1 && target[axis] > 1) {
      left = merged.sizes[--source];
      stride = merged.strides[source];
    }
    if (left % target[axis] != 0) return std::nullopt;
    result.strides[axis] = stride;
    left /= target[axis];
    stride *= target[axis];
  }
  return result;
}

bool sameAddresses(const Layout& a, const Layout& b) {
  if (a.sizes != b.sizes) return false;
  if (elementCount(a.sizes) == 0) return true;
  for (size_t axis = 0; axis < a.rank(); ++axis) {
    if (a.sizes[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return a.offset == b.offset;
}

void coalesce(std::span<Layout> layouts) {
  const PerAxis sizes = layouts.front().sizes;
  size_t kept = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    const bool merges = kept > 0 && std::ranges::all_of(layouts, [&](const Layout& layout) {
                          return layout.strides[kept - 1] == layout.strides[axis] * sizes[axis];
                        });
    if (!merges) ++kept;
    for (Layout& layout : layouts) {
      layout.sizes[kept - 1] = merges ? layout.sizes[kept - 1] * sizes[axis] : sizes[axis];
      layout.strides[kept - 1] = layout.strides[axis];
    }
  }
  for (Layout& layout : layouts) {
    layout.sizes.resize(kept);
    layout.strides.resize(kept);
    if (kept == 0) layout.sizes = layout.strides = {1};
  }
}

void forEachRow(std::vector<Layout> layouts, absl::FunctionRef<void(const Row&)> action) {
  const int64_t count = elementCount(layouts.front().sizes);
  if (count == 0) return;
  coalesce(layouts);
  const PerAxis& sizes = layouts.front().sizes;
  PerAxis starts;
  PerAxis steps;
  for (const Layout& layout : layouts) {
    starts.push_back(layout.offset);
    steps.push_back(layout.strides.back());
  }
  PerAxis index(sizes.size());
  for (int64_t rows = count / sizes.back(); rows > 0; --rows) {
    action({sizes.back(), starts.data(), steps.data()});
    for (size_t axis = sizes.size() - 1; axis-- > 0;) {
      const bool wraps = ++index[axis] == sizes[axis];
      for (size_t i = 0; i < layouts.size(); ++i) starts[i] += layouts[i].strides[axis] * (wraps ? 1 - sizes[axis] : 1);
      if (!wraps) break;
      index[axis] = 0;
    }
  }
}

void copyElements(DType dtype, const std::byte* source, const Layout& from, std::byte* target, const Layout& to) {
  dispatchWidth(dtype, [&]<class T>() {
    constexpr auto kWidth = static_cast<int64_t>(sizeof(T));
    forEachRow({from, to}, [&](const Row& row) {
      const std::byte* in = source + (row.starts[0] * kWidth);
      std::byte* out = target + (row.starts[1] * kWidth);
      const int64_t inStep = row.steps[0] * kWidth;
      const int64_t outStep = row.steps[1] * kWidth;
      if (inStep == kWidth && outStep == kWidth) {
        std::memcpy(out, in, static_cast<size_t>(row.length * kWidth));
        return;
      }
      for (int64_t i = 0, n = row.length; i < n; ++i) std::memcpy(out + (i * outStep), in + (i * inStep), kWidth);
    });
  });
}

}  // namespace dodiff
