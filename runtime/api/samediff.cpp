// SameDiff's functions for building, inspecting and saving a graph.

#include "graph/io/files.h"
#include "graph/io/graph_file.h"
#include "graph/open_sizes.h"
#include "graph/print/print.h"
#include "graph/support/fail.h"
#include "graph/tensor/random.h"
#include "graph/walk.h"
#include "ops/formats/load.h"
#include "ops/formats/onnx/export/export.h"
#include "passes/input_shapes/input_shapes.h"
#include "runtime/api/dump.h"
#include "runtime/api/samediff_impl.h"

namespace dodiff {
namespace {

/// Adds a leaf only if its name is free. `add` is given the whole name, with the scope.
template <class Add>
SDVariable declare(Graph& graph, const std::string& name, const Add& add) {
  const std::string whole = name.empty() ? name : graph.scope + name;
  graph.names().checkAvailable(whole);
  return graph.handle(withContext([&] { return fmt::format("{:?}", whole); }, [&] { return add(whole); })).rename(name);
}

Model loadWithShapes(const std::filesystem::path& path, const LoadOptions& options) {
  const Model model = [&] {
    const OpenSizes open;
    return loadAnyModel(path, options);
  }();
  return withPath(path, [&] { return withInputShapes(model, options.shapes); });
}

}  // namespace

NameScope::NameScope(std::shared_ptr<Graph> graph, const std::string& name)
    : graph_(std::move(graph)), outer_(graph_->scope) {
  if (name.empty()) fail("a name scope needs a name");
  graph_->scope += name + '/';
}

NameScope::~NameScope() { graph_->scope = std::move(outer_); }

SameDiff::SameDiff() : impl_(std::make_shared<Impl>()) {}
SameDiff::SameDiff(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
SameDiff::SameDiff(SameDiff&&) noexcept = default;
SameDiff& SameDiff::operator=(SameDiff&&) noexcept = default;
SameDiff::~SameDiff() = default;

SameDiff SameDiff::load(const std::filesystem::path& path, const LoadOptions& options) {
  SameDiff sd;
  sd.impl_->model = options.shapes.empty() ? loadAnyModel(path, options) : loadWithShapes(path, options);
  sd.impl_->source = std::filesystem::absolute(path);
  sd.setSeed(sd.impl_->model.seed);
  return sd;
}

void SameDiff::save(const std::filesystem::path& path, const SaveOptions& options) const {
  withPath(path, [&] { checkExtension(FileKind::model, path); });
  if (extensionOf(path) == ".onnx") return exportOnnx(impl_->model, path, options);
  if (options.opset) withPath(path, [] { fail("only a .onnx file has an opset"); });
  Model model = impl_->model;
  for (size_t trainer = 0; trainer < model.setupCount(); ++trainer) model.setup(trainer).trainingState = nullptr;
  saveModel(model, path);
}

Metadata SameDiff::getMetadata() const {
  const Annotations& annotations = impl_->model.annotations;
  Metadata metadata{annotations.graph.name, annotations.model.description, annotations.domain, annotations.version};
  for (const auto& [key, value] : annotations.model.properties) metadata.properties[key] = value;
  return metadata;
}

void SameDiff::setMetadata(const Metadata& metadata) {
  Annotations& annotations = impl_->model.annotations;
  annotations.graph.name = metadata.name;
  annotations.model.description = metadata.description;
  annotations.domain = metadata.domain;
  annotations.version = metadata.version;
  std::map<std::string, std::string> added = metadata.properties;
  Properties& properties = annotations.model.properties;
  for (const auto& [key, value] : std::exchange(properties, {})) {
    if (auto entry = added.extract(key)) properties.emplace_back(key, std::move(entry.mapped()));
  }
  properties.insert(properties.end(), added.begin(), added.end());
}

SDVariable SameDiff::placeHolder(const std::string& name, DType dtype, const Shape& shape) {
  return declare(impl_->graph(), name,
                 [&](const std::string&) { return impl_->graph().addPlaceholder({dtype, shape}); });
}

SDVariable SameDiff::var(const std::string& name, const Tensor& value) {
  return declare(impl_->graph(), name, [&](const std::string&) {
    return impl_->graph().addVariable(std::make_shared<StoredVariable>(value));
  });
}

SDVariable SameDiff::var(const std::string& name, DType dtype, const Sizes& shape, const WeightInit& init) {
  return declare(impl_->graph(), name, [&](const std::string& whole) {
    if (!init) fail("the initializer is an empty function");
    const Tensor value = init(shape, RandomStream(impl_->model.seed).fork(whole).bits(0));
    if (value.shape() != shape) fail("the initializer made {} for the shape {}", Type::of(value), toString(shape));
    return impl_->graph().addVariable(std::make_shared<StoredVariable>(value.castTo(dtype)));
  });
}

SDVariable SameDiff::constant(const std::string& name, const Tensor& value) {
  return declare(impl_->graph(), name, [&](const std::string&) { return impl_->graph().addConstant(value); });
}

SDVariable SameDiff::constant(const Tensor& value) { return impl_->graph().handle(impl_->graph().addConstant(value)); }

NameScope SameDiff::withNameScope(const std::string& name) { return {impl_->model.graph, name}; }

bool SameDiff::hasVariable(const std::string& name) const { return impl_->graph().names().find(name).has_value(); }

SDVariable SameDiff::getVariable(const std::string& name) const {
  return impl_->graph().handle(impl_->graph().resolve(VariableRef(name)));
}

std::vector<SDVariable> SameDiff::variables(VariableType kind) const {
  std::vector<SDVariable> found;
  for (ValueId id = 0; id < impl_->graph().valueCount(); ++id) {
    if (const SDVariable variable = impl_->graph().handle(id); variable.getVariableType() == kind)
      found.push_back(variable);
  }
  return found;
}

std::vector<SDVariable> SameDiff::outputs() const { return impl_->graph().handles(defaultOutputs(impl_->graph())); }

void SameDiff::setOutputs(const VariableList& outputs) {
  impl_->graph().setOutputs(impl_->graph().resolve(outputs));
  impl_->reselectSteps();
}

std::string SameDiff::summary() const { return printSummary(impl_->model); }

std::string SameDiff::dump(const DumpOptions& options) const {
  return dumpModel(impl_->model, options, impl_->options);
}

void SameDiff::setSeed(uint64_t seed) {
  impl_->model.seed = seed;
  impl_->keys->restart(seed);
}

}  // namespace dodiff
