#include "runtime/onednn/primitive.h"

#include <algorithm>
#include <string_view>

#include <omp.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/memory.h"
#include "graph/threads/denormals.h"

namespace dodiff::onednn {
namespace {

/// oneDNN asks OpenMP for the number of threads, both when it plans a primitive and when it runs one.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { omp_set_num_threads(saved_); }

 private:
  int saved_ = omp_get_max_threads();
};

/// Where an argument lies, counted from one of the step's operands.
struct Place {
  int role;
  size_t operand;
  int64_t byteOffset;
};

/// A chunk that is ready to run.
struct Primitive {
  dnnl::primitive_desc_base descriptor;
  dnnl::primitive code;
  std::vector<Place> places;
};

/// A primitive with the memory objects and stream of one run at a time.
class Call {
 public:
  explicit Call(Primitive primitive) try : primitive_(std::move(primitive)), stream_(engine()) {
    for (const Place& place : primitive_.places) addArgument(place.role);
    addArgument(DNNL_ARG_SCRATCHPAD);
  } catch (const dnnl::error& error) {
    fail("oneDNN failed: {}", error.what());
  }

  void operator()(std::span<std::byte* const> operands, std::byte* scratch) const {
    for (size_t i = 0; const Place& place : primitive_.places) {
      memories_[i++].set_data_handle(operands[place.operand] + place.byteOffset);
    }
    memories_.back().set_data_handle(scratch);
    const OneThread oneThread;
    // The C call saves the map that the C++ one builds each time.
    const dnnl_status_t status = dnnl_primitive_execute(primitive_.code.get(), stream_.get(),
                                                        static_cast<int>(arguments_.size()), arguments_.data());
    if (status != dnnl_success) fail("oneDNN failed with status {}", static_cast<int>(status));
  }

 private:
  void addArgument(int role) {
    memories_.emplace_back(primitive_.descriptor.query_md(dnnl::query::exec_arg_md, role), engine(), nullptr);
    arguments_.push_back({role, memories_.back().get()});
  }

  Primitive primitive_;
  dnnl::stream stream_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

/// Each array that some chunk reads, once.
Arrays inputsOf(const std::vector<Chunk>& chunks) {
  Arrays inputs;
  for (const Chunk& chunk : chunks) {
    for (const auto& [role, array] : chunk.inputs) {
      const auto isSame = [&](const Array& known) {
        return known.buffer == array.buffer && known.layout == array.layout;
      };
      if (std::ranges::none_of(inputs, isSame)) inputs.push_back(array);
    }
  }
  return inputs;
}

Primitive primitiveOf(const Chunk& chunk, const Arrays& operands) {
  const auto placeOf = [&](const Argument& argument) {
    const auto operand = std::ranges::find(operands, argument.array.buffer, &Array::buffer);
    return Place{argument.role, static_cast<size_t>(operand - operands.begin()),
                 argument.array.byteOffset() - operand->byteOffset()};
  };
  return {chunk.descriptor, dnnl::primitive(chunk.descriptor.get()),
          mapped(joined(chunk.inputs, std::array{chunk.output}), placeOf)};
}

/// How many neighbours along axis 0 a form keeps together.
int64_t blockOfFirstAxis(const dnnl::memory::desc& form) {
  int64_t block = 1;
  for (int i = 0; i < form.get_inner_nblks(); ++i)
    block *= form.get_inner_idxs()[i] == 0 ? form.get_inner_blks()[i] : 1;
  return block;
}

dnnl::memory::desc slicedForm(const dnnl::memory::desc& form, Interval range) {
  Sizes sizes = form.get_dims();
  if (range.size() == sizes[0]) return form;
  Sizes starts(sizes.size());
  sizes[0] = range.size();
  starts[0] = range.begin;
  return form.submemory_desc(sizes, starts);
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

Arrays planPrimitives(const std::function<Arrays()>& lower) {
  const OneThread oneThread;
  try {
    return lower();
  } catch (const dnnl::error&) {
    return {};
  }
}

Array sliced(Array array, size_t axis, Interval range) {
  array.layout.offset += range.begin * array.layout.strides[axis];
  array.layout.sizes[axis] = range.size();
  return array;
}

void emit(ScheduleBuilder& builder, const std::vector<Chunk>& chunks, const Array& result, Kernel kernel) {
  const Arrays inputs = inputsOf(chunks);
  const Arrays operands = joined(inputs, std::array{result});
  const auto primitives = mapped(chunks, [&](const Chunk& chunk) { return primitiveOf(chunk, operands); });
  const int threads = std::min(static_cast<int>(chunks.size()), builder.threads());
  size_t bytesPerThread = 0;
  for (const Chunk& chunk : chunks) {
    bytesPerThread = std::max(bytesPerThread, alignUp(chunk.descriptor.scratchpad_desc().get_size()));
  }
  kernel.implementation =
      fmt::format("oneDNN {}, {} thread{}", chunks[0].descriptor.impl_info_str(), threads, threads > 1 ? "s" : "");
  kernel.scratchBytes = bytesPerThread * threads;
  kernel.instantiate = [=] {
    const std::vector<Call> calls(primitives.begin(), primitives.end());
    return [=](std::span<std::byte* const> addresses, std::byte* scratch) {
      const FlushDenormals flush;
      parallelFor(std::ssize(calls), threads,
                  [&](int64_t chunk, int thread) { calls[chunk](addresses, scratch + (thread * bytesPerThread)); });
    };
  };
  builder.emit(std::move(kernel), inputs, {result});
}

int64_t floatsOf(const dnnl::memory::desc& form) { return static_cast<int64_t>(form.get_size() / sizeof(float)); }

Chunk reorder(const Array& source, const dnnl::memory::desc& from, const Array& target, const dnnl::memory::desc& to) {
  return {dnnl::reorder::primitive_desc(engine(), from, engine(), to, baseAttributes()),
          {{DNNL_ARG_FROM, source}},
          {DNNL_ARG_TO, target}};
}

Array PackedCopies::in(const dnnl::memory::desc& form) {
  const auto known = std::ranges::find(copies_, form, &decltype(copies_)::value_type::first);
  if (known != copies_.end()) return known->second;

  constexpr int64_t kFloatsPerThread = 1 << 15;
  const auto [from, source] = copies_.front();
  const Array packed = builder_->allocate(DType::f32, Layout::rowMajor({floatsOf(form)}));
  const int64_t rows = form.get_dims()[0];
  const int64_t block = blockOfFirstAxis(form);
  const int64_t count =
      std::clamp<int64_t>(std::min(floatsOf(form) / kFloatsPerThread, rows / block), 1, builder_->threads());
  std::vector<Chunk> chunks;
  for (int64_t i = 0; i < count; ++i) {
    const Interval range = share(rows, i, count, block);
    chunks.push_back(reorder(source, slicedForm(from, range), packed, slicedForm(form, range)));
  }
  emit(*builder_, chunks, packed,
       {.signature = [from, form] { return "reorder " + signatureOf(from) + signatureOf(form); }});
  copies_.emplace_back(form, packed);
  return packed;
}

}  // namespace dodiff::onednn
