// Scans that run as one generated loop, against their results op by op.

#include <random>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <dodiff/dodiff.h>

#include "graph/support/lists.h"
#include "ops/control_flow/ops.h"
#include "tests/runtime/jit/body.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

using Steps = std::function<SDVariable(const SDVariable& state, const SDVariable& item)>;

class ScanChecker {
 public:
  SDVariable input(const Tensor& value) {
    const std::string name = "x" + std::to_string(feeds.size());
    feeds[name] = value;
    return sd.placeHolder(name, value.dataType(), Shape(value.shape().begin(), value.shape().end()));
  }
  SDVariable input(DType dtype, const Sizes& sizes) { return input(randomTensor(dtype, sizes, feeds.size())); }

  /// Checks every backend, and returns the kernel of each scan on the last of them.
  std::vector<std::string> check(const Variables& outputs, std::optional<Tolerance> tolerance = std::nullopt) {
    sd.setCompileOptions({.optimize = false});
    const TensorMap expected = sd.output(feeds, outputs);
    std::vector<std::string> kernels;
    for (const jit::Backend backend : loopBackends()) {
      CAPTURE(toString(backend));
      const BackendLimit limit(backend);
      sd.setCompileOptions({.threads = 3});
      const Executable executable = sd.compile(outputs);
      for (const auto& [name, value] : executable.run(feeds)) {
        CAPTURE(name);
        CHECK_THAT(value, CloseTo(expected.at(name), tolerance.value_or(toleranceOf(value.dataType()))));
      }
      kernels.clear();
      for (const KernelProfile& kernel : executable.profile(feeds, 1)) {
        if (kernel.implementation.find(" iterations ") != std::string::npos) kernels.push_back(kernel.implementation);
      }
    }
    return kernels;
  }

  /// The same for scans that all have to be generated, where the processor allows it.
  void checkGenerated(const Variables& outputs, std::optional<Tolerance> tolerance = std::nullopt,
                      const std::string& kind = "in one loop") {
    const std::vector<std::string> kernels = check(outputs, tolerance);
    CHECK_FALSE(kernels.empty());
    if (jit::bestBackend() == jit::Backend::interpreter) return;
    for (const std::string& kernel : kernels) CHECK_THAT(kernel, ContainsSubstring(kind));
  }

  /// The last state and all states of a scan with one state and one sequence.
  static Variables recurrence(const SDVariable& first, const SDVariable& items, const Steps& step) {
    const ScanResult result = scan({first}, {items}, [&](const Variables& states, const Variables& rows) {
      const SDVariable next = step(states[0], rows[0]);
      return ScanResult{{next}, {next}};
    });
    return {result.states[0], result.outputs[0]};
  }

  SameDiff sd;
  TensorMap feeds;

 private:
  struct BackendLimit {
    explicit BackendLimit(jit::Backend limit) : saved(jit::setBackendLimit(limit)) {}
    BackendLimit(const BackendLimit&) = delete;
    BackendLimit& operator=(const BackendLimit&) = delete;
    ~BackendLimit() { jit::setBackendLimit(saved); }

    jit::Backend saved;
  };
};

/// A random body on small matrices, of which some have a leading batch axis.
class RandomBody {
 public:
  RandomBody(SameDiff& sd, uint64_t seed, Variables values) : sd_(sd), random_(seed), values_(std::move(values)) {
    for (int i = 0; i < 9; ++i) values_.push_back(apply(pick()));
  }

  /// A value that depends on the last ones, with the shape of `model`.
  SDVariable resultLike(const SDVariable& model) {
    SDVariable sum = fitted(values_[values_.size() - 1 - below(3)], model) + fitted(pick(), model);
    if (sum.rank() > model.rank()) sum = mean(sum, {0});
    return broadcastTo(sin(sum), shape(model));
  }

 private:
  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % end); }
  SDVariable pick() { return values_[below(std::ssize(values_))]; }
  static int64_t sizeOf(const SDVariable& x, int64_t axis) { return x.getShape().end()[axis].number(); }

  /// A matrix with some of the elements of each matrix in `x`.
  SDVariable fitted(const SDVariable& x, int64_t rows, int64_t columns) {
    if (sizeOf(x, -2) == rows && sizeOf(x, -1) == columns) return x;
    const int64_t count = sizeOf(x, -2) * sizeOf(x, -1);
    const Tensor indices = randomTensor(DType::i64, {rows, columns}, random_(), {0, static_cast<double>(count)});
    return gather(x.rank() == 2 ? reshape(x, {count}) : reshape(x, {-1, count}), sd_.constant(indices), -1);
  }
  SDVariable fitted(const SDVariable& x, const SDVariable& model) {
    return fitted(x, sizeOf(model, -2), sizeOf(model, -1));
  }

  SDVariable apply(const SDVariable& x) {
    const int64_t rows = sizeOf(x, -2);
    const int64_t columns = sizeOf(x, -1);
    const int64_t fewerRows = below(2) == 0 ? rows : 1;
    const SDVariable y = fitted(pick(), fewerRows, below(3) == 0 ? 1 : columns);
    const SDVariable factor = fitted(pick(), columns, 1 + below(4));
    const int64_t axis = -1 - below(2);
    const auto constant = [&] { return sd_.constant(randomTensor(x.dataType(), {rows, columns}, random_())); };
    const DType other = x.dataType() == DType::f32 ? DType::f64 : DType::f32;
    const std::vector<std::function<SDVariable()>> ops = {
        [&] { return x + y; },
        [&] { return x * y; },
        [&] { return constant() - x; },
        [&] { return x / (square(y) + 1); },
        [&] { return tanh(x) * cos(y); },
        [&] { return exp(-square(x)) - log1p(square(y)); },
        [&] { return sqrt(square(x) + 1) * pow(square(y) + 1, -0.7); },
        [&] { return where((x > 0.1) | (y < -0.2), x, y * 0.5); },
        [&] { return other == DType::f64 ? castTo(castTo(x, other) / 3, x.dataType()) : maximum(x, constant()); },
        [&] { return mmul(x, factor) / 2; },
        [&] { return matrixTranspose(x); },
        [&] { return reverse(x, {axis}); },
        [&] { return stridedSlice(x, {below(sizeOf(x, axis))}, {sizeOf(x, axis)}, {2}, {axis}); },
        [&] { return columns > 4 ? -x : concat({x + y, x * y}, -1); },
        [&] { return columns > 4 ? abs(x) : nn::pad(x, {1}, {1}, {.value = 0.5, .axes = {-1}}); },
        [&] { return sum(x, {axis}, KeepDims::yes) / 2; },
        [&] { return min(x + constant(), {axis}, KeepDims::yes); },
        [&] { return prod(tanh(x), {-2, -1}, KeepDims::yes); },
    };
    return ops[below(std::ssize(ops))]();
  }

  SameDiff& sd_;
  std::mt19937_64 random_;
  Variables values_;
};

SDVariable lorenzSlope(const SDVariable& s, const SDVariable& rho) {
  const Variables v = unstack(s, -1);
  return stack({10 * (v[1] - v[0]), v[0] * (rho - v[2]) - v[1], v[0] * v[1] - v[2] * (8.0 / 3)}, -1);
}

}  // namespace

TEST_CASE_METHOD(ScanChecker, "a random small body and its gradient become one loop each", "[scan]") {
  const int seed = GENERATE(range(0, 24));
  CAPTURE(seed);
  const DType dtype = seed % 2 == 0 ? DType::f64 : DType::f32;
  // Without a batch, with one that is unrolled, and with one that the lanes run along.
  const Sizes batch = std::array{Sizes{}, Sizes{3}, Sizes{67}}.at(seed % 3);
  // Transposing many long sequences would take longer than launching the kernels.
  const uint64_t longest = seed % 3 == 2 ? 2 : 4;
  std::mt19937_64 random(seed);
  const auto matrix = [&](const Sizes& outer) {
    const auto size = [&] { return static_cast<int64_t>(1 + (random() % longest)); };
    return input(dtype, joined(outer, Sizes{size(), size()}));
  };
  const Variables first = {matrix(batch), matrix(batch)};
  const Variables sequences = {matrix(joined(Sizes{5}, batch)), matrix({5})};
  const Variables captured = {matrix(batch), matrix({})};
  const ScanBody step = [&](const Variables& states, const Variables& items) {
    RandomBody body(sd, seed, joined(states, items, captured));
    return ScanResult{{body.resultLike(states[0]), body.resultLike(states[1])},
                      {body.resultLike(items[0]), body.resultLike(items[1])}};
  };
  const ScanResult result = scan(first, sequences, step, {.reverse = seed % 4 < 2});
  const Variables results = joined(result.states, result.outputs);
  SDVariable loss = sum(square(results[0]));
  for (const SDVariable& other : partOf(results, 1)) loss += sum(square(other));
  const Tolerance tolerance = dtype == DType::f64 ? Tolerance{1e-11, 1e-11} : Tolerance{1e-3, 1e-3};
  checkGenerated(joined(results, gradients(loss, joined(first, sequences, captured))), tolerance);
}

TEST_CASE_METHOD(ScanChecker, "a polynomial step has the bits of its ops", "[scan]") {
  const DType dtype = GENERATE(DType::f32, DType::f64);
  const int64_t trajectories = GENERATE(1, 8, 700);
  const Steps step = [](const SDVariable& s, const SDVariable& rho) { return s + 0.01 * lorenzSlope(s, rho + 28); };
  // More steps than a batch runs at once.
  checkGenerated(recurrence(input(dtype, {trajectories, 3}), input(dtype, {260}), step), Tolerance{},
                 trajectories > 8 ? "in one loop along a batch of 700" : "in one loop,");
}

TEST_CASE_METHOD(ScanChecker, "the gradient of large states computes each step again", "[scan]") {
  const SDVariable first = input(DType::f64, {70, 2, 3});
  const SDVariable weights = input(DType::f64, {3, 3});
  const ScanBody step = [&](const Variables& s, const Variables& rho) {
    const SDVariable next = s[0] + 0.01 * lorenzSlope(s[0] + mmul(sin(s[0]), weights), rho[0]);
    return ScanResult{{next}, {sqrt(sum(square(next)))}};
  };
  const SDVariable norms = scan({first}, {input(DType::f64, {4})}, step).outputs[0];
  checkGenerated(gradients(norms, {first, weights}), std::nullopt, "along a batch of 70");
  // The states, and the sum of their squares.
  const Node& recorder = *std::ranges::find_if(Graph::of(first).nodes(),
                                               [](const Node& node) { return node.is(kScan) && node.origin.gradient; });
  CHECK(recorder.outputs.size() == 1 + 2);
  CHECK(checkGradients(norms, {weights}, feeds).mismatches.empty());
}

TEST_CASE_METHOD(ScanChecker, "states of all types share a loop", "[scan]") {
  const DType counter = GENERATE(DType::i32, DType::i64);
  const Sizes sizes = GENERATE(Sizes{3}, Sizes{69});
  const Variables first = {input(Tensor::zeros(counter, {})), input(DType::f32, sizes), input(DType::boolean, sizes),
                           input(DType::f16, sizes), input(randomTensor(DType::i8, sizes, 1, {-100, 100}))};
  const ScanBody step = [&](const Variables& s, const Variables& items) {
    // The sine of a huge angle calls the C library.
    const SDVariable x = where(s[2], s[1] * 0.5, sin(castTo(s[0], DType::f32) * 1e6)) + castTo(s[4], DType::f32) / 128;
    const Variables next = {s[0] + 1, x, (s[2] ^ items[0]) | (x > 1), -s[3], s[4] * 3 + castTo(s[0], DType::i8)};
    return ScanResult{next, joined(next, Variables{sum(x), min(x), max(next[2])})};
  };
  const ScanResult result = scan(first, {input(DType::boolean, joined(Sizes{9}, sizes))}, step);
  checkGenerated(joined(result.states, result.outputs));
}

TEST_CASE_METHOD(ScanChecker, "a generated loop keeps NaN, infinities and overflow", "[scan]") {
  const SDVariable items = input(f32({3, 4}, {1, 3e38, kNan, -0.0, 2, 1, 1, -0.0, kInf, 1, 1, -0.0}));
  const SDVariable zeros = sd.constant(Tensor::zeros(DType::f32, {4, 1}));
  const ScanBody step = [&](const Variables& s, const Variables& x) {
    return ScanResult{{s[0] + 1}, {x[0] * 2 / 2, max(x[0]), mmul(reshape(x[0], {1, 4}), zeros), 1 / (x[0] + 0), s[0]}};
  };
  checkGenerated(scan({input(i64({}, {0}))}, {items}, step).outputs, Tolerance{});
}

TEST_CASE_METHOD(ScanChecker, "states may swap, stay or repeat, and operands may be strided", "[scan]") {
  const int64_t size = GENERATE(5, 70);
  const SDVariable captured = transpose(input(DType::f64, {2, size}));
  const SDVariable items = permute(input(DType::f64, {size, 2, 4}), {2, 0, 1});
  const SDVariable same = broadcastTo(input(DType::f64, {2}), {4, size, 2});
  const ScanBody step = [&](const Variables& s, const Variables& x) {
    return ScanResult{{s[1], s[0] + x[0] * x[1], s[2], s[1]}, {s[3], captured, x[0], zerosLike(s[0])}};
  };
  const ScanResult result = scan({captured, reverse(captured, {0}), -captured, captured * 2}, {items, same}, step);
  checkGenerated(joined(result.states, result.outputs), Tolerance{}, "iterations");
}

TEST_CASE_METHOD(ScanChecker, "a generated loop takes any number of steps and any batch", "[scan]") {
  const SDVariable items = sd.placeHolder("items", DType::f64, {"steps", "batch", 3});
  const SDVariable size = 0.1 / castTo(sizeAt(items, 0), DType::f64);
  const Steps step = [&](const SDVariable& s, const SDVariable& x) { return s + size * lorenzSlope(s + x, size); };
  const Variables outputs = recurrence(sum(items, {0}) / 100, items, step);
  const Executable optimized = sd.compile(outputs);
  sd.setCompileOptions({.optimize = false});
  for (const Sizes& sizes : {Sizes{7, 2, 3}, {1, 2, 3}, {0, 2, 3}, {7, 65, 3}, {8, 66, 3}, {8, 0, 3}, {9, 2, 3}}) {
    CAPTURE(sizes);
    feeds["items"] = randomTensor(DType::f64, sizes, 1);
    const TensorMap expected = sd.output(feeds, outputs);
    for (const auto& [name, value] : optimized.run(feeds)) CHECK_THAT(value, CloseTo(expected.at(name)));
  }
}

TEST_CASE_METHOD(ScanChecker, "lanes run along a batch only if its rows are independent", "[scan]") {
  using X = const SDVariable&;
  const auto runsAlongBatch = [&](const Steps& step) {
    const auto kernels = check(recurrence(input(DType::f64, {70, 2}), input(DType::f64, {3, 70, 2}), step));
    return kernels.at(0).find("along a batch") != std::string::npos;
  };
  const auto swapped = [](X s) { return reverse(sin(s), {1}); };
  CHECK(runsAlongBatch([&](X s, X x) { return swapped(s) + x; }) == (jit::bestBackend() != jit::Backend::interpreter));
  CHECK_FALSE(runsAlongBatch([&](X s, X x) { return reverse(swapped(s), {0}) + x; }));
  CHECK_FALSE(runsAlongBatch([&](X s, X x) { return swapped(s) + get(x, {SDIndex::point(0)}); }));
  CHECK_FALSE(runsAlongBatch([&](X s, X x) { return swapped(s) + mean(x, {0}); }));
  CHECK_FALSE(runsAlongBatch([&](X s, X x) { return swapped(s) + transpose(reshape(x, {2, 70})); }));
  CHECK_FALSE(runsAlongBatch([&](X s, X x) { return mmul(mmul(swapped(s), transpose(x)), x) / 70; }));
}

TEST_CASE_METHOD(ScanChecker, "a body that is large or has other ops launches its kernels", "[scan]") {
  using X = const SDVariable&;
  const SDVariable weights = input(DType::f32, {100, 100}) / 10;
  const Steps large = [&](X s, X x) { return tanh(mmul(s, weights) + x); };
  CHECK_THAT(check(recurrence(input(DType::f32, {1, 100}), input(DType::f32, {3, 1, 100}), large)).at(0),
             ContainsSubstring("iterations of"));

  const SDVariable indices = input(i64({3, 2}, {0, 1, 1, 1, 1, 0}));
  const Variables picked = recurrence(input(DType::f64, {2}), indices, [](X s, X i) { return gather(s, i) * 2; });
  CHECK_THAT(check(picked).at(0), ContainsSubstring("iterations of"));
  feeds[indices.name()] = i64({3, 2}, {0, 1, 1, 2, 1, 0});
  CHECK_FAILS(sd.output(feeds, picked), "out of range");
}

TEST_CASE_METHOD(ScanChecker, "a small loop and its gradient are generated too", "[scan]") {
  const DType dtype = GENERATE(DType::f32, DType::f64);
  const int64_t size = GENERATE(1, 6, 300);
  // No step, one, and enough for Newton's method to converge.
  const int64_t most = GENERATE(0, 1, 50);
  const SDVariable a = square(input(dtype, {size, 2})) + 1;
  const Variables last = whileLoop(
      {a, input(i64({}, {most}))}, [&](const Variables& s) { return any(abs(square(s[0]) - a) > 1e-5) & (s[1] > 0); },
      [&](const Variables& s) { return Variables{(s[0] + a / s[0]) / 2, s[1] - 1}; });
  checkGenerated(last, Tolerance{});
  check({grad(last[0], a)});
}

TEST_CASE_METHOD(ScanChecker, "a loop makes any number of steps within a scan's plan", "[scan]") {
  const int64_t size = GENERATE(2, 90);
  const SDVariable rotation = input(DType::f64, {size, size}) / static_cast<double>(size);
  const Steps step = [&](const SDVariable& start, const SDVariable& count) {
    return whileLoop(
        {start, count}, [](const Variables& s) { return s[1] > 0; },
        [&](const Variables& s) { return Variables{mmul(s[0], rotation) + start, s[1] - 1}; })[0];
  };
  const SDVariable counts = input(i32({2, 0, 1, size == 2 ? 4097 : 3, 4}));
  const bool isGenerated = size == 2 && jit::bestBackend() != jit::Backend::interpreter;
  CHECK_THAT(check(recurrence(input(DType::f64, {1, size}), counts, step)).at(0),
             ContainsSubstring(isGenerated ? "[some iterations in one loop" : "[some iterations of"));
}

TEST_CASE_METHOD(ScanChecker, "the body of a loop fails only if it runs", "[scan]") {
  const SDVariable x = sd.placeHolder("x", DType::f32, {"n"});
  const SDVariable index = input(i64({}, {7}));
  const bool fitsSizes = GENERATE(false, true);
  const SDVariable last = whileLoop(
      {sum(x)}, [](const Variables& s) { return s[0] < 0; },
      [&](const Variables& s) { return Variables{s[0] + (fitsSizes ? gather(x, index) : max(reshape(x, {3})))}; })[0];
  feeds["x"] = f32({1, 2});
  CHECK_THAT(sd.outputSingle(feeds, last), equalTo(f32({}, {3})));
  feeds["x"] = f32({1, -2});
  CHECK_FAILS(sd.outputSingle(feeds, last), fitsSizes ? "out of range" : "cannot reshape");
}

TEST_CASE_METHOD(ScanChecker, "a generated loop that never ends can be cancelled", "[scan]") {
  const SDVariable x = input(DType::f64, {2});
  const SDVariable never = whileLoop(
      {x}, [](const Variables& s) { return max(s[0]) < 2; },
      [](const Variables& s) { return Variables{sin(s[0])}; })[0];
  const CancelScope scope(std::chrono::milliseconds(50));
  CHECK_THROWS_AS(sd.output(feeds, {never}), Cancelled);
}

TEST_CASE_METHOD(ScanChecker, "a loop leaves the plan once a constant makes its state change its shape", "[scan]") {
  const SDVariable sizes = sd.constant("sizes", i64({2, 2}));
  const Steps step = [&](const SDVariable& before, const SDVariable& x) {
    const auto goesOn = [](const Variables& s) { return max(s[0]) < 3; };
    return before +
           sum(whileLoop({x}, goesOn, [&](const Variables& s) { return Variables{reshape(s[0], sizes) + 1}; })[0]);
  };
  const SDVariable total = recurrence(input(f32({}, {0})), input(Tensor::zeros(DType::f32, {2, 2, 2})), step)[0];
  CHECK_THAT(sd.outputSingle(feeds, total), equalTo(f32({}, {24})));
  sd.setArrayForVariable("sizes", i64({1, 4}));
  CHECK_THAT(sd.outputSingle(feeds, total), equalTo(f32({}, {24})));
}
