#include "tests/ops/case.h"

#include <fmt/ranges.h>

#include "graph/tensor/type.h"

namespace dodiff::test {

Input::Input(const Tensor& value) : dtype(value.dataType()), shape(toShape(value.shape())), literal(value) {}
Input::Input(DType type, Shape sizes, Domain range) : dtype(type), shape(std::move(sizes)), domain(range) {}

Input random(const Shape& shape, Domain domain) { return {DType::f32, shape, domain}; }
Input random(DType dtype, const Shape& shape, Domain domain) { return {dtype, shape, domain}; }

Input constant(Input input) {
  input.kind = Input::Kind::constant;
  return input;
}

Input withKnownSizes(Input input) {
  input.kind = Input::Kind::fedWithKnownSizes;
  return input;
}

Case& Case::gives(const Tensor& value) { return gives(std::vector{value}); }

Case& Case::gives(const std::vector<Tensor>& results) {
  values = results;
  return *this;
}

Case& Case::hasGradients(const std::vector<Tensor>& expected) {
  gradients = expected;
  return *this;
}

Case& Case::hasGradients(const Tensor& weights, const std::vector<Tensor>& expected) {
  incoming = {weights};
  return hasGradients(expected);
}

Case& Case::atKink() {
  isSmooth = false;
  return *this;
}

Case& Case::onlyInF32() {
  takesOtherFloats = false;
  return *this;
}

Case& Case::fails(const std::string& text) {
  outcome = Outcome::failsToBuild;
  message = text;
  return *this;
}

Case& Case::failsToRun(const std::string& text) {
  outcome = Outcome::failsToRun;
  message = text;
  return *this;
}

std::string Case::describe() const {
  std::vector<Type> types;
  types.reserve(inputs.size());
  for (const Input& input : inputs) types.push_back({input.dtype, input.shape});
  return fmt::format("{}:{}: {:?} of {}", place.file_name(), place.line(), name, fmt::join(types, ", "));
}

Case& Table::add(const std::string& name, const Builder& build, const std::vector<Input>& inputs,
                 std::source_location place) {
  return rows.emplace_back(Case{name, build, inputs, place});
}

}  // namespace dodiff::test
