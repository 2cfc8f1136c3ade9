#include "ops/formats/common/translators.h"

#include <utility>

#include "graph/support/fail.h"
#include "ops/support/half_precision.h"

namespace dodiff {

Translator::Translator(SDVariable (*builder)(const SDVariable&))
    : Translator([builder](const ForeignNode& n) { return builder(n[0]); }) {}

Translator::Translator(SDVariable (*builder)(const Operand&, const Operand&))
    : Translator([builder](const ForeignNode& n) { return builder(n[0], n[1]); }) {}

Variables Translator::operator()(const ForeignNode& node) const {
  if (node.hasSubgraph()) return translate_(node);
  // The first build is on the node itself, which thus learns what was read.
  bool isFirst = true;
  return allRoundedOnce(node.inputs_, [&](const Variables& inputs) {
    return std::exchange(isFirst, false) ? translate_(node) : translate_(node.withInputs(inputs));
  });
}

void Translators::add(std::string_view name, std::string_view op, const Translator& translator) {
  if (!rows_.emplace(name, Row{std::string(op), translator}).second) fail("{:?} already has a translator", name);
}

const Translator* Translators::find(std::string_view name) const {
  const auto found = rows_.find(name);
  return found == rows_.end() ? nullptr : &found->second.translate;
}

}  // namespace dodiff
