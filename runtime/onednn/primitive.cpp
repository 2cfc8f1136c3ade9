#include "runtime/onednn/primitive.h"

#include <algorithm>
#include <mutex>
#include <string_view>

#include <omp.h>

#include "graph/support/fail.h"
#include "graph/support/machine.h"
#include "graph/tensor/memory.h"
#include "graph/threads/denormals.h"

namespace dodiff::onednn {
namespace {

/// oneDNN keeps the last 1,024 primitives of the process alive. That lets equal layers share their code, but would
/// outlast the model. Primitives that are still in use survive this.
void emptyPrimitiveCache() {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  int capacity = 0;
  dnnl_get_primitive_cache_capacity(&capacity);
  dnnl_set_primitive_cache_capacity(0);
  dnnl_set_primitive_cache_capacity(capacity);
}

/// A step's work with its machine code, which all runs share.
struct Primitives {
  explicit Primitives(Work given) : work(std::move(given)) {
    const OneThread oneThread;
    for (const dnnl::primitive_desc_base& descriptor : work.primitives) {
      code.emplace_back(descriptor.get());
      scratchBytes = std::max(scratchBytes, alignUp(descriptor.scratchpad_desc().get_size()));
    }
  }
  Primitives(const Primitives&) = delete;
  Primitives& operator=(const Primitives&) = delete;
  ~Primitives() { emptyPrimitiveCache(); }

  Work work;
  std::vector<dnnl::primitive> code;
  /// For one thread.
  size_t scratchBytes = 0;
};

/// A primitive with its memory objects and stream. Those are mutable, so each thread of each run has its own.
class BoundPrimitive {
 public:
  BoundPrimitive(const Primitives& primitives, size_t index) try : code_(primitives.code[index]), stream_(engine()) {
    const Work& work = primitives.work;
    const auto add = [&](int arg) {
      memories_.emplace_back(work.primitives[index].query_md(dnnl::query::exec_arg_md, arg), engine(), nullptr);
      arguments_.push_back({arg, memories_.back().get()});
    };
    for (size_t i = 0; const int arg : work.inputArgs) {
      add(arg);
      widths_[i++] = dnnl::memory::data_type_size(memories_.back().get_desc().get_data_type());
    }
    std::ranges::for_each(work.postOpArgs, add);
    add(work.resultArg);
    add(DNNL_ARG_SCRATCHPAD);
  } catch (const dnnl::error& error) {
    fail("oneDNN failed: {}", error.what());
  }

  void run(const Block& block, std::span<std::byte* const> inputs, const Destination& result,
           std::byte* scratch) const {
    auto memory = memories_.begin();
    const auto bind = [&](const void* address) { (memory++)->set_data_handle(const_cast<void*>(address)); };
    const std::span<const PostOp> postOps = result.postOps.ops;
    for (size_t i = 0; i < memories_.size() - postOps.size() - 2; ++i) {
      bind(inputs[block.inputs[i].index] + (block.inputs[i].offset * static_cast<int64_t>(widths_[i])));
    }
    for (size_t i = 0; i < postOps.size(); ++i) bind(result.postOps.operand(i) + offsetOf(postOps[i], block));
    bind(result.resultAs<float>() + block.resultOffset);
    bind(scratch);
    // The C call saves the map that the C++ one builds each time.
    const dnnl_status_t status =
        dnnl_primitive_execute(code_.get(), stream_.get(), static_cast<int>(arguments_.size()), arguments_.data());
    if (status != dnnl_success) fail("oneDNN failed with status {}", static_cast<int>(status));
  }

 private:
  static int64_t offsetOf(const PostOp& postOp, const Block& block) {
    if (postOp.broadcast == PostOp::Broadcast::scalar) return 0;
    return postOp.broadcast == PostOp::Broadcast::perColumn ? block.columns.begin : block.resultOffset;
  }

  dnnl::primitive code_;
  dnnl::stream stream_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
  /// The bytes in an element of each input.
  std::array<size_t, 2> widths_{};
};

/// Runs a step, for one run at a time.
class Runner {
 public:
  Runner(std::shared_ptr<const Primitives> primitives, int threads)
      : primitives_(std::move(primitives)), bound_(threads) {
    for (std::vector<BoundPrimitive>& bound : bound_) {
      while (bound.size() < primitives_->code.size()) bound.emplace_back(*primitives_, bound.size());
    }
  }

  void operator()(std::span<std::byte* const> inputs, const Destination& result, std::byte* scratch) const {
    const FlushDenormals flush;
    const auto& chunks = primitives_->work.chunks;
    parallelFor(std::ssize(chunks), static_cast<int>(bound_.size()), [&](int64_t chunk, int thread) {
      const OneThread oneThread;
      for (const Block& block : chunks[chunk]) {
        bound_[thread][block.primitive].run(block, inputs, result, scratch + (thread * primitives_->scratchBytes));
        result.finishBlock(block.rows, block.columns, thread);
      }
    });
  }

 private:
  std::shared_ptr<const Primitives> primitives_;
  /// For each thread and primitive.
  std::vector<std::vector<BoundPrimitive>> bound_;
};

}  // namespace

OneThread::OneThread() : saved_(omp_get_max_threads()) { omp_set_num_threads(1); }
OneThread::~OneThread() { omp_set_num_threads(saved_); }

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::memory::data_type typeFor(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

Descriptor describe(const Layout& layout, DType dtype) {
  Sizes strides = layout.strides;
  // An axis of size 1 has no true stride. It gets one that makes a packed array look packed to oneDNN.
  int64_t extent = 1;
  for (size_t axis = layout.rank(); axis-- > 0;) {
    if (layout.sizes[axis] == 1) strides[axis] = extent;
    extent = std::max(extent, layout.sizes[axis] * strides[axis]);
  }
  return {layout.sizes, typeFor(dtype), strides, /*allow_empty=*/true};
}

int64_t floatsOf(const Descriptor& descriptor) {
  return divideUp(static_cast<int64_t>(descriptor.get_size()), sizeof(float));
}

dnnl::primitive_attr baseAttributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // The environment could otherwise allow bf16 or tf32.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

bool isFast(const dnnl::primitive_desc_base& descriptor) {
  return descriptor && !std::string_view(descriptor.impl_info_str()).starts_with("ref");
}

int64_t floatsInBlock() { return cacheSizes().level2 / int64_t{sizeof(float)} / 4; }

Arrays emit(FragmentBuilder& builder, Work work, const Arrays& inputs, const Epilogue& epilogue) {
  const int threads = static_cast<int>(std::min<int64_t>(std::ssize(work.chunks), builder.threads()));
  const std::string_view name = std::ranges::min_element(work.primitives, {}, isFast)->impl_info_str();
  Kernel kernel{.implementation = withThreadCount(fmt::format("oneDNN {}", name), threads),
                .flops = work.flops,
                .signature = work.signature,
                .unpack = work.unpack};
  const auto primitives = std::make_shared<const Primitives>(std::move(work));
  kernel.instantiate = [=] { return epilogue.launchOf(Runner(primitives, threads)); };
  kernel.scratchBytes = primitives->scratchBytes * threads;
  return epilogue.emit(std::move(kernel), inputs);
}

Array emit(FragmentBuilder& builder, Work work, const Arrays& inputs, const Layout& result) {
  return emit(builder, std::move(work), inputs, Epilogue(builder, {}, result))[0];
}

Arrays translatingErrors(const std::function<Arrays()>& lower) try {
  return lower();
} catch (const dnnl::error& error) {
  fail("oneDNN failed: {}", error.what());
}

}  // namespace dodiff::onednn
