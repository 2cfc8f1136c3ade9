// What an op allocates for its own use counts against the limit on memory, as its results do.

#include <dodiff/cnn.h>
#include <dodiff/indexing.h>
#include <dodiff/samediff.h>

#include "tests/support/matchers.h"
#include "tests/support/scoped_limits.h"

using namespace dodiff;
using namespace dodiff::test;

TEST_CASE("ops refuse tables that would pass the limit on memory", "[limits]") {
  const ScopedLimits little({.memoryBytes = 1 << 20});
  const auto run = [](DType dtype, const Sizes& sizes, SDVariable (*build)(const SDVariable&)) {
    SameDiff sd;
    const SDVariable result = build(sd.placeHolder("x", dtype, Shape(sizes.begin(), sizes.end())));
    return sd.output({{"x", Tensor::zeros(dtype, sizes)}}, {result});
  };

  const auto wideMaxima = [](const SDVariable& x) {
    return cnn::maxPooling(x, {.kernel = {64}, .strides = {1}, .padding = cnn::Padding::same});
  };
  CHECK_FAILS(run(DType::i64, {1, 1, 64, 64}, wideMaxima), "the table of the window's taps");

  const auto paddedMeans = [](const SDVariable& x) { return cnn::avgPooling(x, {.kernel = {1}, .pads = {1 << 20}}); };
  CHECK_FAILS(run(DType::f32, {1, 1, 1}, paddedMeans), "the weights of the average");

  const auto rowCounts = [](const SDVariable& x) { return unique(x, {.axis = 0}).counts; };
  CHECK_FAILS(run(DType::i32, {int64_t{1} << 36, 0}, rowCounts), "Limits::memoryBytes");
}
