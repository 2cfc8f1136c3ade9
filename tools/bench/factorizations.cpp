// Factorizations and solvers in f64: of one large matrix, and of many small ones.

#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

void timeAll(const Sizes& sizes) {
  SameDiff source;
  TensorMap drawn;
  const SDVariable x = castTo(randomInput(source, drawn, "x", sizes), DType::f64).rename("a");
  const int64_t n = sizes.back();
  const SDVariable gram = (mmul(x, matrixTranspose(x)) + (n * eye(sizeAt(x, -1), n, DType::f64))).rename("positive");
  const TensorMap values = source.output(drawn, {x, gram, mean(x, {-1}, KeepDims::yes).rename("b")});

  SameDiff sd;
  const auto input = [&](const std::string& name) {
    const Sizes& shape = values.at(name).shape();
    return sd.placeHolder(name, DType::f64, Shape(shape.begin(), shape.end()));
  };
  const SDVariable a = input("a");
  const SDVariable positive = input("positive");
  const SDVariable b = input("b");
  const auto time = [&](std::string_view name, const VariableList& outputs) {
    Call call(sd, outputs, values);
    report(fmt::format("{} {}", name, sizes), measure(std::ref(call)));
  };
  time("cholesky", {linalg::cholesky(positive)});
  time("solve", {linalg::solve(a, b)});
  time("inverse", {linalg::matrixInverse(a)});
  time("qr", {linalg::qr(a).q});
  time("svd", {linalg::svd(a).u});
  time("eigh", {linalg::eigh(positive).vectors});
  time("expm", {linalg::expm(a / std::sqrt(n))});
}

const Benchmark kFactorizations("factorizations", [] {
  for (const Sizes& sizes : {Sizes{300, 300}, Sizes{1000, 1000}, Sizes{100'000, 3, 3}, Sizes{100'000, 8, 8}})
    timeAll(sizes);
});

}  // namespace
}  // namespace dodiff::bench
