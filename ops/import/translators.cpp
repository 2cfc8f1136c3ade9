#include "ops/import/translators.h"

#include "graph/fail.h"

namespace dodiff {

void Translators::add(const std::string& name, const std::string& op, const Translator& translator) {
  if (!rows_.emplace(name, Row{op, translator}).second) fail("{:?} already has a translator", name);
}

const Translator* Translators::find(std::string_view name) const {
  const auto found = rows_.find(name);
  return found == rows_.end() ? nullptr : &found->second.translate;
}

}  // namespace dodiff
