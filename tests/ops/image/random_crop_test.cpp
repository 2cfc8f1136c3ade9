#include <set>

#include <dodiff/image.h>
#include <dodiff/samediff.h>

#include "tests/support/matchers.h"
#include "tests/support/tensors.h"

using namespace dodiff;
using namespace dodiff::test;

TEST_CASE("randomCrop gives whole blocks, from every place", "[image]") {
  SameDiff sd;
  sd.setSeed(1);
  const SDVariable x = sd.placeHolder("x", DType::i32, {"rows", 3});
  const SDVariable block = image::randomCrop(x, {2, 2});
  const auto draw = [&](const Tensor& values) { return sd.output({{"x", values}}, {block}).at(block.name()); };

  std::set<int32_t> corners;
  for (int call = 0; call < 64; ++call) {
    const Tensor drawn = draw(i32({3, 3}, {0, 1, 2, 3, 4, 5, 6, 7, 8}));
    const int32_t corner = drawn.values<int32_t>()[0];
    REQUIRE(difference(drawn, i32({2, 2}, {corner, corner + 1, corner + 3, corner + 4})).empty());
    corners.insert(corner);
  }
  CHECK(corners == std::set{0, 1, 3, 4});
  CHECK_THROWS_AS(draw(i32({1, 3}, {0, 1, 2})), Error);
}
