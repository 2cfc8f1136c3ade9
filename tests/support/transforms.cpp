#include "tests/support/transforms.h"

#include <algorithm>
#include <cmath>

#include <dodiff/grad.h>
#include <dodiff/shape.h>
#include <dodiff/vmap.h>

#include "graph/build.h"
#include "graph/tensor/convert.h"
#include "graph/walk.h"
#include "ops/control_flow/body.h"
#include "ops/support/family.h"
#include "tests/support/tensors.h"

namespace dodiff::test {
namespace {

using Tensors = std::vector<Tensor>;

constexpr int64_t kExamples = 3;
constexpr int kMostSteps = 20000;

struct InnerProduct {
  InnerProduct(const Tensors& a, const Tensors& b) {
    for (size_t i = 0; i < a.size(); ++i) {
      if (a[i].shape() != b.at(i).shape()) fail("got {} for {}", Type::of(a[i]), Type::of(b[i]));
      const std::vector<double> factors = toVector<double>(b[i]);
      for (size_t j = 0; const double element : toVector<double>(a[i])) {
        total += element * factors[j];
        magnitude += std::fabs(element * factors[j++]);
      }
      precision = std::max(precision, toleranceOf(a[i].dataType()).relative);
    }
  }

  double total = 0;
  double magnitude = 0;
  double precision = 0;
};

Tensor rotated(const Tensor& tensor, int64_t count) {
  Tensor result = Tensor::uninitialized(tensor.dataType(), tensor.shape());
  const size_t bytes = tensor.size() == 0 ? 0 : count % tensor.size() * byteSize(tensor.dataType());
  std::ranges::rotate_copy(tensor.bytes(), tensor.bytes().begin() + bytes, result.mutableBytes().begin());
  return result;
}

Tensor shrunk(const Tensor& tensor, int64_t count) {
  if (!isFloat(tensor.dataType())) return tensor;
  const auto scaled = [&](double x) { return x * (1 - (static_cast<double>(count) / 16)); };
  return tensorOf(tensor.dataType(), tensor.shape(), mapped(toVector<double>(tensor), scaled));
}

/// Throws if its loops take many steps, since they may never end on other arguments than they were made for.
Tensors evaluateBriefly(const Function& function) {
  int steps = 0;
  EvalContext::RegionRunner runRegion;
  const auto runnerFor = [&](const Graph& graph) -> NodeRunner {
    return [&](const Node& node, std::span<const Tensor> operands) {
      return evaluateNode(graph, node, operands, runRegion);
    };
  };
  runRegion = [&](const Region& region, std::span<const Tensor> arguments) {
    if (++steps > kMostSteps) fail("it takes too many steps");
    return evaluate(*region, arguments, runnerFor(*region));
  };
  return function.evaluate(runnerFor(function.graph()));
}

using Variation = Tensor (*)(const Tensor&, int64_t example);

/// The stacked arguments and then the stacked results. Throws if an example fails or they cannot be stacked.
Tensors loopOverExamples(const Function& function, const std::vector<bool>& isMapped, Variation vary) {
  std::vector<Tensors> columns(function.inputs.size() + function.outputs.size());
  for (int64_t example = 0; example < kExamples; ++example) {
    Function one = function;
    for (size_t i = 0; i < isMapped.size(); ++i) {
      if (isMapped[i]) one.arguments[i] = vary(one.arguments[i], example);
    }
    for (size_t i = 0; const Tensor& value : joined(one.arguments, evaluateBriefly(one))) columns[i++].push_back(value);
  }
  return mapped(columns, stacked);
}

Tensors variedExamples(const Function& function, const std::vector<bool>& isMapped) {
  const Variation all = [](const Tensor& tensor, int64_t example) { return shrunk(rotated(tensor, example), example); };
  for (const Variation vary : {all, &shrunk}) {
    try {
      return loopOverExamples(function, isMapped, vary);
    } catch (const Error&) {
      continue;
    }
  }
  return loopOverExamples(function, isMapped, [](const Tensor& tensor, int64_t) { return tensor; });
}

}  // namespace

Function tangentOf(const Function& function) {
  Graph& graph = function.graph();
  Function tangent{function.inputs, function.arguments};
  Variables directions;
  for (size_t i = 0; i < function.inputs.size(); ++i) {
    const Tensor& argument = function.arguments[i];
    if (!isFloat(argument.dataType())) continue;
    tangent.arguments.push_back(randomTensor(DType::bf16, argument.shape(), 2000 + i).castTo(argument.dataType()));
    directions.push_back(tangent.inputs.emplace_back(graph.handle(graph.addPlaceholder(typeOf(function.inputs[i])))));
  }
  tangent.outputs = jvp(floatsAmong(function.outputs), floatsAmong(function.inputs), directions);
  return tangent;
}

Function withTangents(const Function& function) {
  Function both = tangentOf(function);
  both.outputs = joined(function.outputs, both.outputs);
  return both;
}

std::string transposeMismatch(const Function& tangent, const Function& gradient) {
  const size_t inputs = tangent.inputs.size() - gradient.outputs.size();
  const InnerProduct forward(tangent.evaluate(), partOf(gradient.arguments, inputs));
  const InnerProduct reverse(gradient.evaluate(), partOf(tangent.arguments, inputs));
  if (!std::isfinite(reverse.total)) return "";
  const double allowed = std::max(forward.precision, reverse.precision) * (1 + forward.magnitude + reverse.magnitude);
  if (std::fabs(forward.total - reverse.total) <= allowed) return "";
  return fmt::format("forward mode gives the slope {}, but reverse mode {}", forward.total, reverse.total);
}

Batch batchOf(const Function& function, const std::vector<bool>& isMapped) {
  Graph& graph = function.graph();
  const Tensors stacks = variedExamples(function, isMapped);
  Batch batch{function, partOf(stacks, function.inputs.size())};
  Variables batches;
  for (size_t i = 0; i < isMapped.size(); ++i) {
    if (!isMapped[i]) continue;
    Type type = typeOf(function.inputs[i]);
    type.shape = joined(Shape{type.isConcrete() ? Dim(kExamples) : Dim("examples")}, type.shape.value());
    batch.function.arguments.push_back(stacks[i]);
    batches.push_back(batch.function.inputs.emplace_back(graph.handle(graph.addPlaceholder(type))));
  }
  const ValueIds weights = leaves(graph, kVariable);
  const Closure body{regionOf(graph, joined(graph.idsOf(function.inputs), weights), graph.idsOf(function.outputs)),
                     graph.handles(weights)};
  batch.function.outputs = vmap(
      [&](const Variables& example) {
        Variables arguments = function.inputs;
        for (size_t i = 0, next = 0; i < isMapped.size(); ++i) {
          if (isMapped[i]) arguments[i] = example[next++];
        }
        return body(graph, arguments);
      },
      batches);
  return batch;
}

}  // namespace dodiff::test
