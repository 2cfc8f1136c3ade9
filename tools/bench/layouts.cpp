// Broadcasts, reductions and element types that are awkward for vectors, each against the plainest loop of its size.

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

constexpr int64_t kElements = int64_t{49} * 3 * 4096;

/// Makes the outputs from x, and from further inputs whose sizes it passes to the second argument.
using MakeInput = std::function<SDVariable(const Sizes&)>;
using Formula = std::function<VariableList(const SDVariable&, const MakeInput&)>;

Call callOf(const Sizes& sizes, const Formula& formula) {
  SameDiff sd;
  TensorMap feeds;
  const MakeInput input = [&](const Sizes& shape) {
    return randomInput(sd, feeds, std::to_string(feeds.size()), shape);
  };
  const VariableList outputs = formula(input(sizes), input);
  return {sd, outputs, feeds};
}

void compare(std::string_view label, const Sizes& sizes, const Formula& formula) {
  Call plain = callOf({kElements}, [](const SDVariable& x, const MakeInput&) { return VariableList{x + 1}; });
  Call call = callOf(sizes, formula);
  const std::vector<Timing> timings = race({std::ref(call), std::ref(plain)});
  report(label, timings[0].median / timings[1].median);
  call.showProfile();
}

const Benchmark kLayouts("layouts", [] {
  using X = const SDVariable&;
  using I = const MakeInput&;
  for (const int64_t channels : {3, 24, 256}) {
    const Sizes sizes = {kElements / channels, channels};
    const std::string suffix = ", " + std::to_string(channels) + " channels last";
    compare("scale and shift" + suffix, sizes,
            [&](X x, I in) { return VariableList{x * in({channels}) + in({channels})}; });
    compare("sums" + suffix, sizes, [](X x, I) { return VariableList{sum(x, {0})}; });
  }
  const Sizes planes = {12, 1024, 49};
  compare("scale, planes of 7 by 7", planes, [](X x, I in) { return VariableList{x * in({1024, 1})}; });
  compare("sums, planes of 7 by 7", planes, [](X x, I) { return VariableList{sum(x, {0, 2})}; });
  compare("a transposed operand", {768, 784},
          [](X x, I in) { return VariableList{x + permute(in({784, 768}), {1, 0})}; });
  compare("every other element", {kElements / 2, 2},
          [](X x, I) { return VariableList{stridedSlice(x, {0}, {1}, {1}, {1}) + 1}; });
  compare("to i32, times 3, compared", {kElements}, [](X x, I) { return VariableList{castTo(x, DType::i32) * 3 > 1}; });
  compare("to f64, x * x + 1", {kElements}, [](X x, I) { return VariableList{square(castTo(x, DType::f64)) + 1}; });
  compare("gelu", {kElements}, [](X x, I) { return VariableList{nn::gelu(x)}; });
  compare("swish", {kElements}, [](X x, I) { return VariableList{nn::swish(x)}; });
});

}  // namespace
}  // namespace dodiff::bench
