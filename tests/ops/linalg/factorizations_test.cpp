// The case table has small matrices. These are large enough for every blocked and threaded path, and are held to the
// equations that define each result.

#include <cmath>

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/dodiff.h>

#include "ops/linalg/dense/lapack.h"
#include "tests/support/matchers.h"
#include "tests/support/threads.h"

using namespace dodiff;
using namespace dodiff::linalg;
using namespace dodiff::test;
using Var = const SDVariable&;

namespace {

SDVariable wide(Var x) { return castTo(x, DType::f64); }
SDVariable t(Var x) { return matrixTranspose(x); }
SDVariable times(Var a, Var b) { return mmul(wide(a), wide(b)); }
SDVariable identityOf(Var x) { return eye(sizeAt(x, -1), sizeAt(x, -1), DType::f64); }
SDVariable without(Var x, int64_t begin, int64_t end) { return stridedSlice(x, {begin}, {end}, {1}, {-1}); }

/// Equations on fed matrices, each of which has to hold up to a few roundings of their type.
class Equations {
 public:
  explicit Equations(DType dtype) : dtype_(dtype) { sd_.setCompileOptions({.threads = 3}); }

  SDVariable feed(const Tensor& value) {
    const std::string name = "x" + std::to_string(feeds_.size());
    feeds_.emplace(name, value.castTo(dtype_));
    return sd_.placeHolder(name, dtype_, Shape(value.shape().begin(), value.shape().end()));
  }
  SDVariable random(const Sizes& sizes) { return feed(randomTensor(dtype_, sizes, feeds_.size() + sizes.back())); }
  /// Its symmetric part is positive definite, and it is well conditioned, as are its triangles.
  SDVariable dominant(const Sizes& sizes) {
    const SDVariable x = random(sizes);
    return x + (castTo(identityOf(x), dtype_) * (1 + (2 * std::sqrt(sizes.back()))));
  }

  /// The largest difference is measured against the largest element of `scale`, or else of `expected`.
  void equal(const std::string& name, Var actual, Var expected, Var scale = {}) {
    const SDVariable unit = max(abs(wide(scale ? scale : expected)));
    add(name, max(abs(wide(actual) - wide(expected))) / maximum(unit, std::numeric_limits<double>::min()));
  }
  void holds(const std::string& name, Var condition) { add(name, sum(1 - wide(condition))); }
  void orthonormal(const std::string& name, Var q) { equal(name + " is orthonormal", times(t(q), q), identityOf(q)); }
  void hasPositiveLargest(Var q) { holds("signs", max(q, {-2}) >= -min(q, {-2})); }

  void check(double roundings) {
    const double epsilon = dtype_ == DType::f64 ? 0x1p-52 : 0x1p-23;
    for (const auto& [name, error] : sd_.output(feeds_, errors_)) {
      CAPTURE(name);
      CHECK(error.values<double>()[0] <= roundings * epsilon);
    }
  }

 private:
  void add(const std::string& name, Var error) {
    errors_.push_back(error.rename(std::to_string(errors_.size()) + " " + name));
  }

  DType dtype_;
  SameDiff sd_;
  TensorMap feeds_;
  std::vector<SDVariable> errors_;
};

/// More small matrices than a vector has lanes.
int64_t countFor(int64_t size) { return size <= 16 ? 19 : size < 50 ? 2 : 1; }

void addQr(Equations& e, Var a) {
  const auto [q, r] = qr(a);
  e.equal("qr", times(q, r), a);
  e.orthonormal("q", q);
  e.holds("r is triangular", triu(r) == r);
  e.holds("r's diagonal", diagPart(r) >= 0);
}

void addSvd(Equations& e, Var a) {
  const auto [u, s, v] = svd(a);
  e.equal("svd", times(wide(u) * expandDims(wide(s), {-2}), t(v)), a, s);
  e.orthonormal("u", u);
  e.orthonormal("v", v);
  e.holds("s falls", without(s, 0, -1) >= without(s, 1, INT64_MAX));
  e.holds("s is not negative", s >= 0);
  e.hasPositiveLargest(u);
}

void addEigh(Equations& e, Var a) {
  const auto [w, v] = eigh(a);
  e.equal("eigh", times(wide(v) * expandDims(wide(w), {-2}), t(v)), (wide(a) / 2) + (t(wide(a)) / 2), w);
  e.orthonormal("the eigenbasis", v);
  e.holds("the eigenvalues rise", without(w, 0, -1) <= without(w, 1, INT64_MAX));
  e.hasPositiveLargest(v);
}

std::vector<SDVariable> allFactorizations(Var a) {
  const auto [u, s, v] = svd(a);
  return {cholesky(a), matrixInverse(a), qr(a).q, u, s, pinv(a), eigh(a).vectors, eig(a).values, expm(a / 16)};
}

std::vector<Tensor> resultsOf(const Tensor& a, const std::function<std::vector<SDVariable>(Var)>& function) {
  SameDiff sd;
  sd.setCompileOptions({.threads = 2});
  const std::vector<SDVariable> outputs =
      function(sd.placeHolder("a", a.dataType(), Shape(a.shape().begin(), a.shape().end())));
  const TensorMap named = sd.output({{"a", a}}, outputs);
  std::vector<Tensor> results;
  for (Var output : outputs) results.push_back(named.at(output.name()));
  return results;
}

Tensor dominantTensor(const Sizes& sizes) {
  Tensor a = randomTensor(DType::f64, sizes, 1);
  const int64_t n = sizes.back();
  for (int64_t row = 0; row < a.size() / n; ++row) a.mutableValues<double>()[(row * n) + (row % n)] += n;
  return a;
}

}  // namespace

TEST_CASE("triangular factors and solutions meet their equations", "[factorizations]") {
  const DType dtype = GENERATE(DType::f32, DType::f64);
  const int64_t n = GENERATE(1, 5, 16, 17, 45, 301);
  CAPTURE(dtype, n);
  Equations e(dtype);
  const SDVariable a = e.random({countFor(n), n, n});
  const SDVariable p = e.dominant({countFor(n), n, n});

  const SDVariable factor = cholesky(p);
  e.equal("cholesky", times(factor, t(factor)), (wide(p) + t(wide(p))) / 2);
  e.holds("the factor is triangular", tril(factor) == factor);
  const SDVariable g = e.random({countFor(n), n, n});
  const SDVariable gradient = grad(factor * g, p);
  e.equal("cholesky's gradient", tril(2 * times(gradient, factor)), tril(g));
  e.holds("it is symmetric", gradient == t(gradient));

  const auto [lower, upper, rows] = lu(a);
  e.equal("lu", times(lower, upper), times(oneHot(rows, n), a), upper);
  e.holds("the pivots are the largest", abs(lower) <= 1);
  for (const int64_t columns : {1, 3, 100}) {
    const SDVariable b = e.random({2, 1, n, columns});
    const SDVariable x = solve(a, b);
    e.equal("solve", times(a, x), b, times(abs(a), abs(x)));
    const SDVariable y = grad(x * b, b) - sum(x, {1}, KeepDims::yes);
    if (countFor(n) == 1) e.equal("solve's gradient", times(t(a), y), b, times(abs(t(a)), abs(y) + abs(x)));
    e.equal("lower", times(tril(p), triangularSolve(p, b)), b);
    e.equal("upper", times(triu(p), triangularSolve(p, b, Triangle::upper)), b);
  }
  const SDVariable scaled = p / (1 + (2 * std::sqrt(n)));
  const SDVariable determinant = matrixDeterminant(scaled);
  e.equal("cofactors", times(t(grad(determinant, scaled)), scaled),
          identityOf(p) * expandDims(wide(determinant), {1, 2}));
  e.equal("logdet's gradient", times(t(grad(logdet(p), p)), p), identityOf(p));
  e.check(40);
}

TEST_CASE("orthogonal factors meet their equations", "[factorizations]") {
  const DType dtype = GENERATE(DType::f32, DType::f64);
  const auto [m, n] = GENERATE(
      table<int64_t, int64_t>({{1, 1}, {3, 3}, {16, 16}, {9, 4}, {4, 9}, {17, 17}, {200, 3}, {40, 150}, {270, 270}}));
  CAPTURE(dtype, m, n);
  Equations e(dtype);
  const SDVariable a = e.random({countFor(std::max(m, n)), m, n});
  addQr(e, a);
  addSvd(e, a);
  if (m == n) addEigh(e, a);
  const SDVariable inverse = pinv(a);
  if (m != n) e.equal("pinv", times(a, times(inverse, a)), a);
  e.check(60);
}

TEST_CASE("orthogonal factors exist for any rank and any scale", "[factorizations]") {
  const DType dtype = GENERATE(DType::f32, DType::f64);
  const int64_t n = GENERATE(3, 12, 60);
  CAPTURE(dtype, n);
  Equations e(dtype);
  const SDVariable a = e.random({countFor(n), n, n});
  const SDVariable ofRank2 = mmul(without(a, 0, 2), t(without(a, 0, 2)));
  const double huge = dtype == DType::f64 ? 1e300 : 1e30;
  const SDVariable graded = a * pow(1e-3, castTo(range(sizeAt(a, -1)), dtype));
  for (Var x : {a * 0, ofRank2, (a * 0) + 1, tril(a, -1), graded, a * huge, a / huge}) {
    addQr(e, x);
    addSvd(e, x);
    addEigh(e, x);
  }
  e.check(60);
}

TEST_CASE("eigenvectors of a general matrix meet their equation", "[factorizations]") {
  const DType dtype = GENERATE(DType::f32, DType::f64);
  const int64_t n = GENERATE(7, 150);
  CAPTURE(dtype, n);
  Equations e(dtype);
  const SDVariable a = e.random({n, n});
  const auto [values, vectors] = eig(a);
  const std::vector<SDVariable> w = unstack(wide(values), -1);
  const std::vector<SDVariable> v = unstack(wide(vectors), -1);
  e.equal("real part", times(a, v[0]), (v[0] * w[0]) - (v[1] * w[1]), values);
  e.equal("imaginary part", times(a, v[1]), (v[0] * w[1]) + (v[1] * w[0]), values);
  e.equal("lengths", sum(square(wide(vectors)), {0, 2}), onesLike(w[0]));
  e.holds("order", without(w[0], 0, -1) >= without(w[0], 1, INT64_MAX));
  e.check(40);
}

TEST_CASE("the cofactors of a large singular matrix are right", "[factorizations]") {
  constexpr int64_t kSize = 40;
  Equations e(DType::f64);
  const SDVariable regular = e.dominant({kSize, kSize}) / 14;
  const SDVariable singular = concat({without(regular, 0, -1), without(regular, 0, 1) * 0}, -1);
  // The cofactors of a column do not depend on it, and all others have the column of zeros in their minors.
  const SDVariable last = without(grad(matrixDeterminant(regular), regular), -1, kSize);
  e.equal("cofactors", grad(matrixDeterminant(singular), singular), concat({without(regular, 0, -1) * 0, last}, -1));
  e.check(40);
}

TEST_CASE("expm and its gradient follow from the eigenvalues", "[factorizations]") {
  const DType dtype = GENERATE(DType::f32, DType::f64);
  const int64_t n = GENERATE(4, 8, 70);
  const double norm = GENERATE(1e-6, 0.5, 20.0);
  CAPTURE(dtype, n, norm);
  Equations e(dtype);
  const SDVariable x = e.random({n, n});
  const SDVariable a = (x + t(x)) * (norm / std::sqrt(4 * n));
  const auto [w, v] = eigh(wide(a));
  e.equal("expm", expm(a), mmul(v * exp(w), t(v)));
  const SDVariable halfGaps = (w - expandDims(w, {1})) / 2;
  const SDVariable quotients = exp(w - halfGaps) * where(halfGaps == 0, 1, sinh(halfGaps) / halfGaps);
  e.equal("its gradient", grad(expm(a) * x, a), mmul(mmul(v, mmul(times(t(v), x), v) * quotients), t(v)));
  // The formulas have the eigenvectors' own errors, up to four times.
  e.check(40 + (10 * norm));
}

TEST_CASE("each element of a triangular matrix's exponential is exact to rounding, at any norm", "[factorizations]") {
  const auto [a, b, d] = GENERATE(table<double, double, double>(
      {{1, 1e8, -1}, {-1e10, 1, 1}, {-1e300, 1e300, 0.5}, {1e-9, 1e200, -2}, {-3, 1e-200, -4}}));
  CAPTURE(a, b, d);
  const int64_t n = GENERATE(2, 20);
  const auto inCorner = [&](const std::vector<double>& elements, double diagonal) {
    std::vector<double> all(n * n);
    for (int64_t i = 0; i < n; ++i) all[i * (n + 1)] = diagonal;
    for (int64_t i = 0; i < 4; ++i) all[(i / 2 * n) + (i % 2)] = elements[i];
    return f64({n, n}, all);
  };
  const Tensor expected = inCorner({std::exp(a), b / (a - d) * (std::exp(a) - std::exp(d)), 0, std::exp(d)}, 1);
  CHECK_THAT(resultsOf(inCorner({a, b, 0, d}, 0), [](Var x) { return std::vector{expm(x)}; })[0],
             CloseTo(expected, {.relative = 4e-15}));
}

TEST_CASE("a matrix that is not finite gives NaN, and leaves its neighbours their bits", "[factorizations]") {
  const int64_t n = GENERATE(4, 40);
  const double bad = GENERATE(kNan, -kInf);
  CAPTURE(n, bad);
  Tensor a = dominantTensor({3, n, n});
  const std::vector<Tensor> clean = resultsOf(a, allFactorizations);
  std::fill_n(a.mutableValues<double>().data(), 2 * n, bad);
  const std::vector<Tensor> spoiled = resultsOf(a, allFactorizations);
  for (size_t i = 0; i < clean.size(); ++i) {
    CAPTURE(i);
    const size_t first = clean[i].size() / 3;
    CHECK(std::ranges::any_of(spoiled[i].values<double>().first(first), [](double x) { return std::isnan(x); }));
    CHECK(std::ranges::equal(clean[i].values<double>().subspan(first), spoiled[i].values<double>().subspan(first)));
  }
}

TEST_CASE("a large matrix that cannot be factored gives only NaN", "[factorizations]") {
  constexpr int64_t kSize = 50;
  Tensor a = dominantTensor({kSize, kSize});
  std::ranges::fill(a.mutableValues<double>().subspan(30 * kSize, kSize), 0);
  const auto failures = [](Var x) { return std::vector{cholesky(x), matrixInverse(x), triangularSolve(x, x)}; };
  for (const Tensor& result : resultsOf(a, failures)) {
    CHECK(std::ranges::all_of(result.values<double>(), [](double x) { return std::isnan(x); }));
  }
}

TEST_CASE("values without their vectors are the same, for any number of free rows and columns", "[factorizations]") {
  SameDiff sd;
  const SDVariable a = sd.placeHolder("a", DType::f64, {"rows", "columns"});
  const auto [u, s, v] = svd(a);
  const auto [w, vectors] = eigh(mmul(a, t(a)));
  const Executable alone = sd.compile({s, w});
  const Executable together = sd.compile({u, s, w, vectors});
  for (const Sizes& sizes : {Sizes{3, 5}, Sizes{40, 7}, Sizes{20, 30}}) {
    const TensorMap feeds{{"a", randomTensor(DType::f64, sizes, 1)}};
    const TensorMap expected = together.run(feeds);
    for (const auto& [name, values] : alone.run(feeds)) CHECK_THAT(values, CloseTo(expected.at(name), {0, 1e-13}));
  }
}

TEST_CASE("a factorization can be cancelled inside LAPACK", "[factorizations]") {
  Tensor a = dominantTensor({200, 200});
  const dense::Scratch<double> s(200);
  const auto run = [&] {
    dense::Lapack<double>::singularValues({a.mutableValues<double>().data(), 200, 200, 200, 1}, s);
  };
  {
    const CancelScope scope(std::chrono::seconds(0));
    CHECK_THROWS_AS(run(), Cancelled);
  }
  run();
  CHECK(s(199) > 150);
}

TEST_CASE("factorizations give the same bits however many threads are free", "[factorizations]") {
  const Tensor a = dominantTensor(GENERATE(Sizes{260, 260}, Sizes{1001, 5, 5}));
  const std::vector<Tensor> shared = resultsOf(a, allFactorizations);
  std::vector<Tensor> alone;
  onOneThread([&] { alone = resultsOf(a, allFactorizations); });
  for (size_t i = 0; i < shared.size(); ++i) CHECK(difference(alone[i], shared[i], {}).empty());
}

TEST_CASE("second derivatives are NaN where values repeat, and right for the other matrices", "[factorizations]") {
  using Values = SDVariable (*)(Var);
  const Values valuesOf = GENERATE(Values{[](Var x) { return eigh(x).values; }}, Values{[](Var x) { return svd(x).s; }},
                                   Values{[](Var x) { return eig(x).values; }});
  SameDiff sd;
  // The values are equal, equal up to rounding, and apart. For symmetric matrices, each loss is the squared norm.
  const SDVariable x = sd.var("x", f64({3, 2, 2}, {2, 0, 0, 2, 2, 4e-16, 4e-16, 2, 3, 1, 1, 2}));
  const SDVariable direction = sd.constant(f64({3, 2, 2}, {0, 1, 1, 0, 1, 0, 0, -1, 0, 1, 1, 0}));
  const SDVariable loss = sum(square(valuesOf(x)));
  const SDVariable gradient = grad(loss, x);
  const auto valueOf = [&](Var y) { return sd.outputSingle({}, y); };
  CHECK_THAT(valueOf(gradient), CloseTo(valueOf(2 * x), {1e-12, 1e-12}));
  const Tensor expected = f64({3, 2, 2}, {kNan, kNan, kNan, kNan, kNan, kNan, kNan, kNan, 0, 2, 2, 0});
  for (Var second : {jvp(gradient, x, direction), grad(gradient * direction, x), grad(jvp(loss, x, direction), x)}) {
    CHECK_THAT(valueOf(second), CloseTo(expected, {1e-12, 1e-12}));
  }
  const SDVariable twice = sd.var("twice", f64({2, 2}, {2, 0, 0, 2}));
  CHECK(valueOf(all(isNaN(hessian(square(valuesOf(twice)), twice)))).item<bool>());
}

TEST_CASE("a singular value of 0 repeats unless the matrix is square", "[factorizations]") {
  SameDiff sd;
  const auto curvatureAt = [&](const Tensor& matrix) {
    const SDVariable x = sd.constant(matrix);
    return sd.outputSingle({}, jvp(grad(square(svd(x).s), x), x, onesLike(x)));
  };
  CHECK_THAT(curvatureAt(f64({2, 2}, {3, 0, 0, 0})), CloseTo(f64({2, 2}, {2, 2, 2, 2})));
  CHECK_THAT(curvatureAt(f64({3, 2}, {3, 0, 0, 0, 0, 0})), CloseTo(Tensor::full(DType::f64, {3, 2}, kNan)));
}
