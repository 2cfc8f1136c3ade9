#include <iostream>

#include <dodiff/dodiff.h>

using namespace dodiff;

namespace {

bool computes() { return Tensor::scalar(2.5).castTo(DType::i32).item<int>() == 2; }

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

int main() { return computes() && errorsCanBeCaught() ? 0 : 1; }
