#include "runtime/dnnl/primitive.h"

#include <algorithm>
#include <string_view>

#include "graph/fail.h"

namespace dodiff::onednn {
namespace {

/// A primitive with the memory objects and stream of one run at a time.
class Call {
 public:
  Call(dnnl::primitive primitive, const dnnl::primitive_desc_base& descriptor, const std::vector<int>& roles,
       int threads)
      : primitive_(std::move(primitive)), stream_(engine()), threads_(threads) {
    for (const int role : roles) {
      memories_.emplace_back(descriptor.query_md(dnnl::query::exec_arg_md, role), engine(), nullptr);
      arguments_.push_back({role, memories_.back().get()});
    }
  }

  /// The scratch memory, if there is any, is the last argument.
  void operator()(std::span<std::byte* const> operands, std::byte* scratch) const {
    for (size_t i = 0; i < memories_.size(); ++i)
      memories_[i].set_data_handle(i < operands.size() ? operands[i] : scratch);
    const ThreadLimit limit(threads_);
    // The C call saves the map that the C++ one builds each time.
    const dnnl_status_t status =
        dnnl_primitive_execute(primitive_.get(), stream_.get(), static_cast<int>(arguments_.size()), arguments_.data());
    if (status != dnnl_success) fail("oneDNN failed with status {}", static_cast<int>(status));
  }

 private:
  dnnl::primitive primitive_;
  dnnl::stream stream_;
  int threads_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

Kernel kernelOf(const dnnl::primitive_desc_base& descriptor, std::vector<int> roles, int threads) {
  const ThreadLimit limit(threads);
  const dnnl::primitive primitive(descriptor.get());
  const size_t scratchBytes = descriptor.scratchpad_desc().get_size();
  if (scratchBytes > 0) roles.push_back(DNNL_ARG_SCRATCHPAD);
  const auto instantiate = [=] {
    try {
      return Call(primitive, descriptor, roles, threads);
    } catch (const dnnl::error& error) {
      fail("oneDNN failed: {}", error.what());
    }
  };
  return {.implementation =
              fmt::format("oneDNN {}, {} thread{}", descriptor.impl_info_str(), threads, threads > 1 ? "s" : ""),
          .instantiate = instantiate,
          .scratchBytes = scratchBytes};
}

/// Tells packed forms apart.
std::string signatureOf(const dnnl::memory::desc& form) {
  std::string text;
  for (const dnnl::memory::dims& list :
       {form.get_dims(), form.get_padded_dims(), form.get_strides(), form.get_inner_blks(), form.get_inner_idxs()}) {
    text += toString(list);
  }
  return text;
}

}  // namespace

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::memory::desc describe(const Layout& layout) {
  Layout plain = layout;
  // An axis of size 1 has no true stride. It gets one that makes a packed array look packed to oneDNN.
  int64_t extent = 1;
  for (size_t axis = plain.rank(); axis-- > 0;) {
    if (plain.strides[axis] == 0) plain.sizes[axis] = 1;
    if (plain.sizes[axis] == 1) plain.strides[axis] = extent;
    extent = std::max(extent, plain.sizes[axis] * plain.strides[axis]);
  }
  return {plain.sizes, dnnl::memory::data_type::f32, plain.strides, /*allow_empty=*/true};
}

dnnl::primitive_attr baseAttributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

bool isFast(const dnnl::primitive_desc_base& descriptor) {
  return descriptor && !std::string_view(descriptor.impl_info_str()).starts_with("ref");
}

Arrays unlessRefused(const std::function<Arrays()>& lower) {
  try {
    return lower();
  } catch (const dnnl::error&) {
    return {};
  }
}

void emit(Scheduler& scheduler, const dnnl::primitive_desc_base& descriptor, int threads, double flops,
          const std::vector<Argument>& inputs, const std::vector<Argument>& outputs) {
  std::vector<int> roles;
  const auto arraysOf = [&](const std::vector<Argument>& arguments) {
    Arrays arrays;
    for (const Argument& argument : arguments) {
      roles.push_back(argument.role);
      arrays.push_back(argument.array);
    }
    return arrays;
  };
  Arrays read = arraysOf(inputs);
  Arrays written = arraysOf(outputs);
  Kernel kernel = kernelOf(descriptor, roles, threads);
  kernel.flops = flops;
  scheduler.emit(std::move(kernel), std::move(read), std::move(written));
}

Array allocateFor(Scheduler& scheduler, const dnnl::memory::desc& form) {
  return scheduler.allocate(DType::f32, Layout::rowMajor({static_cast<int64_t>(form.get_size() / sizeof(float))}));
}

Array repack(Scheduler& scheduler, const Array& array, const dnnl::memory::desc& from, const dnnl::memory::desc& to) {
  if (from == to) return array;
  const ThreadLimit limit(scheduler.threads());
  const dnnl::reorder::primitive_desc descriptor(engine(), from, engine(), to, baseAttributes());
  Kernel kernel = kernelOf(descriptor, {DNNL_ARG_FROM, DNNL_ARG_TO}, scheduler.threads());
  kernel.signature = [=] { return "reorder " + signatureOf(from) + signatureOf(to); };
  const Array packed = allocateFor(scheduler, to);
  scheduler.emit(std::move(kernel), {array}, {packed});
  return packed;
}

}  // namespace dodiff::onednn
