#include <dodiff/samediff.h>

#include "tests/ops/formats/samediff/frame_files.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

SameDiff frameFile(const std::string& label) {
  return SameDiff::load(ScratchFolder().write("model.fb", sameDiffFrameFiles().at(label)));
}

Tensor matrix(const std::vector<double>& elements) { return tensorOf(DType::f32, {2, 2}, elements); }
TensorMap positiveRows() { return {{"x", matrix({1, 2, 3, 4})}}; }
TensorMap negativeRows() { return {{"x", matrix({-1, -2, -3, -4})}}; }

Tensor gradientOfSum(const SameDiff& sd, const TensorMap& feeds) {
  return sd.calculateGradients(feeds, "y", {"x"}).at("x");
}

}  // namespace

TEST_CASE("the frames of SameDiff's ifCond become a branch, with gradients", "[nd4j][frames]") {
  CHECK_THAT(frameFile("ifCond").outputSingle(positiveRows(), "y"), equalTo(matrix({1, 4, 9, 16})));
  CHECK_THAT(frameFile("ifCond").outputSingle(negativeRows(), "y"), equalTo(matrix({1, 2, 3, 4})));
  CHECK_THAT(gradientOfSum(frameFile("ifCond"), positiveRows()), equalTo(matrix({2, 4, 6, 8})));
  CHECK_THAT(gradientOfSum(frameFile("ifCond"), negativeRows()), equalTo(matrix({-1, -1, -1, -1})));
}

TEST_CASE("the constants of a branch in SameDiff's files find their side", "[nd4j][frames]") {
  const std::map<std::string, double> ifFalse = {
      {"ifCond with a constant", -10}, {"constants with control inputs", 8}, {"constants without control inputs", 8}};
  for (const auto& [label, expected] : ifFalse) {
    INFO(label);
    CHECK_THAT(frameFile(label).outputSingle(positiveRows(), "y"), equalTo(f32({}, {7})));
    CHECK_THAT(frameFile(label).outputSingle(negativeRows(), "y"), equalTo(f32({}, {expected})));
  }
}

TEST_CASE("an op of a SameDiff file waits for an assertion", "[nd4j][frames]") {
  CHECK_THAT(frameFile("an awaited assertion").outputSingle(positiveRows(), "y"), equalTo(negativeRows().at("x")));
  CHECK_FAILS(frameFile("an awaited assertion").outputSingle(negativeRows(), "y"), "the assertion failed");
}

TEST_CASE("counted loops in SameDiff's files become scans, with gradients", "[nd4j][frames]") {
  CHECK_THAT(frameFile("whileLoop").outputSingle(positiveRows(), "y"), equalTo(matrix({1, 8, 27, 64})));
  CHECK_THAT(frameFile("whileLoop").outputSingle(positiveRows(), "i"), equalTo(i32({}, {2})));
  CHECK_THAT(gradientOfSum(frameFile("whileLoop"), positiveRows()), equalTo(matrix({3, 12, 27, 48})));
  CHECK_THAT(frameFile("an imported map_fn").outputSingle(positiveRows(), "y"), equalTo(matrix({1, 4, 9, 16})));
  CHECK_THAT(gradientOfSum(frameFile("an imported map_fn"), positiveRows()), equalTo(matrix({2, 4, 6, 8})));
  for (const char* label : {"whileLoop", "an imported map_fn"}) {
    CHECK_THAT(frameFile(label).dump(), ContainsSubstring("scan(") && !ContainsSubstring("loop("));
  }
}

TEST_CASE("SameDiff's TensorArrays grow, and their reads need no flow", "[nd4j][frames]") {
  CHECK_THAT(frameFile("tensorArray").outputSingle(positiveRows(), "y"), equalTo(matrix({3, 4, 1, 2})));
  CHECK_THAT(frameFile("tensorArray").outputSingle(positiveRows(), "count"), equalTo(i32({}, {2})));
  for (const char* label : {"split_list", "tensorarraysplitv3"}) {
    CHECK_THAT(frameFile(label).outputSingle(positiveRows(), "y"), equalTo(positiveRows().at("x")));
  }
}

TEST_CASE("frames and arrays of a SameDiff file that mean nothing are refused", "[nd4j][frames]") {
  CHECK_FAILS(frameFile("both sides at once"), R"(add "y": the frames are not well nested)");
  CHECK_FAILS(frameFile("an unordered write"), R"(write_list "w0": no op on its TensorArray takes the flow)");
}
