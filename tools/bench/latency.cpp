// One call of a small network on a single row, beside ONNX Runtime's C++ API at its fastest: one thread, and inputs
// and outputs that are bound beforehand.

#include <array>

#include <core/session/onnxruntime_cxx_api.h>
#include <fmt/format.h>
#include <unistd.h>

#include <dodiff/activations.h>
#include <dodiff/error.h>
#include <dodiff/matmul.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

constexpr std::array<int64_t, 4> kWidths = {32, 64, 64, 8};

Ort::Session sessionFor(const SameDiff& sd, const Ort::Env& environment) {
  const std::filesystem::path path = std::filesystem::temp_directory_path() / fmt::format("dodiff-{}.onnx", getpid());
  sd.save(path);
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  Ort::Session session(environment, path.c_str(), options);
  std::filesystem::remove(path);
  return session;
}

Ort::Value viewOf(Tensor& tensor) {
  return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault),
                                  tensor.mutableValues<float>().data(), tensor.size(), tensor.shape().data(),
                                  tensor.shape().size());
}

const Benchmark kLatency("latency", [] {
  SameDiff sd;
  TensorMap feeds;
  SDVariable layer = randomInput(sd, feeds, "x", {1, kWidths[0]});
  for (size_t i = 1; i < kWidths.size(); ++i) {
    const SDVariable w = sd.var(fmt::format("w{}", i), DType::f32, {kWidths[i - 1], kWidths[i]}, init::xavier());
    const SDVariable b = sd.var(fmt::format("b{}", i), DType::f32, {kWidths[i]}, init::uniform(-1, 1));
    layer = nn::linear(i > 1 ? nn::relu(layer) : layer, w, b);
  }
  Call ours(sd, {layer.rename("y")}, feeds);

  const Ort::Env environment;
  Ort::Session session = sessionFor(sd, environment);
  Tensor result = Tensor::zeros(DType::f32, {1, kWidths.back()});
  Ort::IoBinding binding(session);
  binding.BindInput("x", viewOf(feeds.at("x")));
  binding.BindOutput("y", viewOf(result));
  const Ort::RunOptions options;

  const std::vector<Timing> times = race({std::ref(ours), [&] { session.Run(options, binding); }});
  const float difference = result.values<float>()[0] - sd.outputSingle(feeds, layer).values<float>()[0];
  if (std::abs(difference) > 1e-4) throw Error("ONNX Runtime computes something else");
  report("32-64-64-8 on one row, in microseconds", times[0].median * 1e6);
  report("the same in ONNX Runtime " + Ort::GetVersionString(), times[1].median * 1e6);
  reportAtMost("our time over that", times[0].median / times[1].median, 0.5);
});

}  // namespace
}  // namespace dodiff::bench
