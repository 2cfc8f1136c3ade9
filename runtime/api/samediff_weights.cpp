// SameDiff's functions for files of weights.

#include <algorithm>

#include <dodiff/array_io.h>

#include "graph/io/files.h"
#include "graph/model/model_copy.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "runtime/api/samediff_impl.h"
#include "runtime/weights/matching.h"

namespace dodiff {
namespace {

namespace fs = std::filesystem;

/// A folder stands for the checkpoint in it, as Hugging Face's libraries name that.
fs::path checkpointAt(const fs::path& path) {
  std::error_code ignored;
  if (!is_directory(path, ignored)) return path;
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (exists(path / name, ignored)) return path / name;
  }
  fail("{}: the folder has neither a model.safetensors nor a model.safetensors.index.json", path.string());
}

LazyArrays openCheckpoint(const fs::path& path) {
  const std::string extension = extensionOf(path);
  if (extension == ".json") return withPath(path, [&] { return openShardedSafetensors(path); });
  if (extension == ".safetensors") return withPath(path, [&] { return openSafetensors(path); });
  if (extension == ".npz") return asLazyArrays(loadArrays(path));
  fail("{}: weights are read from .safetensors, from the index.json of its shards, or from .npz", path.string());
}

/// Collects the arrays that a file of a model's weights holds.
class SavedArrays {
 public:
  SavedArrays(const Graph& graph, const SaveWeightsOptions& options) : graph_(graph), options_(options) {
    std::vector<KeyedWeight> weights = keyedWeights(graph, options.only, options.exclude);
    std::erase_if(weights, [](const KeyedWeight& weight) { return !weight.isChosen || !weight.isExpected; });
    // Those that have only their name come first, since the others can fall back on theirs.
    std::ranges::stable_partition(weights, [&](const KeyedWeight& w) { return w.label() == graph.name(w.value); });
    for (const KeyedWeight& weight : weights) {
      if (!add(weight.value, weight.forms[0]) && !add(weight.value, {{graph.name(weight.value)}}))
        fail("two weights that differ would be saved as {:?}", nameInFile(weight.label()));
    }
    for (const KeyedWeight& weight : weights) {
      for (const StoredForm& tied : std::span(weight.forms).subspan(1)) {
        if (!arrays.contains(nameInFile(tied.keys[0]))) add(weight.value, tied);
      }
    }
  }

  LazyArrays arrays;

 private:
  std::string nameInFile(const std::string& key) const { return options_.rename ? options_.rename(key) : key; }

  /// Returns false if a key is taken by other contents.
  bool add(ValueId value, const StoredForm& form) {
    Type type = form.arrayType(graph_.type(value));
    if (isFloat(type.dtype)) type.dtype = options_.dtype.value_or(type.dtype);
    for (size_t part = 0; part < form.keys.size(); ++part) {
      const auto read = [&graph = graph_, value, form, part, dtype = type.dtype] {
        checkCancelled();
        const Tensor array = form.arrayOf(contentsOf(graph.value(value)), part);
        if (!isWithinRange(array, dtype)) fail("{:?} has numbers that are too large for {}", form.keys[part], dtype);
        return array.castTo(dtype);
      };
      const std::string name = nameInFile(form.keys[part]);
      if (name.empty()) continue;
      const auto [entry, isNew] = arrays.emplace(name, LazyArray{type, read});
      if (!isNew && !identical(entry->second.read(), read())) return false;
    }
    return true;
  }

  const Graph& graph_;
  const SaveWeightsOptions& options_;
};

}  // namespace

WeightReport SameDiff::loadWeights(const fs::path& path, const LoadWeightsOptions& options) {
  const fs::path file = checkpointAt(path);
  const LazyArrays arrays = openCheckpoint(file);
  return withPath(file, [&] {
    const Graph& graph = impl_->graph();
    const auto [assignments, report] = matchWeights(graph, arrays, options);
    // The graph may refuse a constant, so those go first.
    std::map<ValueId, Value> constants;
    for (const Assignment& assignment : assignments) {
      const Value& old = graph.value(assignment.value);
      if (old.variable) continue;
      if (Tensor next = assignment.read(graph); !identical(next, *old.constant))
        constants[assignment.value] = {.type = old.type, .constant = std::move(next)};
    }
    impl_->setLeaves(constants);
    // One by one, so that each old value is freed before the next is read.
    for (const Assignment& assignment : assignments) {
      if (const auto& variable = graph.value(assignment.value).variable) variable->set(assignment.read(graph));
    }
    return report;
  });
}

void SameDiff::saveWeights(const fs::path& path, const SaveWeightsOptions& options) const {
  LazyArrays arrays;
  withPath(path, [&] {
    checkExtension(FileKind::arrays, path);
    if (options.dtype && !isFloat(*options.dtype)) fail("weights cannot be stored as {}", *options.dtype);
    arrays = SavedArrays(impl_->graph(), options).arrays;
    if (arrays.empty()) fail("there are no weights to save");
  });
  // Hugging Face's libraries ask for this metadata.
  if (extensionOf(path) == ".safetensors")
    return withPath(path, [&] { saveSafetensors(arrays, path, {{"format", "pt"}}); });
  saveArrays(withPath(path, [&] { return readAll(arrays); }), path);
}

}  // namespace dodiff
