// The memory and the time of a decoder's gradient, against the length of its sequence.

#include <fmt/format.h>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

constexpr int64_t kWidth = 256;
constexpr int64_t kHeads = 4;

/// Two layers of causal attention with a padding mask, for any length.
struct Decoder {
  Decoder() {
    SDVariable x = sd.placeHolder("x", DType::f32, {1, "length", kWidth});
    const SDVariable isToken = sd.placeHolder("isToken", DType::boolean, {1, 1, 1, "length"});
    const auto projected = [&](const SDVariable& y) {
      const Tensor weights = init::normal(0, 0.05)({kWidth, kWidth}, sd.trainableVariables().size());
      return mmul(y, sd.var(fmt::format("w{}", sd.trainableVariables().size()), weights.castTo(DType::f32)));
    };
    for (int layer = 0; layer < 2; ++layer) {
      x += projected(
          nn::multiHeadAttention(projected(x), projected(x), projected(x), kHeads, {.mask = isToken, .causal = true}));
    }
    outputs = gradients(mean(square(x)), sd.trainableVariables());
  }

  double arenaMegabytes(int64_t length) const {
    const std::string plan = sd.dump({.stage = DumpStage::plan, .dims = {{"length", length}}, .outputs = outputs});
    const std::string_view key = "arena: ";
    return std::stod(plan.substr(plan.find(key) + key.size())) / 1e6;
  }

  Timing time(int64_t length) const {
    Call call(sd, outputs,
              {{"x", init::normal(0, 1)({1, length, kWidth}, 0).castTo(DType::f32)},
               {"isToken", Tensor::ones(DType::boolean, {1, 1, 1, length})}});
    const Timing timing = measure(std::ref(call));
    call.showProfile();
    return timing;
  }

  SameDiff sd;
  std::vector<SDVariable> outputs;
};

const Benchmark kLongSequences("long-sequences", [] {
  const Decoder decoder;
  for (const int64_t length : {1000, 2000, 4000, 8000}) {
    report(fmt::format("{} tokens: the gradient", length), decoder.time(length));
    report("MB of temporaries", decoder.arenaMegabytes(length));
  }
  reportAtMost("memory at 8,000 tokens over that at 2,000", decoder.arenaMegabytes(8000) / decoder.arenaMegabytes(2000),
               4.1);
});

}  // namespace
}  // namespace dodiff::bench
