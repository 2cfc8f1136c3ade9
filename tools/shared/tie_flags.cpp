#include "tools/shared/tie_flags.h"

namespace dodiff::tools {

void TieFlags::declare(CLI::App& app) {
  addRepeatable(app, "--tie", tied_, "Make one weight of these variables, with the value of the first")
      ->type_name("A,B,...");
  addRepeatable(app, "--untie", untied_, "Give each node that shares this variable a copy of its own")
      ->type_name("NAME");
}

void TieFlags::applyTo(SameDiff& model) const {
  for (const std::string& name : untied_) model.untieVariable(name);
  for (const std::string& names : tied_) model.tieVariables(CLI::detail::split(names, ','));
}

}  // namespace dodiff::tools
