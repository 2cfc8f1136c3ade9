// The export of resizes and slices whose sizes only the runtime knows.

#include <fmt/format.h>

#include <dodiff/arithmetic.h>
#include <dodiff/grad.h>
#include <dodiff/reduce.h>
#include <dodiff/slicing.h>

#include "tests/ops/formats/onnx/exported.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// Checks a resize of an f64 matrix, and its gradient, to the precision of f64.
void checkExportOf(const std::string& node) {
  CAPTURE(node);
  SameDiff model = imported(
      "(double[h,w] x) => (double[?,?] y) <float[4] region = {0.1, 0.2, 0.9, 1.2}, float[2] scales = {0.6, 1.1}, "
      "float[2] idle = {1.1, 1.05}, int64[2] sizes = {1, 11}> { y = " +
      node + " }");
  const SDVariable y = model.getVariable("y");
  model.setOutputs({y, grad(sum(square(y)), model.getVariable("x")).rename("slope")});
  SameDiff exported = exportedAndImported(model);
  for (SameDiff* each : {&model, &exported}) each->setCompileOptions({.optimize = false});
  const TensorMap feeds = {{"x", randomTensor(DType::f64, {7, 5}, 1)}};
  const TensorMap results = exported.output(feeds, {"y", "slope"});
  for (const auto& [name, expected] : model.output(feeds, {"y", "slope"})) {
    CHECK_THAT(results.at(name), CloseTo(expected, {1e-13, 1e-13}));
  }
}

}  // namespace

TEST_CASE("an exported resize of free sizes keeps the precision of f64", "[export]") {
  for (const char* coordinates : {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                  "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}) {
    for (const char* method :
         {R"(mode = "nearest")", R"(mode = "linear", antialias = 1)", R"(mode = "cubic", exclude_outside = 1)"}) {
      for (const char* target : {"scales", "idle", ", sizes"}) {
        checkExportOf(fmt::format(R"(Resize<{}, coordinate_transformation_mode = "{}">(x, region, {}))", method,
                                  coordinates, target));
      }
    }
  }
  for (const char* rounding : {"round_prefer_ceil", "floor", "ceil"}) {
    checkExportOf(fmt::format(R"(Resize<nearest_mode = "{}">(x, , scales))", rounding));
  }
  for (const char* aspect : {"not_larger", "not_smaller"}) {
    checkExportOf(fmt::format(R"(Resize<mode = "linear", keep_aspect_ratio_policy = "{}">(x, , , sizes))", aspect));
  }
}

TEST_CASE("an exported backward slice from before the first element stays empty", "[export]") {
  SameDiff sd;
  sd.setOutputs({stridedSlice(sd.placeHolder("x", DType::f32, {"n"}), {-3}, {-9}, {-1}).rename("y")});
  const SameDiff exported = exportedAndImported(sd);
  CHECK_THAT(exported.outputSingle({{"x", f32({7, 8})}}, "y"), equalTo(f32({0}, {})));
  CHECK_THAT(exported.outputSingle({{"x", f32({6, 7, 8, 9})}}, "y"), equalTo(f32({7, 6})));
}
