#include "ops/formats/onnx/export/site.h"

#include "graph/build.h"
#include "graph/support/lists.h"
#include "ops/formats/onnx/export/adapters.h"
#include "ops/formats/onnx/export/exporter.h"
#include "ops/nn/packed_bits.h"

namespace dodiff::onnx_export {

SDVariable Site::result(size_t index) const { return exporter_->graph().handle(node().outputs[index]); }

std::vector<Type> Site::resultTypes() const {
  return mapped(node().outputs, [&](ValueId value) { return exporter_->graph().type(value); });
}

size_t Site::usesOf(const SDVariable& value) const { return exporter_->usesOf(exporter_->graph().idOf(value)); }

bool Site::isInRegion() const { return exporter_->isInRegion(); }

int64_t Site::opset() const { return exporter_->opset(); }

std::optional<int64_t> Site::sourceOpset() const { return exporter_->sourceOpset(); }

Variables Site::rebuilt(const Variables& operands) const {
  return applyAll(*node().op, operands, attributes(), node().regions);
}

SDVariable Site::emit(const std::string& op, const Variables& inputs, const Attributes& attributes) const {
  return emit({typeOf(result())}, op, inputs, attributes)[0];
}

Variables Site::emit(const std::vector<Type>& outputs, const std::string& op, const Variables& inputs,
                     const Attributes& attributes, Subgraphs subgraphs) const {
  Call call{*this, {.op = op, .attributes = attributes, .subgraphs = std::move(subgraphs)}, inputs, outputs};
  adapters().apply(call);
  return call.results.empty() ? exporter_->emit(std::move(call.node), call.inputs, outputs) : call.results;
}

SDVariable Site::inFourBits(const SDVariable& integers) const {
  const Node* unpack = unpackingOfFourBits(integers);
  if (unpack == nullptr) return {};
  const Value& leaf = exporter_->graph().value(unpack->inputs[0]);
  if (!leaf.constant && !leaf.variable) return {};
  Tensor bytes = leaf.constant ? *leaf.constant : leaf.variable->value();
  // ONNX packs a whole tensor as one row.
  if (const Packing packing = Packing::of(*unpack); packing.length % 2 == 1) {
    const Tensor values = unpackBits(bytes, packing);
    bytes = packBits(values.reshape({values.size()}), 4);
  }
  const std::vector<Alias> aliases = exporter_->graph().names().aliasesOf(unpack->inputs[0]);
  return exporter_->initializer(integers,
                                {typeOf(integers), integers.name(), bytes, leaf.variable != nullptr, true, aliases});
}

void Site::prepare(const Variables& values) const { exporter_->wiresOf(exporter_->graph().idsOf(values)); }

std::shared_ptr<OnnxGraph> Site::subgraph(const std::vector<Type>& parameters,
                                          const std::function<Variables(const Variables&)>& body) const {
  return exporter_->subgraph(parameters, body);
}

}  // namespace dodiff::onnx_export
