#include "tools/shared/model_flags.h"

#include <set>

#include <dodiff/error.h>
#include <dodiff/grad.h>
#include <dodiff/shape.h>

namespace dodiff::tools {
namespace {

using NameList = std::vector<std::string>;

NameList namesOf(const std::vector<SDVariable>& variables) {
  NameList names;
  for (const SDVariable& variable : variables) names.push_back(variable.name());
  return names;
}

NameList withoutRepeats(NameList names) {
  std::set<std::string> seen;
  std::erase_if(names, [&](const std::string& name) { return !seen.insert(name).second; });
  return names;
}

NameList trainableVariables(const SameDiff& model) {
  std::vector<SDVariable> variables = model.variables(VariableType::variable);
  std::erase_if(variables, [](const SDVariable& variable) { return !isFloat(variable.dataType()); });
  if (variables.empty()) throw Error("the model has no floating-point variables; name an input with --wrt");
  return namesOf(variables);
}

}  // namespace

void ModelFlags::declare(CLI::App& app) {
  app.add_option("MODEL", path_, "The model's file")->required()->type_name("");
  addMmapFlag(app, loadOptions_);
  CLI::Option* grad =
      app.add_option("--grad", loss_, "Add the gradients of sum(NAME) as outputs named X-grad")->type_name("NAME");
  addRepeatable(app, "--wrt", wrt_, "Take the gradient for this variable or input, not for all variables")
      ->type_name("X")
      ->needs(grad);
  tieFlags_.declare(app);
}

SameDiff ModelFlags::load(const NameList& chosenOutputs) const {
  SameDiff model = SameDiff::load(path_, loadOptions_);
  tieFlags_.applyTo(model);
  if (chosenOutputs.empty() && !loss_) return model;
  NameList outputs = chosenOutputs.empty() ? namesOf(model.outputs()) : chosenOutputs;
  if (loss_) {
    for (const std::string& gradient : addGradients(model, *loss_)) outputs.push_back(gradient);
  }
  model.setOutputs(withoutRepeats(outputs));
  return model;
}

NameList ModelFlags::addGradients(const SameDiff& model, const std::string& loss) const {
  const SDVariable lossVariable = model.getVariable(loss);
  NameList names = wrt_.empty() ? trainableVariables(model) : withoutRepeats(wrt_);
  const std::vector<SDVariable> results = gradients(lossVariable, names);
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] += "-grad";
    identity(results[i]).rename(names[i]);  // One value may be the gradient of several variables.
  }
  return names;
}

}  // namespace dodiff::tools
