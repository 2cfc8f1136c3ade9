// Defines an op outside the library, checks its gradient, and saves and loads a graph that uses it.

#include <cmath>
#include <filesystem>
#include <iostream>

#include <dodiff/dodiff.h>

using namespace dodiff;

namespace {

double limitOf(const OpAttributes& attributes) { return std::get<double>(attributes.at("limit")); }

/// limit * tanh(x / limit)
const CustomOp kSoftClip({
    .name = "example.soft_clip",
    .attributes = {{"limit", 1.0}},
    .infer =
        [](std::span<const TensorType> inputs, const OpAttributes&) {
          if (!isFloat(inputs[0].dtype)) throw Error("it needs floating-point elements");
          return std::vector{inputs[0]};
        },
    .eval =
        [](std::span<const Tensor> inputs, std::span<Tensor> outputs, const OpAttributes& attributes) {
          const double limit = limitOf(attributes);
          Tensor values = inputs[0].castTo(DType::f64);
          for (double& x : values.mutableValues<double>()) x = limit * std::tanh(x / limit);
          outputs[0] = values.castTo(inputs[0].dataType());
        },
    .doDiff =
        [](const GradientArguments& a) {
          return std::vector{a.gradients[0] * (1 - square(a.outputs[0] / limitOf(a.attributes)))};
        },
});

}  // namespace

int main() {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f64, {"n"});
  const SDVariable y = kSoftClip({x}, {{"limit", 2.0}})[0].rename("y");
  grad(y, x).rename("slope");

  const TensorMap feeds = {{"x", Tensor::from<double>({3}, {-4, 0, 1})}};
  if (const GradientCheck check = checkGradients(y, {x}, feeds); !check) {
    std::cerr << check.mismatches[0] << '\n';
    return 1;
  }

  const std::filesystem::path path = std::filesystem::temp_directory_path() / "soft_clip.ddg";
  sd.save(path);
  for (const auto& [name, value] : SameDiff::load(path).output(feeds, {"y", "slope"})) {
    std::cout << name << ": " << value.toString() << '\n';
  }
  std::filesystem::remove(path);
}
