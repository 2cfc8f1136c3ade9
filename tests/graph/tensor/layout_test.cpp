#include "graph/tensor/layout.h"

#include <array>
#include <numeric>

#include "graph/tensor/convert.h"
#include "graph/tensor/random.h"
#include "graph/tensor/type.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

constexpr uint64_t kSeeds = 500;

/// Draws small layouts that are permuted, broadcast, reversed and strided.
class Generator {
 public:
  explicit Generator(uint64_t seed) : stream_(seed) {}

  Sizes sizes() {
    Sizes result(below(5));
    for (int64_t& size : result) size = below(30) == 0 ? 0 : 1 + below(4);
    return result;
  }

  std::vector<size_t> permutation(size_t rank) {
    std::vector<size_t> axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    for (size_t i = rank; i > 1; --i) std::swap(axes[i - 1], axes[below(static_cast<int64_t>(i))]);
    return axes;
  }

  Layout layout(const Sizes& sizes) {
    Layout result = below(2) == 0 ? Layout::rowMajor(sizes) : Layout::packed(sizes, permutation(sizes.size()));
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (below(4) == 0) result.strides[axis] *= below(4) - 1;
      if (result.strides[axis] < 0) result.offset -= result.strides[axis] * sizes[axis];
    }
    result.offset += below(3);
    return result;
  }

  /// Other sizes with as many elements.
  Sizes regrouped(const Sizes& sizes) {
    Sizes result(1 + below(4), 1);
    int64_t count = elementCount(sizes);
    if (count == 0) result[0] = 0;
    for (const int64_t prime : {2, 3}) {
      for (; count > 0 && count % prime == 0; count /= prime) result[below(std::ssize(result))] *= prime;
    }
    return result;
  }

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(stream_.bits(draws_++) % static_cast<uint64_t>(limit)); }

  RandomStream stream_;
  uint64_t draws_ = 0;
};

/// Each element's place, in row-major order, from the definition.
Sizes addresses(const Layout& layout) {
  Sizes places(static_cast<size_t>(elementCount(layout.sizes)), layout.offset);
  for (size_t i = 0; i < places.size(); ++i) {
    auto rest = static_cast<int64_t>(i);
    for (size_t axis = layout.rank(); axis-- > 0; rest /= layout.sizes[axis]) {
      places[i] += rest % layout.sizes[axis] * layout.strides[axis];
    }
  }
  return places;
}

/// The only layout of these sizes that could have the addresses: its strides follow from one step along each axis.
Layout candidateFor(const Sizes& places, const Sizes& sizes) {
  Layout layout = Layout::rowMajor(sizes);
  if (places.empty()) return layout;
  layout.offset = places[0];
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] > 1) layout.strides[axis] = places[layout.strides[axis]] - places[0];
  }
  return layout;
}

Sizes countingFrom(int64_t first, int64_t count) {
  Sizes numbers(static_cast<size_t>(count));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace

TEST_CASE("layouts have the strides that their names say", "[layout]") {
  const std::vector<size_t> order = {1, 2, 0};
  CHECK(Layout::rowMajor({2, 3, 4}).strides == Sizes{12, 4, 1});
  CHECK(Layout::packed({2, 3, 4}, order).strides == Sizes{1, 8, 2});
  CHECK(Layout::packed({2, 3, 4}, order).order() == order);
  CHECK(Layout::rowMajor({2, 3, 4}).permuted(order) == Layout{{3, 4, 2}, {4, 1, 12}});
  CHECK(addresses(Layout::rowMajor({2, 1}).broadcastTo({2, 2, 2})) == Sizes{0, 0, 1, 1, 0, 0, 1, 1});
}

TEST_CASE("rows visit the elements of several layouts in order", "[layout]") {
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    CAPTURE(seed);
    Generator random(seed);
    const Sizes sizes = random.sizes();
    const std::vector layouts = {random.layout(sizes), random.layout(sizes)};
    std::vector<Sizes> visited(2);
    forEachRow(layouts, [&](const Row& row) {
      for (int64_t i = 0; i < row.length; ++i) {
        for (const size_t which : {0, 1}) visited[which].push_back(row.at(which, i));
      }
    });
    REQUIRE(visited == std::vector{addresses(layouts[0]), addresses(layouts[1])});
    REQUIRE(sameAddresses(layouts[0], layouts[1]) == (visited[0] == visited[1]));
    REQUIRE(layouts[0].isRowMajor() == (visited[0] == countingFrom(layouts[0].offset, elementCount(sizes))));
  }
}

TEST_CASE("a layout reshapes whenever strides can express it", "[layout]") {
  uint64_t refusals = 0;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    CAPTURE(seed);
    Generator random(seed);
    const Layout layout = random.layout(random.sizes());
    const Sizes target = random.regrouped(layout.sizes);
    const Sizes places = addresses(layout);
    const std::optional<Layout> reshaped = layout.reshaped(target);
    REQUIRE(reshaped.has_value() == (addresses(candidateFor(places, target)) == places));
    if (reshaped) REQUIRE(sameAddresses(*reshaped, candidateFor(places, target)));
    refusals += reshaped ? 0 : 1;
  }
  CHECK(refusals > kSeeds / 10);
  CHECK(refusals < kSeeds / 2);
}

TEST_CASE("elements of each width are copied from any layout", "[layout]") {
  const Tensor buffer = toTensor(countingFrom(0, 1024));
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    CAPTURE(seed);
    Generator random(seed);
    const Layout from = random.layout(random.sizes());
    const DType dtype = std::array{DType::u8, DType::i16, DType::f32, DType::i64}[seed % 4];
    Tensor copy = Tensor::zeros(dtype, from.sizes);
    copyElements(dtype, buffer.castTo(dtype).bytes().data(), from, copy.mutableBytes().data(),
                 Layout::rowMajor(from.sizes));
    REQUIRE_THAT(copy, equalTo(i64(from.sizes, addresses(from)).castTo(dtype)));
  }
}
