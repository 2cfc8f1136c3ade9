#include "tests/ops/trial.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/tensor/random.h"

namespace dodiff::test {
namespace {

/// The names get sizes from `least` up, each another, so that axes that are mixed up do not fit by chance.
std::vector<Sizes> inputSizes(const Case& row, int64_t least) {
  SizeValues values;
  std::vector<Sizes> shapes;
  for (const Input& input : row.inputs) {
    Sizes& sizes = shapes.emplace_back();
    for (const Dim& dim : input.shape) {
      if (const std::optional<std::string> name = dim.name()) values.try_emplace(*name, least + std::ssize(values));
      sizes.push_back(valueOf(dim, values).value_or(-1));
    }
  }
  return shapes;
}

std::vector<Tensor> inputValues(const Case& row, const std::vector<Sizes>& shapes) {
  const RandomStream seeds = RandomStream(0).fork(row.name);
  std::vector<Tensor> values;
  for (size_t i = 0; const Input& input : row.inputs) {
    values.push_back(input.literal ? *input.literal
                                   : randomTensor(input.dtype, shapes[i], seeds.bits(i), input.domain));
    ++i;
  }
  return values;
}

/// The number of elements of the largest value in the row's graph.
int64_t largestCount(const Case& row, const std::vector<Sizes>& shapes) {
  Graph graph;
  ValueIds inputs;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Input& input = row.inputs[i];
    inputs.push_back(input.literal && input.kind == Input::Kind::constant
                         ? graph.addConstant(*input.literal)
                         : graph.addPlaceholder({input.dtype, toShape(shapes[i])}));
  }
  row.build(graph.handles(inputs));
  int64_t largest = 0;
  for (ValueId id = 0; id < graph.valueCount(); ++id) {
    if (graph.type(id).isConcrete()) largest = std::max(largest, elementCount(graph.type(id).sizes()));
  }
  return largest;
}

}  // namespace

std::vector<Tensor> smallInputs(const Case& row) { return inputValues(row, inputSizes(row, 2)); }

std::vector<Tensor> largeInputs(const Case& row) {
  if (inputSizes(row, 2) == inputSizes(row, 3)) return {};
  // The first size is odd, so that vectors leave a tail. A row whose tensors are all empty never gets large.
  int64_t least = 5;
  while (least < kLargeCount && largestCount(row, inputSizes(row, least)) < kLargeCount)
    least = (least + 2 + (least / 8)) | 1;
  return inputValues(row, inputSizes(row, least));
}

std::vector<DType> floatTypesOf(const Case& row) {
  if (!row.takesOtherFloats || std::ranges::count(row.inputs, DType::f32, &Input::dtype) == 0) return {DType::f32};
  return {DType::f32, DType::f64, DType::f16, DType::bf16};
}

std::vector<Tensor> retyped(const Case& row, std::vector<Tensor> values, DType dtype) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (row.inputs[i].dtype == DType::f32) values[i] = values[i].castTo(dtype);
  }
  return values;
}

Trial::Trial(const Case& row, const std::vector<Tensor>& values, Declaration declaration) {
  Variables inputs;
  for (size_t i = 0; i < values.size(); ++i) {
    inputs.push_back(declare(row.inputs[i], values[i], fmt::format("x{}", i), declaration));
  }
  function_.outputs = row.build(inputs);
}

SDVariable Trial::declare(const Input& input, const Tensor& value, const std::string& name, Declaration declaration) {
  using enum Declaration;
  if (input.kind == Input::Kind::constant) return sameDiff_.constant(name, value);
  if (declaration == weights && !function_.inputs.empty()) return sameDiff_.var(name, value);

  Shape shape = toShape(value.shape());
  if (input.kind == Input::Kind::fed && (declaration == nameForEachAxis || declaration == nameForEachSize)) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t size = value.shape()[axis];
      const std::string sizeName =
          declaration == nameForEachAxis ? fmt::format("{}_{}", name, axis) : fmt::format("size{}", size);
      shape[axis] = sizeName;
      sizeValues_[sizeName] = size;
    }
  }
  function_.arguments.push_back(value);
  return function_.inputs.emplace_back(sameDiff_.placeHolder(name, value.dataType(), shape));
}

Function Trial::withGradients() const {
  if (!isDifferentiable(function_)) return function_;
  Function both = gradientOf(function_, randomIncoming(function_));
  both.outputs.insert(both.outputs.begin(), function_.outputs.begin(), function_.outputs.end());
  return both;
}

std::vector<Tensor> Trial::runOptimized(const Function& function, Kernels kernels) const {
  sameDiff_.setCompileOptions({.kernels = kernels});
  const TensorMap named = sameDiff_.output(function.feeds(), function.outputs);
  std::vector<Tensor> results;
  for (const SDVariable& output : function.outputs) results.push_back(named.at(output.name()));
  return results;
}

}  // namespace dodiff::test
