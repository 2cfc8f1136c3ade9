#include "runtime/onednn/bf16.h"

#include <dodiff/dodiff.h>

#include "graph/build.h"
#include "graph/tensor/convert.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// With whole numbers that bf16 holds, rounding changes nothing.
struct MixedPrecision : Network {
  SDVariable whole(const Sizes& sizes, bool isFed) {
    const Tensor value = randomTensor(DType::i32, sizes, ++seed, {-4, 5}).castTo(DType::f32);
    return isFed ? input(value) : sd.var("w" + std::to_string(seed), value);
  }

  /// The product and its two gradients are right, and none runs in oneDNN's reference loops.
  void checkProduct(const SDVariable& result, const SDVariable& a, const SDVariable& b) {
    std::vector<SDVariable> outputs = gradients(result * whole(typeOf(result).sizes(), true), {a, b});
    outputs.push_back(nn::relu(result + 1));
    check(outputs, kOptions);
    sd.setCompileOptions(kOptions);
    for (const KernelProfile& kernel : sd.compile(outputs).profile(feeds, 1)) {
      CAPTURE(kernel.name, kernel.implementation);
      CHECK_FALSE(kernel.implementation.starts_with("oneDNN ref"));
      const bool isBf16 = kernel.implementation.find("bf16") != std::string::npos ||
                          kernel.implementation.find("amx") != std::string::npos;
      if (kernel.flops > 0) CHECK(isBf16 == onednn::multipliesInBf16(kOptions));
    }
  }

  static constexpr CompileOptions kOptions{.mixedPrecision = true};
};

}  // namespace

TEST_CASE_METHOD(MixedPrecision, "matmuls run in bf16", "[runtime][onednn]") {
  for (const bool areWeightsFed : {false, true}) {
    const SDVariable x = whole({3, 33, 131}, true);
    const SDVariable w = whole({131, 201}, areWeightsFed);
    const SDVariable transposed = whole({150, 131}, areWeightsFed);
    checkProduct(mmul(x, w), x, w);
    checkProduct(mmul(x, transpose(transposed)), x, transposed);
  }
}

TEST_CASE_METHOD(MixedPrecision, "convolutions run in bf16", "[runtime][onednn]") {
  const auto checkConv = [&](const Sizes& image, const Sizes& filters, const cnn::ConvConfig& config) {
    CAPTURE(image, filters);
    const SDVariable x = whole(image, true);
    const SDVariable w = whole(filters, false);
    checkProduct(cnn::conv(x, w, {}, config), x, w);
  };
  checkConv({2, 17, 9, 8}, {33, 17, 3, 3}, {.pads = {1}});
  checkConv({2, 32, 9, 8}, {32, 16, 3, 2}, {.strides = {2}, .groups = 2});
  checkConv({2, 19, 5, 7}, {35, 19, 1, 1}, {});
  checkConv({1, 16, 40}, {20, 16, 5}, {.dilations = {2}});
}

TEST_CASE_METHOD(MixedPrecision, "rounding to bf16 leaves the variables whole, and the results close",
                 "[runtime][onednn]") {
  const SDVariable w = weights({200, 200});
  const Tensor stored = w.getArr().clone();
  const SDVariable y = mmul(input({40, 200}), w);
  const Tensor exact = sd.outputSingle(feeds, y);
  sd.setCompileOptions(kOptions);
  const Tensor rounded = sd.outputSingle(feeds, y);
  CHECK_THAT(rounded, CloseTo(exact, {.absolute = 0.2}));
  CHECK(identical(rounded, exact) != onednn::multipliesInBf16(kOptions));
  CHECK(identical(w.getArr(), stored));
}
