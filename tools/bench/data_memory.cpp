// The memory that loading a data set and training on it take, over the size of its arrays.

#include <filesystem>
#include <fstream>

#include <fmt/format.h>
#include <unistd.h>

#include <dodiff/arithmetic.h>
#include <dodiff/array_io.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

constexpr int64_t kDataBytes = int64_t{1} << 30;
constexpr int64_t kWidth = 1024;

double statusBytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == key) status >> kilobytes;
  }
  return kilobytes * 1024;
}

TensorMap denseData(DType dtype) {
  return {{"x", Tensor::ones(dtype, {kDataBytes / static_cast<int64_t>(byteSize(dtype)) / kWidth, kWidth})}};
}

TensorMap raggedData(DType dtype) {
  const Tensor rows = denseData(dtype).at("x");
  Tensor lengths = Tensor::uninitialized(DType::i64, {rows.shape()[0]});
  for (int64_t change = 100; int64_t& length : lengths.mutableValues<int64_t>()) length = kWidth + (change = -change);
  return {{"x", rows.reshape({rows.size()})}, {"x.lengths", lengths}, {"x.padding", Tensor::scalar(0)}};
}

void measureTraining(std::string_view label, TensorMap data, DType fed) {
  const auto file = std::filesystem::temp_directory_path() / fmt::format("dodiff-bench-{}.npz", getpid());
  saveArrays(std::exchange(data, {}), file);
  SameDiff sd;
  const SDVariable x = castTo(sd.placeHolder("x", fed, {"batch", "length"}), DType::f32);
  sd.setLossVariables({mean(x * sd.var("w", DType::f32, {}))});

  std::ofstream("/proc/self/clear_refs") << 5;  // Resets the peak.
  const double before = statusBytes("VmRSS:");
  const double seconds = secondsOf([&] { sd.fit(loadArrays(file), {.steps = 10}); });
  reportAtMost(fmt::format("{}: peak memory over the arrays", label), (statusBytes("VmHWM:") - before) / kDataBytes,
               1.1);
  report("seconds to load, check and make 10 steps", seconds);
  std::filesystem::remove(file);
}

const Benchmark kDataMemory("data-memory", [] {
  measureTraining("f64 as f32", denseData(DType::f64), DType::f32);
  measureTraining("bool", denseData(DType::boolean), DType::boolean);
  measureTraining("i64 as i32", denseData(DType::i64), DType::i32);
  measureTraining("sequences of u16 as i64", raggedData(DType::u16), DType::i64);
});

}  // namespace
}  // namespace dodiff::bench
