#include "tools/shared/weight_flags.h"

#include <algorithm>
#include <filesystem>
#include <iostream>

namespace dodiff::tools {
namespace {

using RenamingRules = std::vector<std::pair<std::string, std::string>>;

RenamingRules parseRules(const std::vector<std::string>& arguments) {
  RenamingRules rules;
  for (const std::string& argument : arguments) {
    const size_t sign = argument.find('=');
    if (sign == std::string::npos) throw CLI::ValidationError("it takes FROM=TO, such as '*=net.*'");
    rules.emplace_back(argument.substr(0, sign), argument.substr(sign + 1));
  }
  return rules;
}

}  // namespace

void WeightFlags::declare(CLI::App& app) {
  addRepeatable(app, "--weights", files_, "Load weights from .safetensors, its index.json, or .npz")->type_name("FILE");
  addRepeatable(app, "--rename", rules_, "A file of weights calls FROM what the model calls TO; * stands for any text")
      ->type_name("FROM=TO")
      ->each([](const std::string& rule) { parseRules({rule}); });
  addRepeatable(app, "--only-weights", options_.only, "Load or save only the weights that match")->type_name("PATTERN");
  addRepeatable(app, "--exclude-weights", options_.exclude, "Do not load or save the weights that match")
      ->type_name("PATTERN");
  app.add_flag("--skip-mismatched", options_.skipMismatched, "Leave out the arrays that do not fit their weights")
      ->needs("--weights");
  app.add_flag("--strict-weights", options_.strict, "Fail if a weight is missing or an array is unused")
      ->needs("--weights");
}

void WeightFlags::applyTo(SameDiff& model) const {
  LoadWeightsOptions options = options_;
  options.rename = renaming(parseRules(rules_));
  for (const std::string& file : files_) {
    const WeightReport report = model.loadWeights(file, options);
    if (!report.missing.empty() || !report.unused.empty() || !report.mismatched.empty())
      std::cerr << file << ": " << report.toString() << '\n';
  }
}

bool WeightFlags::isForWeights(const std::string& path) {
  const std::string extension = CLI::detail::to_lower(std::filesystem::path(path).extension().string());
  return extension == ".safetensors" || extension == ".npz";
}

void WeightFlags::save(const SameDiff& model, const std::string& path) const {
  RenamingRules rules = parseRules(rules_);
  // A rule that leaves arrays out has no reverse.
  std::erase_if(rules, [](const auto& rule) { return rule.second.empty(); });
  std::ranges::reverse(rules);
  for (auto& [from, to] : rules) from.swap(to);
  model.saveWeights(path, {.rename = renaming(rules), .only = options_.only, .exclude = options_.exclude});
}

}  // namespace dodiff::tools
