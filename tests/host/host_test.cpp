// What the shared library does, and does not do, to the process that it is loaded into.

#include <atomic>
#include <cfenv>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <locale>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <core/session/onnxruntime_cxx_api.h>
#include <fcntl.h>
#include <omp.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <dodiff/dodiff.h>

#include "tests/support/files.h"

using namespace dodiff;
using test::ScratchFolder;

namespace {

std::atomic<int64_t> allocations = 0;

/// Convolution, pooling, a norm, attention, products and fused loops.
struct Model {
  Model() {
    const SDVariable image = cnn::conv2d(sd.placeHolder("x", DType::f32, {"batch", 3, 18, 18}), weights({16, 3, 3, 3}));
    const SDVariable pooled = cnn::maxPooling2d(nn::relu(image), {.kernel = {2, 2}, .strides = {2, 2}});
    const SDVariable tokens = nn::layerNorm(reshape(pooled, {-1, 16, 64}), weights({64}), weights({64}));
    const SDVariable mixed = nn::multiHeadAttention(tokens, tokens, tokens, 2);
    y = nn::softmax(mmul(nn::gelu(mean(mixed, {1})), weights({64, 10}))).rename("y");
    sd.setOutputs({y});
    sd.setLossVariables({sum(square(y))});
  }

  SDVariable weights(const Sizes& sizes) {
    return sd.var("w" + std::to_string(++count), DType::f32, sizes, init::uniform(-0.5, 0.5));
  }

  /// Trains, saves, loads, runs and fails.
  void exercise(const ScratchFolder& folder) {
    sd.setCompileOptions({.threads = 2});
    sd.fit(feeds);
    for (const char* name : {"model.ddg", "model.txtpb", "model.json", "model.onnx"}) {
      sd.save(folder / name);
      results.push_back(SameDiff::load(folder / name).outputSingle(feeds, "y").toString());
      CHECK_THROWS_AS(SameDiff::load(folder.write(name, "\x08 {\xff")), Error);
    }
    // These have a name that is not UTF-8.
    CHECK_THROWS_AS(SameDiff::load(folder.write("odd.ddg", "\x08\x01\xc2\x3e\x05\x0a\x03\x0a\x01\xff")), Error);
    CHECK_THROWS_AS(SameDiff::load(folder.write("odd.pb", "\x0a\x06\x0a\x01\xff\x12\x01\xff")), Error);
    saveArrays(feeds, folder / "feeds.npz");
    results.push_back(loadArrays(folder / "feeds.npz").at("x").toString() + sd.dump() + sd.summary());
  }

  SameDiff sd;
  int count = 0;
  SDVariable y;
  TensorMap feeds = {{"x", init::normal(0, 1)({32, 3, 18, 18}, 0).castTo(DType::f32)}};
  std::vector<std::string> results;
};

/// The settings that a library might change behind its host's back.
std::vector<intptr_t> hostSettings() {
  std::vector<intptr_t> settings = {omp_get_max_threads(), omp_get_dynamic(), omp_get_max_active_levels()};
  for (int signal = 1; signal < SIGRTMIN; ++signal) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    settings.push_back(reinterpret_cast<intptr_t>(action.sa_handler));
  }
  // OpenMP's threads are the host's too.
  std::vector<intptr_t> modes(4);
#pragma omp parallel for num_threads(2)
  for (size_t thread = 0; thread < 2; ++thread) {
    const volatile float smallest = std::numeric_limits<float>::min();
    modes[2 * thread] = std::fegetround();
    modes[(2 * thread) + 1] = static_cast<intptr_t>(smallest / 2 > 0);
  }
  settings.insert(settings.end(), modes.begin(), modes.end());
  return settings;
}

/// What reaches stdout and stderr during the action.
std::string printedBy(const std::function<void()>& action) {
  const ScratchFolder folder;
  const std::filesystem::path path = folder.write("printed", "");
  std::fflush(nullptr);
  const int file = open(path.c_str(), O_WRONLY);
  const std::array saved = {dup(STDOUT_FILENO), dup(STDERR_FILENO)};
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(file, stream);
  action();
  std::fflush(nullptr);
  dup2(saved[0], STDOUT_FILENO);
  dup2(saved[1], STDERR_FILENO);
  for (const int descriptor : {file, saved[0], saved[1]}) close(descriptor);
  return dodiff::test::readFile(path);
}

/// Gradients of a narrow product and of a grouped convolution, which run on oneDNN, and their values on two threads.
struct OnOneDnn : Model {
  OnOneDnn() {
    const SDVariable image = cnn::conv2d(sd.getVariable("x"), weights({24, 1, 3, 3}), {}, {.groups = 3});
    outputs = gradients(mean(square(mmul(reshape(image, {-1, 256}), weights({256, 2})))), {sd.getVariable("x")});
    expected = run(2);
  }

  Tensor run(int threads) {
    sd.setCompileOptions({.threads = threads});
    return sd.outputSingle(feeds, outputs[0]);
  }

  std::vector<SDVariable> outputs;
  Tensor expected;
};

/// Whether a forked child finds that it holds.
bool holdsInChild(const std::function<bool()>& condition) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit([&]() noexcept { return condition() ? 0 : 1; }());
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

bool haveSameBits(const Tensor& a, const Tensor& b) { return std::ranges::equal(a.bytes(), b.bytes()); }

ptrdiff_t threadCount() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

struct DecimalComma : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return '.'; }
  std::string do_grouping() const override { return "\1"; }
};

}  // namespace

void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

TEST_CASE_METHOD(Model, "the host's settings stay as they are, and nothing is printed") {
  omp_set_num_threads(3);
  const std::vector<intptr_t> before = hostSettings();
  CHECK(printedBy([&] { exercise(ScratchFolder()); }).empty());
  CHECK(hostSettings() == before);
  CHECK(printedBy([] { std::puts("heard"); }) == "heard\n");
}

TEST_CASE_METHOD(Model, "the host's locale changes no file and no text") {
  exercise(ScratchFolder());
  Model abroad;
  const std::locale saved = std::locale::global(std::locale(std::locale(), new DecimalComma));
  abroad.exercise(ScratchFolder());
  std::locale::global(saved);
  CHECK(abroad.results == results);
}

TEST_CASE_METHOD(OnOneDnn, "a call from the host's parallel region gives the same bits") {
  Tensor result;
#pragma omp parallel num_threads(2)
#pragma omp single
  result = run(2);
  CHECK(haveSameBits(result, expected));
}

TEST_CASE_METHOD(OnOneDnn, "a forked child starts a worker of its own, and no other thread") {
  CHECK(holdsInChild([&] { return haveSameBits(run(2), expected) && threadCount() == 2; }));
}

TEST_CASE_METHOD(OnOneDnn, "threads that cannot start are not missed") {
  const Tensor onMany = run(16);
  CHECK(holdsInChild([&] {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlim_t bytes = (pages * sysconf(_SC_PAGESIZE)) + (24 << 20);
    const rlimit addressSpace{bytes, bytes};
    setrlimit(RLIMIT_AS, &addressSpace);
    return haveSameBits(sd.outputSingle(feeds, outputs[0]), onMany) && threadCount() < 16;
  }));
}

TEST_CASE_METHOD(Model, "a warm run on our own kernels allocates nothing") {
  sd.setCompileOptions({.kernels = Kernels::own});
  const bool hasGradients = GENERATE(false, true);
  const Executable executable =
      sd.compile(hasGradients ? gradients(sum(square(y)), sd.trainableVariables()) : sd.outputs());
  const std::array inputs = {feeds.at("x")};
  std::vector<Tensor> outputs(executable.outputNames().size());
  const auto allocationsOfRun = [&] {
    const int64_t before = allocations;
    executable.run(inputs, outputs);
    return allocations - before;
  };
  CHECK(allocationsOfRun() > 0);
  CHECK(allocationsOfRun() == 0);
}

TEST_CASE_METHOD(Model, "ONNX Runtime works in the same process, and agrees") {
  const ScratchFolder folder;
  sd.save(folder / "model.onnx");
  const Ort::Env environment;
  Ort::Session session(environment, (folder / "model.onnx").c_str(), Ort::SessionOptions());
  const Tensor ours = SameDiff::load(folder / "model.onnx").outputSingle(feeds, "y");

  Tensor& x = feeds.at("x");
  const Ort::Value input = Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault),
                                                    x.mutableValues<float>().data(), x.size(), x.shape().data(), 4);
  const std::array names = {"x", "y"};
  const std::vector<Ort::Value> theirs = session.Run({}, names.data(), &input, 1, &names[1], 1);
  for (int64_t i = 0; i < ours.size(); ++i) {
    CHECK(std::abs(ours.values<float>()[i] - theirs[0].GetTensorData<float>()[i]) < 1e-5);
  }
}
