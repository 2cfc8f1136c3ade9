#include <algorithm>

#include <fmt/ranges.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/type.h"
#include "runtime/api/overlap.h"
#include "runtime/api/stateful_graph.h"
#include "runtime/c_api/tensors.h"

namespace dodiff::c_api {
namespace {

using Names = std::vector<std::string>;
using Outputs = std::span<dodiff_named_tensor>;

size_t indexIn(const Names& names, std::string_view name) { return std::ranges::find(names, name) - names.begin(); }

std::vector<Tensor> inputsInOrder(const dodiff_executable& executable, TensorMap given) {
  const Names& names = executable.compiled.inputNames();
  std::vector<Tensor> inputs;
  for (const std::string& name : names) {
    auto input = given.extract(name);
    if (!input) fail("the input {:?} was not given; the inputs are {}", name, names);
    inputs.push_back(std::move(input.mapped()));
  }
  for (const std::string& name : executable.ignoredInputs) given.erase(name);
  if (!given.empty()) fail("{:?} is no input; the inputs are {}", given.begin()->first, names);
  return inputs;
}

/// Where each output that the caller asks for stands among `names`.
std::vector<size_t> placesOf(Outputs outputs, const Names& names) {
  std::vector<size_t> places;
  for (const dodiff_named_tensor& output : outputs) {
    const std::string_view name = nameOf(output, "outputs");
    const size_t place = indexIn(names, name);
    if (place == names.size()) fail("{:?} is no output; the outputs are {}", name, names);
    if (std::ranges::count(places, place) > 0) throw InvalidArgument("outputs", fmt::format("has {:?} twice", name));
    places.push_back(place);
  }
  return places;
}

/// The memory that the caller has given for one output. Throws unless that output alone may write it.
Tensor memoryFor(const dodiff_named_tensor& output, std::span<const Tensor> others) {
  const dodiff_tensor& tensor = checked(output.tensor, output.name);
  if (tensor.isReadOnly) throw InvalidArgument(output.name, "is read-only");
  if (std::ranges::any_of(others, [&](const Tensor& other) { return overlap(tensor.view, other); }))
    throw InvalidArgument(output.name, "shares its memory with another output");
  return tensor.view;
}

/// Hands out all results that the caller has given no memory for or, if it throws, none.
void handOut(Outputs outputs, std::vector<Tensor> results) {
  std::vector<std::unique_ptr<dodiff_tensor>> made(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const dodiff_tensor* const given = outputs[i].tensor;
    if (given == nullptr) {
      made[i] = toHandle(std::move(results[i]));
    } else if (given->view.dataType() != results[i].dataType() || given->view.shape() != results[i].shape()) {
      // A run takes a tensor without elements for one that it may replace.
      fail("the output {:?} is {}, but the memory given for it is {}", outputs[i].name, Type::of(results[i]),
           Type::of(given->view));
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (made[i]) outputs[i].tensor = made[i].release();
  }
}

void run(const dodiff_executable& executable, TensorMap inputs, Outputs outputs) {
  const Names& names = executable.compiled.outputNames();
  const std::vector<size_t> places = placesOf(outputs, names);
  std::vector<Tensor> results(names.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].tensor != nullptr) results[places[i]] = memoryFor(outputs[i], results);
  }
  executable.compiled.run(inputsInOrder(executable, std::move(inputs)), results);
  handOut(outputs, mapped(places, [&](size_t place) { return std::move(results[place]); }));
}

void run(dodiff_session& session, const TensorMap& inputs, Outputs outputs) {
  const std::vector<size_t> places = placesOf(outputs, session.outputNames);
  for (const dodiff_named_tensor& output : outputs) {
    if (output.tensor != nullptr) throw InvalidArgument(output.name, "is not null, but a session makes its outputs");
  }
  TensorMap results = session.series.run(inputs);
  handOut(outputs, mapped(places, [&](size_t place) {
            const std::optional<std::string>& state = session.stateOfOutput[place];
            return state ? session.series.state(*state) : std::move(results.at(session.outputNames[place]));
          }));
}

dodiff_executable compile(const SameDiff& graph, const Names& outputs) {
  dodiff_executable executable{.compiled = outputs.empty() ? graph.compile(graph.outputs()) : graph.compile(outputs)};
  for (const SDVariable& input : graph.inputs()) {
    if (std::ranges::count(executable.compiled.inputNames(), input.name()) == 0)
      executable.ignoredInputs.push_back(input.name());
  }
  return executable;
}

dodiff_session startSession(const Executable& executable, const Names& outputs, const Names& inputs) {
  std::vector<Carry> carried;
  for (size_t i = 0; i < outputs.size(); ++i) carried.push_back({outputs[i], inputs[i]});
  dodiff_session session{.series = executable.session(carried), .outputNames = executable.outputNames()};
  session.stateOfOutput.resize(session.outputNames.size());
  for (const CarriedState& state : resolveCarries(carried, executable.outputNames(), executable.inputNames())) {
    session.stateOfOutput[state.output] = executable.inputNames()[state.input];
  }
  return session;
}

}  // namespace
}  // namespace dodiff::c_api

using namespace dodiff::c_api;

dodiff_status dodiff_executable_create(const dodiff_model* model, const char* const* outputs, size_t count,
                                       dodiff_executable** executable) {
  return guarded([&] {
    dodiff_executable*& result = required(executable, "executable");
    result = new dodiff_executable(compile(checked(model, "model").graph, textsOf(outputs, count, "outputs")));
  });
}

dodiff_status dodiff_executable_run(const dodiff_executable* executable, const dodiff_named_tensor* inputs,
                                    size_t inputCount, dodiff_named_tensor* outputs, size_t outputCount,
                                    const dodiff_cancel* cancel) {
  return guarded([&] {
    const Cancellable scope(cancel);
    run(checked(executable, "executable"), toTensorMap(inputs, inputCount, "inputs"),
        arrayOf(outputs, outputCount, "outputs"));
  });
}

dodiff_status dodiff_session_create(const dodiff_executable* executable, const char* const* outputs,
                                    const char* const* inputs, size_t count, dodiff_session** session) {
  return guarded([&] {
    dodiff_session*& result = required(session, "session");
    result = new dodiff_session(startSession(checked(executable, "executable").compiled,
                                             textsOf(outputs, count, "outputs"), textsOf(inputs, count, "inputs")));
  });
}

dodiff_status dodiff_session_copy(const dodiff_session* session, dodiff_session** copy) {
  return guarded([&] {
    dodiff_session*& result = required(copy, "copy");
    result = new dodiff_session(checked(session, "session"));
  });
}

dodiff_status dodiff_session_run(dodiff_session* session, const dodiff_named_tensor* inputs, size_t inputCount,
                                 dodiff_named_tensor* outputs, size_t outputCount, const dodiff_cancel* cancel) {
  return guarded([&] {
    const Cancellable scope(cancel);
    run(checked(session, "session"), toTensorMap(inputs, inputCount, "inputs"),
        arrayOf(outputs, outputCount, "outputs"));
  });
}

dodiff_status dodiff_session_truncate(dodiff_session* session, int64_t length) {
  return guarded([&] { checked(session, "session").series.truncate(length); });
}
