#include "tools/shared/model_flags.h"

#include <algorithm>
#include <array>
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

/// The stem, or else the stem with the first free number from 2 on.
std::string freeName(const SameDiff& model, const std::string& stem) {
  std::string name = stem;
  for (int number = 2; model.hasVariable(name); ++number) name = stem + std::to_string(number);
  return name;
}

}  // namespace

void ModelFlags::declare(CLI::App& app) {
  app.add_option("MODEL", path_, "The model's file")->required()->type_name("");
  addLoadFlags(app, loadOptions_);
  const std::array derivatives = {
      addRepeatable(app, "--grad", gradientsOf_, "Add the gradients of sum(NAME) as outputs named X-grad"),
      addRepeatable(app, "--jacobian", jacobiansOf_, "Add the Jacobians of NAME as outputs named X-jacobian"),
      addRepeatable(app, "--hessian", hessiansOf_, "Add the Hessians of sum(NAME) as outputs named X-hessian")};
  for (CLI::Option* option : derivatives) option->type_name("NAME");
  addRepeatable(app, "--wrt", wrt_, "Take the derivatives for this variable or input, not for all variables")
      ->type_name("X")
      ->each([derivatives](const std::string&) {
        if (std::ranges::any_of(derivatives, [](const CLI::Option* option) { return option->count() > 0; })) return;
        throw CLI::ValidationError("it requires --grad, --jacobian or --hessian");
      });
  tieFlags_.declare(app);
  weightFlags_.declare(app);
  loraFlags_.declare(app);
}

SameDiff ModelFlags::load(const NameList& chosenOutputs) const {
  SameDiff model = SameDiff::load(path_, loadOptions_);
  tieFlags_.applyTo(model);
  weightFlags_.applyTo(model);
  loraFlags_.addTo(model);
  loraFlags_.finish(model);
  const bool differentiates = !gradientsOf_.empty() || !jacobiansOf_.empty() || !hessiansOf_.empty();
  if (chosenOutputs.empty() && !differentiates) return model;
  NameList outputs = chosenOutputs.empty() ? namesOf(model.outputs()) : chosenOutputs;
  if (differentiates) {
    for (const std::string& derivative : addDerivatives(model)) outputs.push_back(derivative);
  }
  model.setOutputs(withoutRepeats(outputs));
  return model;
}

NameList ModelFlags::addDerivatives(const SameDiff& model) const {
  const NameList variables = wrt_.empty() ? trainableVariables(model) : withoutRepeats(wrt_);
  NameList names;
  const auto add = [&](const SDVariable& derivative, const std::string& stem) {
    // One value may be the derivative for several variables.
    identity(derivative).rename(names.emplace_back(freeName(model, stem)));
  };
  for (const std::string& loss : withoutRepeats(gradientsOf_)) {
    const std::vector<SDVariable> results = gradients(model.getVariable(loss), variables);
    for (size_t i = 0; i < variables.size(); ++i) add(results[i], variables[i] + "-grad");
  }
  for (const std::string& x : variables) {
    for (const std::string& y : withoutRepeats(jacobiansOf_)) {
      add(jacobian(model.getVariable(y), model.getVariable(x)), x + "-jacobian");
    }
    for (const std::string& loss : withoutRepeats(hessiansOf_)) {
      add(hessian(model.getVariable(loss), model.getVariable(x)), x + "-hessian");
    }
  }
  return names;
}

}  // namespace dodiff::tools
