// One network from two formats. TensorFlow keeps its channels last and spells its batch norms out; tf2onnx has moved
// the channels first and folded the norms into the weights.

#include <fmt/format.h>

#include "tools/bench/bench.h"
#include "tools/bench/models.h"

namespace dodiff::bench {
namespace {

const Benchmark kFormats("formats", [] {
  const std::optional<SameDiff> frozen = prepared("keras/resnet50.pb", "test-tensorflow");
  const std::optional<SameDiff> converted = prepared("keras/resnet50.onnx", "test-tensorflow");
  if (!frozen || !converted) return;
  for (const int64_t batch : {1, 4}) {
    const Tensor images = init::normal(0, 1)({batch, 224, 224, 3}, 0).castTo(DType::f32);
    const auto callOf = [&](const SameDiff& sd) { return Call(sd, sd.outputs(), {{sd.inputs()[0].name(), images}}); };
    Call fromTensorFlow = callOf(*frozen);
    Call fromOnnx = callOf(*converted);
    const std::vector<Timing> timings = race({std::ref(fromTensorFlow), std::ref(fromOnnx)});
    report(fmt::format("ResNet50 from TensorFlow, batch {}", batch), timings[0]);
    report(fmt::format("ResNet50 from ONNX, batch {}", batch), timings[1]);
    reportAtMost("TensorFlow over ONNX", timings[0].median / timings[1].median, 1.1);
    fromTensorFlow.showProfile();
  }
});

}  // namespace
}  // namespace dodiff::bench
