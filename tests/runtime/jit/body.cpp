#include "tests/runtime/jit/body.h"

#include <algorithm>
#include <deque>

#include <sys/mman.h>
#include <unistd.h>

#include "graph/evaluate.h"
#include "graph/tensor/memory.h"

namespace dodiff::test {
namespace {

constexpr std::byte kFiller{0xa5};

/// Memory that ends at an inaccessible page and begins after bytes that must not change.
class GuardedBuffer {
 public:
  explicit GuardedBuffer(size_t bytes)
      : page_(sysconf(_SC_PAGESIZE)), usable_(alignUp(bytes + kAlignment, page_)), lead_(usable_ - bytes) {
    void* memory = mmap(nullptr, usable_ + page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(memory != MAP_FAILED);
    start_ = static_cast<std::byte*>(memory);
    std::fill_n(start_, usable_, kFiller);
    mprotect(start_ + usable_, page_, PROT_NONE);
  }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer() { munmap(start_, usable_ + page_); }

  std::byte* data() const { return start_ + lead_; }
  bool isIntact() const { return std::cmp_equal(std::count(data() - kAlignment, data(), kFiller), kAlignment); }

 private:
  size_t page_;
  size_t usable_;
  size_t lead_;
  std::byte* start_ = nullptr;
};

/// Adds a buffer that just holds the layout, and returns the address of the element at index 0.
std::byte* place(std::deque<GuardedBuffer>& buffers, DType dtype, const Layout& layout) {
  int64_t before = 0;
  int64_t after = 0;
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    (layout.strides[axis] < 0 ? before : after) += std::abs(layout.strides[axis]) * (layout.sizes[axis] - 1);
  }
  return buffers.emplace_back((before + 1 + after) * byteSize(dtype)).data() + (before * byteSize(dtype));
}

}  // namespace

std::vector<jit::Backend> loopBackends() {
  std::vector backends = {jit::Backend::interpreter, jit::Backend::avx2, jit::Backend::avx512};
  std::erase_if(backends, [](jit::Backend backend) { return backend > jit::bestBackend(); });
  return backends;
}

SDVariable Body::input(const Tensor& value, Layout layout) {
  values_.push_back(value);
  layouts_.push_back(std::move(layout));
  return graph_.handle(graph_.addPlaceholder(Type::of(value)));
}

SDVariable Body::integers(const Layout& layout) {
  return input(randomTensor(DType::i8, layout.sizes, values_.size(), {-4, 5}).castTo(DType::f32), layout);
}

std::vector<Tensor> Body::run(const jit::Loop& loop, Outputs outputs) const {
  std::deque<GuardedBuffer> buffers;
  std::vector<std::byte*> operands;
  std::vector<size_t> overwritable;
  for (size_t i = 0; const Tensor& value : values_) {
    operands.push_back(place(buffers, value.dataType(), layouts_[i]));
    copyElements(value.dataType(), value.bytes().data(), Layout::rowMajor(value.shape()), operands[i], layouts_[i]);
    if (outputs == Outputs::overInputs) overwritable.push_back(i);
    ++i;
  }
  std::vector<Tensor> results;
  for (size_t i = 0; const Layout& layout : loop.outputLayouts()) {
    const DType dtype = graph_.type(graph_.outputs()[i]).dtype;
    const auto input = std::ranges::find_if(overwritable, [&](size_t input) { return loop.mayOverwrite(i, input); });
    operands.push_back(input == overwritable.end() ? place(buffers, dtype, layout) : operands[*input]);
    if (input != overwritable.end()) overwritable.erase(input);
    results.push_back(Tensor::uninitialized(dtype, layout.sizes));
    ++i;
  }

  loop.run(operands, buffers.emplace_back(loop.scratchBytes()).data());

  CHECK(std::ranges::all_of(buffers, &GuardedBuffer::isIntact));
  for (size_t i = 0; Tensor& result : results) {
    copyElements(result.dataType(), operands[values_.size() + i], loop.outputLayouts()[i], result.mutableBytes().data(),
                 Layout::rowMajor(result.shape()));
    ++i;
  }
  return results;
}

void Body::check(Tolerance tolerance) const {
  const std::vector<Tensor> expected = evaluate(graph_, values_);
  for (const jit::Backend backend : loopBackends()) {
    for (const auto& [threads, outputs] : {std::pair{1, Outputs::apart}, std::pair{3, Outputs::overInputs}}) {
      const jit::Loop compiled = loop({.threads = threads, .backend = backend});
      const std::vector<Tensor> actual = run(compiled, outputs);
      for (size_t output = 0; output < expected.size(); ++output) {
        CAPTURE(compiled.implementation(), output);
        CHECK_THAT(actual[output], CloseTo(expected[output], tolerance));
      }
    }
  }
}

}  // namespace dodiff::test
