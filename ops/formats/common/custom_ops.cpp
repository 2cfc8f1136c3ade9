#include "ops/formats/common/custom_ops.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include <dodiff/custom_op.h>

#include "graph/graph.h"
#include "ops/support/family.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

using Definition = std::shared_ptr<const CustomOpDefinition>;

struct CustomOps {
  std::mutex mutex;
  std::deque<OpDef> ops;
};

/// Never destroyed, since a static graph may outlive it.
CustomOps& customOps() {
  static auto* const instance = new CustomOps;
  return *instance;
}

Attributes toInternal(const OpAttributes& attributes) {
  Attributes converted;
  for (const auto& [name, value] : attributes) converted.set(name, Attribute(value));
  return converted;
}

OpAttributes attributesOf(const NodeContext& c) { return {c.attributes().begin(), c.attributes().end()}; }

template <class Item, class Part>
std::vector<Item> infer(const CustomOpDefinition& definition, const InferContext& c, Part TensorType::* part) {
  std::vector<TensorType> inputs;
  for (size_t i = 0; i < c.inputCount(); ++i) {
    if (!c.type(i).shape) fail("the rank of input {} is not known; give it one with reshape", i);
    inputs.push_back({c.dtype(i), c.shape(i)});
  }
  std::vector<Item> items;
  for (const TensorType& output : definition.infer(inputs, attributesOf(c))) items.emplace_back(output.*part);
  return items;
}

/// A kernel may also assign to an output, as long as the type stays.
void eval(const CustomOpDefinition& definition, const EvalContext& c) {
  std::vector<Tensor> outputs;
  for (Tensor& output : c.outputs()) {
    outputs.push_back(Tensor::borrowMutableBytes(output.dataType(), output.shape(), output.mutableBytes()));
  }
  definition.eval(c.inputs(), outputs, attributesOf(c));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].dataType() != c.output(i).dataType() || outputs[i].shape() != c.output(i).shape()) {
      fail("its kernel gave {} as output {}, but its shape rule {}", Type::of(outputs[i]), i, Type::of(c.output(i)));
    }
    if (outputs[i].bytes().data() == c.output(i).bytes().data()) continue;
    std::ranges::copy(outputs[i].bytes(), c.output(i).mutableBytes().begin());
  }
}

Variables differentiate(const CustomOpDefinition& definition, const GradContext& c) {
  GradientArguments arguments{.inputs = c.args(), .attributes = attributesOf(c)};
  for (size_t i = 0; i < c.node().outputs.size(); ++i) {
    arguments.outputs.push_back(c.out(i));
    arguments.gradients.push_back(gradientOrZeros(c, i));
  }
  const Variables gradients = definition.doDiff(arguments);
  if (gradients.size() != c.inputCount())
    fail("its rule gave {} gradients for {} inputs", gradients.size(), c.inputCount());
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i] || !c.needs(i)) continue;
    if (&Graph::of(gradients[i]) != &Graph::of(c.arg(i)) || gradients[i].dataType() != c.arg(i).dataType()) {
      fail("its rule has to build the gradient of input {} from its arguments, as {}", i, c.arg(i).dataType());
    }
  }
  return gradients;
}

Variables tangentsOf(const CustomOpDefinition& definition, const ForwardContext& c) {
  TangentArguments arguments{.inputs = c.args(), .attributes = attributesOf(c)};
  for (size_t i = 0; i < c.node().outputs.size(); ++i) arguments.outputs.push_back(c.out(i));
  for (size_t i = 0; i < c.inputCount(); ++i) arguments.tangents.push_back(tangentOrZeros(c, i));
  Variables tangents = definition.forward(arguments);
  if (tangents.size() != arguments.outputs.size()) {
    fail("its forward rule gave {} tangents for {} outputs", tangents.size(), arguments.outputs.size());
  }
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i] || !c.needs(i)) continue;
    if (&Graph::of(tangents[i]) != &Graph::of(c.out(i)) || tangents[i].dataType() != c.out(i).dataType()) {
      fail("its forward rule has to build the tangent of output {} from its arguments, as {}", i, c.out(i).dataType());
    }
    tangents[i] = reshape(broadcastTo(tangents[i], shape(c.out(i))), shape(c.out(i)));
  }
  return tangents;
}

OpDef toOpDef(const Definition& definition) {
  OpDef op{.name = definition->name,
           .operands = std::vector(definition->inputCount, Role::data),
           .attributes = toInternal(definition->attributes),
           .inferTypes = [=](const InferContext& c) { return infer<DType>(*definition, c, &TensorType::dtype); },
           .inferShapes =
               [=](const InferContext& c) { return infer<Shapes::value_type>(*definition, c, &TensorType::shape); },
           .eval = [=](const EvalContext& c) { eval(*definition, c); }};
  if (definition->doDiff) op.doDiff = [=](const GradContext& c) { return differentiate(*definition, c); };
  if (definition->forward) op.forward = [=](const ForwardContext& c) { return tangentsOf(*definition, c); };
  if (definition->takesBatches) op.batch = batchLeadingAxes;
  return op;
}

}  // namespace

CustomOp::CustomOp(CustomOpDefinition definition) {
  const std::string name = definition.name;
  if (name.find('.') == std::string::npos) fail("the name of the op {0:?} needs a prefix, as in \"acme.{0}\"", name);
  if (!definition.infer || !definition.eval) fail("the op {:?} needs both `infer` and `eval`", name);
  if (definition.inputCount == 0) fail("the op {:?} needs an input", name);
  CustomOps& custom = customOps();
  const std::scoped_lock lock(custom.mutex);
  if (std::ranges::count(custom.ops, name, &OpDef::name) > 0) fail("an op named {:?} is already registered", name);
  op_ = &custom.ops.emplace_back(toOpDef(std::make_shared<CustomOpDefinition>(std::move(definition))));
}

Variables CustomOp::operator()(const Variables& inputs, const OpAttributes& attributes) const {
  return applyAll(*op_, inputs, toInternal(attributes));
}

Variables applyCustomOp(const OpDef& op, const ForeignNode& node) {
  Attributes attributes;
  for (const auto& [name, fallback] : op.attributes) {
    const auto read = [&]<class T>(const T&) -> Attribute {
      if constexpr (std::is_same_v<T, bool>) {
        return node.flag(name);
      } else if constexpr (std::is_same_v<T, DType>) {
        return parseDType(node.attr<std::string>(name));
      } else {
        return node.attr<T>(name);
      }
    };
    if (node.has(name)) attributes.set(name, std::visit(read, fallback));
  }
  return applyAll(op, node.inputs(), attributes);
}

OpRegistry registeredOps() {
  OpRegistry registry = builtinOps();
  const std::scoped_lock lock(customOps().mutex);
  for (const OpDef& op : customOps().ops) registry.add({&op});
  return registry;
}

const OpDef* findCustomOp(std::string_view name) {
  const std::scoped_lock lock(customOps().mutex);
  const auto found = std::ranges::find(customOps().ops, name, &OpDef::name);
  return found == customOps().ops.end() ? nullptr : &*found;
}

}  // namespace dodiff
