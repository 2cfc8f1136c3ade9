#include "ops/formats/onnx/containers/binding.h"

#include "graph/support/fail.h"
#include "ops/support/require.h"

namespace dodiff::onnx_ops {
namespace {

Binding uncheckedElement(const Optional& optional) {
  return std::visit([](const auto& element) { return Binding(element); }, optional.element);
}

}  // namespace

Optional asOptional(const Binding& binding) {
  if (const auto* tensor = std::get_if<SDVariable>(&binding)) return {*tensor};
  if (const auto* sequence = std::get_if<Sequence>(&binding)) return {*sequence};
  return std::get<Optional>(binding);
}

Binding elementOf(const Binding& binding) {
  const std::string message = "the optional has no element";
  const Optional optional = asOptional(binding);
  if (optional.isEmpty()) throw MissingElement(message);
  if (!optional.isPresent) return uncheckedElement(optional);
  return guardedBy(uncheckedElement(optional), assertAll(optional.isPresent, message));
}

SDVariable tensorOf(const Binding& binding, std::string_view what) {
  if (const auto* tensor = std::get_if<SDVariable>(&binding)) return *tensor;
  const Binding element = elementOf(binding);
  if (!std::holds_alternative<SDVariable>(element)) fail("{} is a sequence, where only a tensor can be", what);
  return std::get<SDVariable>(element);
}

Sequence sequenceOf(const Binding& binding, std::string_view what) {
  const auto* tensor = std::get_if<SDVariable>(&binding);
  if (tensor != nullptr && !*tensor) fail("{} is missing", what);
  Binding element = elementOf(binding);
  if (!std::holds_alternative<Sequence>(element)) fail("{} is a tensor, where only a sequence can be", what);
  return std::get<Sequence>(std::move(element));
}

Binding guardedBy(const Binding& binding, const SDVariable& token) {
  const Optional optional = asOptional(binding);
  if (optional.isEmpty()) return binding;
  if (optional.isPresent) return Optional{optional.element, guarded(optional.isPresent, token)};
  if (const auto* tensor = std::get_if<SDVariable>(&optional.element)) return afterCheck({*tensor}, token)[0];
  return std::get<Sequence>(optional.element).guardedBy(token);
}

}  // namespace dodiff::onnx_ops
