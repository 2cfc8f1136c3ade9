#include <algorithm>

#include <dodiff/grad.h>
#include <dodiff/shape.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "runtime/c_api/tensors.h"

namespace dodiff::c_api {
namespace {

std::vector<SDVariable> valuesInRole(const SameDiff& graph, int32_t role) {
  switch (role) {
    case DODIFF_INPUTS:
      return graph.inputs();
    case DODIFF_OUTPUTS:
      return graph.outputs();
    case DODIFF_VARIABLES:
      return graph.variables(VariableType::variable);
    default:
      throw InvalidArgument("role", fmt::format("has the unknown value {}", role));
  }
}

const std::vector<const char*>& lastingNames(const dodiff_model& model, const std::vector<SDVariable>& values) {
  const std::scoped_lock lock(model.nameListsMutex);
  auto& [names, pointers] =
      *model.nameLists.try_emplace(mapped(values, [](const SDVariable& value) { return value.name(); })).first;
  if (pointers.empty()) pointers = mapped(names, [](const std::string& name) { return name.c_str(); });
  return pointers;
}

CompileOptions withOption(CompileOptions options, const std::string& name, int64_t value) {
  const auto upTo = [&](int64_t most) {
    if (value < 0 || value > most) fail("the option {:?} goes from 0 to {}, and cannot be {}", name, most, value);
    return value;
  };
  if (name == "threads") {
    options.threads = static_cast<int>(upTo(CompileOptions::kMaxThreads));
  } else if (name == "memoryBudget") {
    options.memoryBudget = upTo(INT64_MAX);
  } else if (name == "mixedPrecision") {
    options.mixedPrecision = upTo(1) == 1;
  } else if (name == "optimize") {
    options.optimize = upTo(1) == 1;
  } else {
    fail("there is no option {:?}; the options are seed, threads, memoryBudget, mixedPrecision and optimize", name);
  }
  return options;
}

std::vector<SDVariable> derivativesOf(int32_t kind, const SDVariable& y, const std::vector<SDVariable>& xs) {
  switch (kind) {
    case DODIFF_GRADIENT:
      return gradients(y, xs);
    case DODIFF_JACOBIAN:
      return mapped(xs, [&](const SDVariable& x) { return jacobian(y, x); });
    case DODIFF_HESSIAN:
      return mapped(xs, [&](const SDVariable& x) { return hessian(y, x); });
    default:
      throw InvalidArgument("derivative", fmt::format("has the unknown value {}", kind));
  }
}

void checkNewNames(const SameDiff& graph, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (name.empty()) fail("the name of a derivative cannot be empty");
    if (graph.hasVariable(name) || std::ranges::count(names, name) > 1) fail("the name {:?} is taken", name);
  }
}

void differentiate(SameDiff& graph, int32_t kind, const std::string& y, const std::vector<std::string>& xs,
                   const std::vector<std::string>& names) {
  checkNewNames(graph, names);
  // By default, they would be whatever no op reads: not y any more, and any derivative from before a failure.
  std::vector<SDVariable> outputs = graph.outputs();
  graph.setOutputs(outputs);
  const std::vector<SDVariable> derivatives =
      derivativesOf(kind, graph.getVariable(y), mapped(xs, [&](const std::string& x) { return graph.getVariable(x); }));
  // One value may be the derivative by several.
  for (size_t i = 0; i < names.size(); ++i) outputs.push_back(identity(derivatives[i]).rename(names[i]));
  graph.setOutputs(outputs);
}

}  // namespace
}  // namespace dodiff::c_api

using namespace dodiff;
using namespace dodiff::c_api;

dodiff_status dodiff_model_load(const char* path, const dodiff_cancel* cancel, dodiff_model** model) {
  return guarded([&] {
    dodiff_model*& result = required(model, "model");
    const Cancellable scope(cancel);
    result = new dodiff_model{.graph = SameDiff::load(textOf(path, "path"))};
  });
}

dodiff_status dodiff_model_save(const dodiff_model* model, const char* path) {
  return guarded([&] { checked(model, "model").graph.save(textOf(path, "path")); });
}

dodiff_status dodiff_model_names(const dodiff_model* model, int32_t role, const char* const** names, size_t* count) {
  return guarded([&] {
    const char* const*& first = required(names, "names");
    size_t& size = required(count, "count");
    const std::vector<SDVariable> values = valuesInRole(checked(model, "model").graph, role);
    first = lastingNames(*model, values).data();
    size = values.size();
  });
}

dodiff_status dodiff_model_type(const dodiff_model* model, const char* name, dodiff_type* type) {
  return guarded(
      [&] { required(type, "type") = typeOf(checked(model, "model").graph.getVariable(textOf(name, "name"))); });
}

dodiff_status dodiff_model_get(const dodiff_model* model, const char* name, dodiff_tensor** value) {
  return guarded([&] {
    dodiff_tensor*& result = required(value, "value");
    result = toHandle(checked(model, "model").graph.getArrForVarName(textOf(name, "name"))).release();
  });
}

dodiff_status dodiff_model_set(dodiff_model* model, const char* name, const dodiff_tensor* value) {
  return guarded(
      [&] { checked(model, "model").graph.getVariable(textOf(name, "name")).setArray(readOnly(value, "value")); });
}

dodiff_status dodiff_model_set_option(dodiff_model* model, const char* name, int64_t value) {
  return guarded([&] {
    SameDiff& graph = checked(model, "model").graph;
    const std::string option = textOf(name, "name");
    if (option == "seed") return graph.setSeed(value);
    model->options = withOption(model->options, option, value);
    graph.setCompileOptions(model->options);
  });
}

dodiff_status dodiff_model_differentiate(dodiff_model* model, int32_t derivative, const char* y, const char* const* xs,
                                         const char* const* names, size_t count) {
  return guarded([&] {
    differentiate(checked(model, "model").graph, derivative, textOf(y, "y"), textsOf(xs, count, "xs"),
                  textsOf(names, count, "names"));
  });
}
