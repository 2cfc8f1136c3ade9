#include "ops/formats/onnx/containers/carriers.h"

#include <algorithm>

#include "graph/build.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"

namespace dodiff::onnx_ops {
namespace {

size_t listedItemCount(const std::vector<Optional>& values) {
  size_t count = 0;
  for (const Optional& value : values) {
    const auto* sequence = std::get_if<Sequence>(&value.element);
    if (sequence != nullptr && sequence->items() != nullptr) count += sequence->items()->size();
  }
  return count;
}

}  // namespace

void Carriers::Carrier::widen(const Optional& value) {
  mayBeEmpty = mayBeEmpty || value.isEmpty() || value.isPresent;
  if (value.isEmpty()) return;
  if (const auto* sequence = std::get_if<Sequence>(&value.element)) {
    const Variables* items = sequence->items();
    const bool staysList = items != nullptr && (!isSequence || length == items->size());
    length = staysList ? std::optional(items->size()) : std::nullopt;
    packing = ItemPacking::common(packing, sequence->packing());
    isSequence = true;
  } else {
    tensor = typeOf(std::get<SDVariable>(value.element));
  }
  if (tensor && isSequence) fail("a value is a tensor in one branch or step, and a sequence in another");
}

bool Carriers::Carrier::hasLayoutOf(const Carrier& other) const {
  return hasFlag() == other.hasFlag() && length == other.length && elementSize() == other.elementSize();
}

size_t Carriers::Carrier::elementSize() const {
  if (!isSequence) return tensor ? 1 : 0;
  return length ? *length : static_cast<size_t>(packing->form);
}

Variables Carriers::Carrier::packElement(Graph& graph, const Optional& value) const {
  if (elementSize() == 0) return {};
  if (tensor) return {value.isEmpty() ? standIn(graph, *tensor) : std::get<SDVariable>(value.element)};
  if (value.isEmpty())
    return length ? Variables(*length, standIn(graph, packing->item)) : Sequence().parts(graph, *packing);
  const auto& sequence = std::get<Sequence>(value.element);
  return length ? *sequence.items() : sequence.parts(graph, *packing);
}

Variables Carriers::pack(const Bindings& values) {
  const std::vector<Optional> optionals = mapped(values, asOptional);
  checkLimit(&Limits::expandedNodes, listedItemCount(optionals), "the sequences that it passes would expand to");
  std::vector<Carrier> wider = carriers_.value_or(std::vector<Carrier>(values.size()));
  if (wider.size() != values.size()) fail("its branches give {} and {} results", wider.size(), values.size());
  for (size_t i = 0; i < wider.size(); ++i) wider[i].widen(optionals[i]);
  const bool fits = !carriers_ || std::ranges::equal(*carriers_, wider, &Carrier::hasLayoutOf);
  carriers_ = wider;
  if (!fits) throw Widened();

  Variables tensors;
  for (size_t i = 0; i < wider.size(); ++i) {
    const Optional& value = optionals[i];
    tensors = joined(std::move(tensors), wider[i].packElement(*graph_, value));
    if (!wider[i].hasFlag()) continue;
    tensors.push_back(value.isPresent ? value.isPresent
                                      : graph_->handle(graph_->addConstant(Tensor::scalar(!value.isEmpty()))));
  }
  return tensors;
}

Bindings Carriers::unpack(const Variables& tensors) const {
  size_t next = 0;
  return mapped(*carriers_, [&](const Carrier& carrier) -> Binding {
    const Variables parts = partOf(tensors, next, next + carrier.elementSize());
    next += parts.size();
    if (carrier.tensor) return carrier.hasFlag() ? Binding(Optional{parts[0], tensors[next++]}) : parts[0];
    if (!carrier.isSequence) return Optional();
    const Sequence sequence = carrier.length ? Sequence::listed(parts) : Sequence::packed(parts);
    return carrier.hasFlag() ? Binding(Optional{sequence, tensors[next++]}) : sequence;
  });
}

}  // namespace dodiff::onnx_ops
