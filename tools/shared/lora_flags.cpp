#include "tools/shared/lora_flags.h"

#include <algorithm>

#include <fmt/format.h>

#include <dodiff/error.h>

namespace dodiff::tools {
namespace {

namespace fs = std::filesystem;

/// A folder that is not there yet is made within the nearest that is.
void checkSaveFolder(const fs::path& folder) {
  fs::path existing = fs::absolute(folder);
  while (!fs::exists(existing)) existing = existing.parent_path();
  checkSavePath(existing / "adapter_model.safetensors", FileKind::arrays);
}

}  // namespace

void LoraFlags::declare(CLI::App& app) {
  app.add_option("--adapter", source_, "Load a LoRA adapter from PEFT's folder")->type_name("FOLDER");
  app.add_flag("--merge-lora", merges_, "Add the adapters to their layers' weights");
}

void LoraFlags::declareForTraining(CLI::App& app) {
  CLI::Option* lora =
      addRepeatable(app, "--lora", patterns_, "Train low-rank adapters on the layers that match, and freeze the rest")
          ->type_name("PATTERN");
  app.add_option("--lora-rank", options_.rank, "Their rank; the default is 8")->needs(lora)->type_name("N");
  app.add_option("--lora-alpha", options_.alpha, "Their scale times their rank; the default is 8")
      ->needs(lora)
      ->type_name("X");
  app.add_option("--lora-dropout", options_.dropout, "The rate of dropout on their inputs")
      ->needs(lora)
      ->type_name("X");
  CLI::Option* save = app.add_option("--save-adapter", target_, "Write the adapters, and a new head, as PEFT's folder")
                          ->check([](const std::string& path) { return path.empty() ? "the path is empty" : ""; })
                          ->type_name("FOLDER");
  app.add_option("--strip-prefix", peftOptions_.stripPrefix, "Leave this out of the modules' paths there, such as net.")
      ->needs(save)
      ->type_name("TEXT");
}

void LoraFlags::addTo(SameDiff& model) const {
  if (source_) model.loadLora(*source_);
  if (!patterns_.empty()) model.addLora(patterns_, options_);
  if (!target_ && !merges_) return;
  std::vector<SDVariable> adapters = model.variables(VariableType::variable);
  std::erase_if(adapters, [](const SDVariable& x) { return x.name().find(".lora_") == std::string::npos; });
  if (adapters.empty()) throw Error(fmt::format("the model has no adapter to {}", target_ ? "save" : "merge"));
  for (const SDVariable& adapter : adapters) {
    if (!adapter.name().starts_with(peftOptions_.stripPrefix))
      throw Error(fmt::format("{:?} does not begin with {:?}", adapter.name(), peftOptions_.stripPrefix));
  }
  if (target_) checkSaveFolder(*target_);
}

void LoraFlags::finish(SameDiff& model) const {
  if (target_) model.saveLora(*target_, peftOptions_);
  merge(model);
}

void LoraFlags::merge(SameDiff& model) const {
  if (merges_) model.mergeLora();
}

}  // namespace dodiff::tools
