#include "tests/runtime/network.h"

#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/grad.h>

#include "graph/build.h"
#include "tests/support/matchers.h"

namespace dodiff::test {
namespace {

double largestFinite(const Tensor& tensor) {
  const Tensor wide = tensor.castTo(DType::f64);
  double largest = 0;
  for (const double x : wide.values<double>()) largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
  return largest;
}

}  // namespace

SDVariable Network::input(const Sizes& sizes) { return input(randomTensor(dtype, sizes, ++seed)); }

SDVariable Network::input(const Tensor& value) {
  const std::string name = "x" + std::to_string(feeds.size());
  feeds[name] = value;
  return sd.placeHolder(name, value.dataType(), toShape(value.shape()));
}

SDVariable Network::weights(const Sizes& sizes) {
  const Tensor value = randomTensor(dtype, sizes, ++seed);
  return sd.var("w" + std::to_string(seed), value);
}

std::vector<SDVariable> Network::withGradients(const SDVariable& result, const std::vector<SDVariable>& operands) {
  std::vector<SDVariable> outputs = gradients(result * input(typeOf(result).sizes()), operands);
  outputs.insert(outputs.begin(), result);
  return outputs;
}

void Network::check(const std::vector<SDVariable>& outputs, CompileOptions options) {
  const double shareOfLargest = dtype == DType::f64 ? 1e-13 : 1e-5;
  sd.setCompileOptions({.optimize = false});
  const TensorMap expected = sd.output(feeds, outputs);
  for (const int threads : {1, 2, 3}) {
    for (const Kernels side : {Kernels::oneDnn, Kernels::own}) {
      options.threads = threads;
      options.kernels = side;
      sd.setCompileOptions(options);
      for (const auto& [name, actual] : sd.output(feeds, outputs)) {
        CAPTURE(threads, side, name);
        CHECK_THAT(actual, CloseTo(expected.at(name), {.absolute = shareOfLargest * largestFinite(expected.at(name))}));
      }
    }
  }
}

std::string Network::kernels(const std::vector<SDVariable>& outputs, const CompileOptions& options) {
  sd.setCompileOptions(options);
  std::string words;
  for (const KernelProfile& kernel : sd.compile(outputs).profile(feeds, 1)) {
    const std::string word = kernel.implementation.substr(0, kernel.implementation.find_first_of(" ,"));
    words += (words.empty() ? "" : " ") + (kernel.name.starts_with("fused_loop") && word != "copy" ? "loop" : word);
  }
  return words;
}

int64_t Network::weightBytes(const std::vector<SDVariable>& outputs) {
  sd.setCompileOptions({});
  const std::string dump = sd.dump({.stage = DumpStage::plan, .outputs = outputs});
  const std::string_view label = "weights, as the kernels read them: ";
  return std::stoll(dump.substr(dump.find(label)).substr(label.size()));
}

}  // namespace dodiff::test
