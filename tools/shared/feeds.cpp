#include "tools/shared/feeds.h"

#include <algorithm>
#include <filesystem>

#include <fmt/ranges.h>

#include <dodiff/error.h>

namespace dodiff::tools {
namespace {

bool isLeaf(const SameDiff& model, const std::string& name) {
  return model.hasVariable(name) && model.getVariable(name).getVariableType() != VariableType::array;
}

std::string typeOf(const SDVariable& variable) {
  if (!variable.hasRank()) return std::string(toString(variable.dataType()));
  std::vector<std::string> sizes;
  for (const Dim& size : variable.getShape()) sizes.push_back(size.toString());
  return fmt::format("{}[{}]", toString(variable.dataType()), fmt::join(sizes, ","));
}

}  // namespace

Feeds::Feeds(const SameDiff& model, const std::vector<std::string>& arguments) {
  for (const std::string& argument : arguments) {
    // A path may have an equals sign too.
    if (const size_t equals = argument.find('='); equals != std::string::npos && !std::filesystem::exists(argument)) {
      arrays[model.getVariable(argument.substr(0, equals)).name()] = loadArray(argument.substr(equals + 1));
      continue;
    }
    if (argument.ends_with(".npy") || argument.ends_with(".pb")) {
      throw Error(fmt::format("{0} needs a name: pass --input NAME={0}", argument));
    }
    addArchive(model, argument);
  }
}

void Feeds::addArchive(const SameDiff& model, const std::string& path) {
  SkippedArrays skipped;
  for (const auto& [name, array] : loadArrays(path, {}, skipped)) {
    if (isLeaf(model, name)) {
      arrays[name] = array;
    } else {
      ignored.push_back(name);
    }
  }
  for (const auto& [name, reason] : skipped) {
    if (isLeaf(model, name)) {
      arrays.erase(name);
      unreadable[name] = reason;
    } else {
      ignored.push_back(name);
    }
  }
}

void Feeds::convertFor(const SameDiff& model, const std::vector<std::string>& inputs) {
  for (const auto& [name, reason] : unreadable) {
    const bool replacesWeight = model.getVariable(name).getVariableType() != VariableType::placeholder;
    if (!arrays.contains(name) && (replacesWeight || std::ranges::count(inputs, name) > 0)) throw Error(reason);
  }
  for (const std::string& name : inputs) {
    const auto found = arrays.find(name);
    if (found != arrays.end()) found->second = convertArray(found->second, model.getVariable(name).dataType(), name);
  }
}

std::vector<std::string> Feeds::overridden(const SameDiff& model) const {
  std::vector<std::string> names;
  for (const auto& [name, array] : arrays) {
    if (model.getVariable(name).getVariableType() != VariableType::placeholder) names.push_back(name);
  }
  return names;
}

Executable Feeds::compile(const SameDiff& model) {
  Executable executable = model.compile(model.outputs(), overridden(model));
  convertFor(model, executable.inputNames());
  for (const std::string& name : executable.inputNames()) {
    if (arrays.contains(name)) continue;
    throw Error(fmt::format("input {0:?} was not given; it needs {1} (pass --input {0}=FILE.npy){2}", name,
                            typeOf(model.getVariable(name)),
                            ignored.empty() ? "" : fmt::format("; the arrays {} match no input", ignored)));
  }
  return executable;
}

}  // namespace dodiff::tools
