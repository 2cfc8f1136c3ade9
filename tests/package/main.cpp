#include <cmath>
#include <iostream>

#include <dodiff/dodiff.h>

using namespace dodiff;

namespace {

bool learns() {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 1});
  const SDVariable w = sd.var("w", DType::f32, {1, 1});
  sd.setLossVariables({mean(square(mmul(x, w) - (3 * x)))});
  sd.setTrainingConfig({.updater = Sgd{.learningRate = 0.1}});
  sd.fit({{"x", Tensor::from<float>({2, 1}, {1, 2})}}, 30);
  return std::abs(w.getArr().item<float>() - 3) < 1e-3;
}

bool errorsCanBeCaught() {
  try {
    loadArray("absent.npy");
  } catch (const Error& error) {
    std::cout << error.what() << '\n';
    return true;
  }
  return false;
}

}  // namespace

int main() { return learns() && errorsCanBeCaught() ? 0 : 1; }
