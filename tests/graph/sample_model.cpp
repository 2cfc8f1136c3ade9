#include "tests/graph/sample_model.h"

#include "tests/support/tensors.h"

namespace dodiff::test {
namespace {

void copyOperand(const EvalContext& c) {
  for (Tensor& output : c.outputs()) output = c.input();
}

const OpDef kPair{
    .name = "pair",
    .operands = {Role::data},
    .attributes = {{"flag", false},
                   {"count", int64_t{0}},
                   {"scale", 1.0},
                   {"mode", std::string()},
                   {"to", DType::f32},
                   {"axes", Sizes{0}},
                   {"weights", std::vector<double>()}},
    .inferTypes = [](const InferContext& c) { return DTypes(2, c.dtype()); },
    .inferShapes = [](const InferContext& c) { return Shapes(2, c.shape()); },
    .eval = copyOperand,
};

const OpDef kCall{
    .name = "call",
    .traits = {.variadic = true},
    .operands = {Role::data},
    .regionCount = 2,
    .inferTypes = [](const InferContext& c) { return DTypes{c.dtype()}; },
    .inferShapes = [](const InferContext& c) { return Shapes{c.shape()}; },
    .eval = copyOperand,
};

Region identityRegion(const Type& type) {
  auto region = std::make_shared<Graph>();
  region->setOutputs({region->addPlaceholder(type)});
  return region;
}

Region pairRegion(const Type& type) {
  auto region = std::make_shared<Graph>();
  const ValueId x = named(*region, region->addPlaceholder(type), "x");
  region->setOutputs({region->add(kPair, {x}).outputs[1]});
  return region;
}

}  // namespace

const OpRegistry& sampleOps() {
  static const OpRegistry registry = [] {
    OpRegistry ops;
    ops.add({&kPair, &kCall});
    return ops;
  }();
  return registry;
}

Model sampleModel() {
  Model model{.seed = UINT64_MAX};
  Graph& graph = *model.graph;
  const Type type{DType::f32, Shape{"batch", 2}};
  const ValueId x = named(graph, graph.addPlaceholder(type), "x");
  const ValueId w = named(graph, graph.addVariable(std::make_shared<StoredVariable>(f32({2}, {0.1, -2}))), "layer/w");
  const ValueId axes = graph.addConstant(i64({1, INT64_MAX}));
  const Attributes settings = {{"flag", true},
                               {"count", INT64_MIN},
                               {"scale", 0.1},
                               {"mode", std::string("same")},
                               {"to", DType::bf16},
                               {"axes", Sizes{}},
                               {"weights", std::vector{0.5, kInf}}};
  const ValueId first = named(graph, graph.add(kPair, {x}, settings).outputs[0], "first");
  const ScopedValue origin(graph.origin, Origin{"first", true});
  const Node& call = graph.add(kCall, {first, w, axes}, {}, {pairRegion(type), identityRegion(type)});
  graph.setOutputs({named(graph, call.outputs[0], "y"), first});
  model.losses = {first};
  return model;
}

ValueId named(Graph& graph, ValueId value, const std::string& name) {
  graph.names().choose(value, name);
  return value;
}

}  // namespace dodiff::test
