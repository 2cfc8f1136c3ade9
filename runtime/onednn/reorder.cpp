#include "runtime/onednn/reorder.h"

namespace dodiff::onednn {
namespace {

/// How many neighbours along axis 0 a blocked layout keeps together.
int64_t blockOfFirstAxis(const Descriptor& layout) {
  int64_t block = 1;
  for (int i = 0; i < layout.get_inner_nblks(); ++i)
    block *= layout.get_inner_idxs()[i] == 0 ? layout.get_inner_blks()[i] : 1;
  return block;
}

/// A range along axis 0. The result carries its own offset.
Descriptor sliced(const Descriptor& layout, Interval range) {
  Sizes sizes = layout.get_dims();
  if (range.size() == sizes[0]) return layout;
  Sizes starts(sizes.size());
  sizes[0] = range.size();
  starts[0] = range.begin;
  return layout.submemory_desc(sizes, starts);
}

std::string signatureOf(const Descriptor& layout) {
  std::string text = std::to_string(static_cast<int>(layout.get_data_type()));
  for (const dnnl::memory::dims& list : {layout.get_dims(), layout.get_padded_dims(), layout.get_strides(),
                                         layout.get_inner_blks(), layout.get_inner_idxs()}) {
    text += toString(list);
  }
  return text;
}

}  // namespace

dnnl::reorder::primitive_desc reorderOf(const Descriptor& from, const Descriptor& to) {
  const OneThread oneThread;
  return {engine(), from, engine(), to, baseAttributes()};
}

Array reordered(FragmentBuilder& builder, const Array& array, const Descriptor& from, const Descriptor& to) {
  constexpr double kFloatsPerThread = 1 << 15;
  const int64_t rows = to.get_dims()[0];
  const int64_t block = blockOfFirstAxis(to);
  const int64_t chunks = std::clamp<int64_t>(
      rows / block, 1, threadsFor(static_cast<double>(floatsOf(to)), kFloatsPerThread, builder.threads()));
  Work work{.inputArgs = {DNNL_ARG_FROM}, .resultArg = DNNL_ARG_TO};
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const Interval range = share(rows, chunk, chunks, block);
    work.chunks.push_back({Block{.primitive = work.primitives.size()}});
    work.primitives.push_back(reorderOf(sliced(from, range), sliced(to, range)));
  }
  work.signature = [from, to] { return "reorder " + signatureOf(from) + signatureOf(to); };
  const auto unpack = [from, to](std::span<std::byte* const> operands, std::byte*) {
    const OneThread oneThread;
    dnnl::memory plain(from, engine(), operands[0]);
    dnnl::memory packed(to, engine(), operands[1]);
    const dnnl::stream stream(engine());
    dnnl::reorder(packed, plain).execute(stream, packed, plain);
  };
  if (from.get_data_type() == to.get_data_type()) work.unpack = unpack;
  return emit(builder, std::move(work), {array}, Layout::rowMajor({floatsOf(to)}));
}

}  // namespace dodiff::onednn
