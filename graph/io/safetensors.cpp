#include "graph/io/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>

#include <nlohmann/json.hpp>

#include "graph/io/atomic_file.h"
#include "graph/io/input_file.h"
#include "graph/io/raw_tensor.h"
#include "graph/support/fail.h"
#include "graph/tensor/memory.h"

namespace dodiff {
namespace {

using nlohmann::json;

/// In the order of DType.
constexpr std::array<std::string_view, 13> kTypeNames = {"BOOL", "I8",  "I16", "I32",  "I64", "U8", "U16",
                                                         "U32",  "U64", "F16", "BF16", "F32", "F64"};
constexpr std::string_view kMetadata = "__metadata__";

/// The JSON library would also convert a fraction, or a number of any size.
Sizes integersIn(const json& entry, const char* key) {
  const json& list = entry.at(key);
  const auto isInteger = [](const json& item) { return item.is_number_integer(); };
  if (!list.is_array() || !std::ranges::all_of(list, isInteger)) {
    fail("the header is damaged: {:?} is not a list of integers", key);
  }
  return list.get<Sizes>();
}

DType typeIn(const json& entry) {
  const auto name = entry.at("dtype").get<std::string>();
  const auto* type = std::ranges::find(kTypeNames, name);
  if (type == kTypeNames.end()) fail("the element type {:?} is not supported", name);
  return static_cast<DType>(type - kTypeNames.begin());
}

/// The entry's offsets count from `dataStart`.
LazyArray openArray(const json& entry, const std::shared_ptr<const InputFile>& file, uint64_t dataStart) {
  const DType dtype = typeIn(entry);
  const Sizes shape = integersIn(entry, "shape");
  const Sizes offsets = integersIn(entry, "data_offsets");
  if (offsets.size() != 2) fail("the header is damaged: it gives {} offsets, not 2", offsets.size());
  const int64_t begin = offsets[0];
  const int64_t end = offsets[1];
  if (begin < 0 || begin > end || std::cmp_greater(end, file->size() - dataStart)) {
    fail("the file is cut off or damaged: it lacks bytes {} to {}", begin, end);
  }
  checkByteCount(dtype, shape, end - begin);
  return {{dtype, toShape(shape)}, [=] { return file->readTensor(dtype, shape, dataStart + begin); }};
}

size_t bytesOfArray(const LazyArray& array) { return byteCount(array.type.dtype, array.type.sizes()); }

/// The widest elements come first, which aligns all arrays without gaps. The format allows none.
std::vector<const LazyArrays::value_type*> inFileOrder(const LazyArrays& arrays) {
  std::vector<const LazyArrays::value_type*> order;
  for (const auto& array : arrays) order.push_back(&array);
  std::ranges::stable_sort(order, std::greater{}, [](const auto* array) { return byteSize(array->second.type.dtype); });
  return order;
}

}  // namespace

LazyArrays asLazyArrays(const TensorMap& tensors) {
  LazyArrays arrays;
  for (const auto& [name, tensor] : tensors) arrays[name] = {Type::of(tensor), [tensor] { return tensor; }};
  return arrays;
}

TensorMap readAll(const LazyArrays& arrays) {
  TensorMap tensors;
  for (const auto& [name, array] : arrays) tensors[name] = array.read();
  return tensors;
}

LazyArrays openSafetensors(const std::filesystem::path& path, const LoadOptions& options) try {
  const auto file = std::make_shared<const InputFile>(path, options);
  uint64_t length = 0;
  if (file->size() >= sizeof length) std::memcpy(&length, file->readString(0, sizeof length).data(), sizeof length);
  if (length == 0 || length > file->size() - sizeof length) fail("the file is cut off or not in safetensors");
  checkFitsInMemory(length);

  const json header = json::parse(file->readString(sizeof length, length));
  const uint64_t dataStart = sizeof length + length;
  LazyArrays arrays;
  size_t total = 0;
  for (const auto& [name, entry] : header.get_ref<const json::object_t&>()) {
    if (name == kMetadata) continue;
    const LazyArray& array = arrays[name] =
        withContext([&] { return fmt::format("array {:?}", name); }, [&] { return openArray(entry, file, dataStart); });
    // With overlapping arrays, a small file could fill the memory.
    total += bytesOfArray(array);
    if (total > file->size() - dataStart) fail("the file is damaged: its arrays overlap");
  }
  return arrays;
} catch (const json::exception& error) {
  fail("the header is damaged: {}", error.what());
}

LazyArrays openShardedSafetensors(const std::filesystem::path& index) try {
  const json contents = json::parse(InputFile(index).readAll());
  if (!contents.contains("weight_map")) fail("the file is not the index of a checkpoint: it has no \"weight_map\"");
  std::map<std::string, LazyArrays> shards;
  LazyArrays arrays;
  for (const auto& [name, entry] : contents.at("weight_map").get_ref<const json::object_t&>()) {
    const auto shard = entry.get<std::string>();
    if (shard.find('/') != std::string::npos) fail("the shard {:?} does not lie beside its index", shard);
    if (!shards.contains(shard))
      shards[shard] = withPath(shard, [&] { return openSafetensors(index.parent_path() / shard); });
    if (!shards[shard].contains(name)) fail("the shard {:?} lacks the array {:?}", shard, name);
    arrays[name] = shards[shard][name];
  }
  return arrays;
} catch (const json::exception& error) {
  fail("the index is damaged: {}", error.what());
}

TensorMap loadSafetensors(const std::filesystem::path& path, const LoadOptions& options) {
  if (!options.memoryMap) checkFitsInMemory(InputFile(path).size());
  return readAll(openSafetensors(path, options));
}

void saveSafetensors(const LazyArrays& arrays, const std::filesystem::path& path,
                     const std::map<std::string, std::string>& metadata) try {
  if (arrays.contains(std::string(kMetadata))) fail("the format keeps the name {:?} for itself", kMetadata);
  const auto order = inFileOrder(arrays);
  json header = json::object();
  if (!metadata.empty()) header[std::string(kMetadata)] = metadata;
  size_t offset = 0;
  for (const auto* array : order) {
    const auto& [name, lazy] = *array;
    header[name] = {{"dtype", kTypeNames.at(static_cast<size_t>(lazy.type.dtype))},
                    {"shape", lazy.type.sizes()},
                    {"data_offsets", {offset, offset + bytesOfArray(lazy)}}};
    offset += bytesOfArray(lazy);
  }
  std::string text = header.dump();
  text.resize(alignUp(sizeof(uint64_t) + text.size()) - sizeof(uint64_t), ' ');

  AtomicFile file(path);
  file.write(asText(Tensor::scalar<uint64_t>(text.size()).bytes()));
  file.write(text);
  for (const auto* array : order) file.write(asText(array->second.read().bytes()));
  file.commit();
} catch (const json::exception& error) {
  fail("cannot write the header: {}", error.what());
}

}  // namespace dodiff
