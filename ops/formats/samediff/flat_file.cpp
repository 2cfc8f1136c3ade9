#include "ops/formats/samediff/flat_file.h"

#include <algorithm>
#include <map>

#include "graph/io/raw_tensor.h"
#include "graph/support/fail.h"
#include "graph/tensor/layout.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/type.h"
#include "ops/formats/samediff/import.h"

namespace dodiff {
namespace {

flatbuffers::Verifier verifierOf(std::span<const std::byte> bytes) {
  const size_t size = std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  flatbuffers::Verifier::Options options;
  // Each table takes at least the offset of its layout and the one that points to it.
  options.max_tables = static_cast<flatbuffers::uoffset_t>(size / (2 * sizeof(flatbuffers::uoffset_t)));
  return flatbuffers::Verifier(reinterpret_cast<const uint8_t*>(bytes.data()), size, options);
}

template <class Root>
const Root& verified(std::span<const std::byte> bytes) {
  if (!verifierOf(bytes).VerifyBuffer<Root>(nullptr)) fail("the file is cut off, damaged, or not a SameDiff model");
  return *flatbuffers::GetRoot<Root>(bytes.data());
}

/// The strides that the array claims have to be those of its order.
Layout layoutOf(const Sizes& description) {
  constexpr int64_t kIsEmpty = 8;
  constexpr size_t kOtherItems = 4;
  const size_t rank = (std::max(description.size(), kOtherItems) - kOtherItems) / 2;
  if (description.size() != (2 * rank) + kOtherItems || std::cmp_not_equal(description[0], rank)) {
    fail("the description of its shape is damaged");
  }
  const std::span items = std::span(description).subspan(1);
  const Sizes sizes(items.begin(), items.begin() + static_cast<ptrdiff_t>(rank));
  const Sizes strides(items.begin() + static_cast<ptrdiff_t>(rank), items.begin() + static_cast<ptrdiff_t>(2 * rank));
  if (checkedElementCount(sizes) == 0) return Layout::rowMajor(sizes);
  if ((items[2 * rank] & kIsEmpty) != 0) return Layout::rowMajor({0});

  std::vector<size_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (description.back() == 'f') std::ranges::reverse(order);
  const Layout layout = Layout::packed(sizes, order);
  if (!sameAddresses(layout, {sizes, strides})) {
    fail("its strides {} leave gaps in its shape {}", toString(strides), toString(sizes));
  }
  return layout;
}

void swapBytes(Tensor& tensor) {
  const size_t width = byteSize(tensor.dataType());
  const std::span<std::byte> bytes = tensor.mutableBytes();
  for (size_t at = 0; at < bytes.size(); at += width) std::ranges::reverse(bytes.subspan(at, width));
}

}  // namespace

bool looksLikeSameDiff(std::span<const std::byte> bytes) {
  // The root table is written last, which puts it at the front.
  constexpr size_t kFront = 256;
  flatbuffers::Verifier verifier = verifierOf(bytes);
  const size_t offset = verifier.VerifyOffset<flatbuffers::uoffset_t>(0);
  if (offset == 0 || offset > kFront) return false;
  const auto* root = flatbuffers::GetRoot<flatbuffers::Table>(bytes.data());
  return root->VerifyTableStart(verifier) && root->CheckField(nd4j::flat::Graph::VT_VARIABLES) &&
         root->CheckField(nd4j::flat::Graph::VT_NODES);
}

namespace nd4j {

const flat::Graph& verifiedGraph(std::span<const std::byte> bytes) {
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) fail("a SameDiff file holds less than 2 GiB");
  // The slots of such old files mean other things, so they would seem damaged.
  for (const flat::NodeOutline* node : tablesOf(verified<flat::Outline>(bytes).nodes())) {
    if (!reinterpret_cast<const flatbuffers::Table*>(node)->CheckField(flat::Node::VT_OP)) {
      fail("the file is from before SameDiff stored the names of its ops; save the model again with a newer SameDiff");
    }
  }
  return verified<flat::Graph>(bytes);
}

bool isStringType(int64_t number) {
  constexpr int64_t kUtf8 = 50;
  constexpr int64_t kUtf32 = 52;
  return number >= kUtf8 && number <= kUtf32;
}

DType elementType(int64_t number) {
  using enum DType;
  static const std::map<int64_t, DType> types = {{1, boolean}, {3, f16},  {5, f32},  {6, f64}, {7, i8},
                                                 {8, i16},     {9, i32},  {10, i64}, {11, u8}, {12, u16},
                                                 {13, u32},    {14, u64}, {17, bf16}};
  if (const auto found = types.find(number); found != types.end()) return found->second;
  if (isStringType(number)) fail("strings are not supported");
  fail("the element type number {} is not supported", number);
}

Tensor ArrayReader::read(const flat::Array& array) {
  const DType dtype = elementType(array.dtype());
  const Layout layout = layoutOf(itemsOf<int64_t>(array.layout()));
  if (elementCount(layout.sizes) == 0) return Tensor::zeros(dtype, layout.sizes);
  const std::span<const std::byte> bytes = std::as_bytes(
      array.bytes() != nullptr ? std::span(array.bytes()->data(), array.bytes()->size()) : std::span<const uint8_t>());
  checkLimit(&Limits::unpackedBytes, bytesRead_ += bytes.size(), "the file's arrays would take");

  Tensor stored = tensorFromBytes(dtype, layout.sizes, bytes);
  if (array.is_big_endian()) swapBytes(stored);
  if (layout.isRowMajor()) return stored;
  Tensor tensor = Tensor::uninitialized(dtype, layout.sizes);
  copyElements(dtype, stored.bytes().data(), layout, tensor.mutableBytes().data(), Layout::rowMajor(layout.sizes));
  return tensor;
}

}  // namespace nd4j
}  // namespace dodiff
