#include "passes/lora/peft.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <absl/cleanup/cleanup.h>
#include <nlohmann/json.hpp>
#include <regex.h>

#include <dodiff/array_io.h>

#include "graph/io/input_file.h"

namespace dodiff {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigFile = "adapter_config.json";
constexpr std::string_view kWeightsFile = "adapter_model.safetensors";
constexpr std::string_view kKeyPrefix = "base_model.model.";

/// The keys of `rank_pattern` and `alpha_pattern` are regular expressions for the end of a module's path.
bool isEndOf(const std::string& expression, const std::string& module) {
  std::string posix = fmt::format("^(.*\\.)?({})$", expression);
  for (size_t at = 0; (at = posix.find("\\d", at)) != std::string::npos;) posix.replace(at, 2, "[0-9]");
  regex_t compiled;
  if (regcomp(&compiled, posix.c_str(), REG_EXTENDED | REG_NOSUB) != 0)
    fail("cannot read the regular expression {:?}", expression);
  const absl::Cleanup release = [&] { regfree(&compiled); };
  return regexec(&compiled, module.c_str(), 0, nullptr, 0) == 0;
}

/// The settings of adapter_config.json. The first pattern that matches holds, so their order counts.
class PeftConfig {
 public:
  explicit PeftConfig(const std::string& text) : json_(Json::parse(text)) {
    const auto type = json_.at("peft_type").get<std::string>();
    if (type != "LORA") fail("the adapter is of the type {}, and only LORA is supported", type);
    for (const char* variant :
         {"use_dora", "use_qalora", "use_bdlora", "lora_bias", "layer_replication", "arrow_config",
          "alora_invocation_tokens", "target_parameters", "trainable_token_indices"}) {
      if (isSet(variant)) fail("the adapter needs {:?}, which is not supported", variant);
    }
    const Json start = json_.value("init_lora_weights", Json());
    const std::string method = start.is_string() ? start.get<std::string>() : "";
    for (const char* changesBase : {"pissa", "olora", "loftq", "corda", "lora_ga"}) {
      if (method.starts_with(changesBase))
        fail("the adapter is for base weights that {:?} has changed; let PEFT convert it to plain LoRA", method);
    }
  }

  /// `rank` is that of the module's matrices.
  double scaleOf(const std::string& module, int64_t rank) const {
    const double declared = settingFor(module, "r", "rank_pattern");
    if (declared != static_cast<double>(rank))
      fail("it gives {:?} the rank {}, but its matrices have {}", module, declared, rank);
    return settingFor(module, "lora_alpha", "alpha_pattern") / (isSet("use_rslora") ? std::sqrt(declared) : declared);
  }

  double dropout() const {
    const double rate = isSet("lora_dropout") ? json_.at("lora_dropout").get<double>() : 0;
    if (rate < 0 || rate >= 1) fail("lora_dropout is {}, but must be at least 0 and below 1", rate);
    return rate;
  }

 private:
  using Json = nlohmann::ordered_json;

  bool isSet(const char* name) const {
    const Json value = json_.value(name, Json());
    return !value.empty() && value != false;
  }

  double settingFor(const std::string& module, const char* name, const char* patterns) const {
    if (isSet(patterns)) {
      for (const auto& [expression, value] : json_.at(patterns).items()) {
        if (isEndOf(expression, module)) return value.get<double>();
      }
    }
    return json_.at(name).get<double>();
  }

  Json json_;
};

/// Turns the JSON library's errors into ours.
template <class Action>
auto inConfig(const fs::path& folder, const Action& action) {
  return withPath(folder / kConfigFile, [&] {
    try {
      return action();
    } catch (const nlohmann::json::exception& error) {
      fail("it is no configuration of PEFT: {}", error.what());
    }
  });
}

/// Takes each pair of an A and a B out of the arrays.
Adapters takeAdapters(TensorMap& arrays) {
  Adapters adapters;
  for (const LayerKind kind : {LayerKind::linear, LayerKind::embedding}) {
    const std::string ending = AdapterNames("", kind).a;
    for (const auto& [key, a] : TensorMap(arrays)) {
      if (!key.ends_with(ending) || a.rank() == 0) continue;
      const std::string module = key.substr(0, key.size() - ending.size());
      const auto b = arrays.extract(AdapterNames(module, kind).b);
      if (b.empty()) continue;
      adapters[module] = {.a = a, .b = b.mapped(), .isForEmbedding = kind == LayerKind::embedding};
      arrays.erase(key);
    }
  }
  for (const auto& [key, array] : arrays) {
    if (key.find(".lora_") != std::string::npos) fail("the array {:?} is no part of a pair of an A and a B", key);
  }
  if (adapters.empty()) fail("it holds no adapter");
  return adapters;
}

/// A scale is stored in f32, but people write short numbers.
nlohmann::ordered_json shortNumber(double number) {
  return nlohmann::ordered_json::parse(fmt::format("{:.7g}", number));
}

std::string configOf(const PeftFolder& contents) {
  const auto alphaOf = [](const Adapter& adapter) {
    return shortNumber(adapter.scale * static_cast<double>(adapter.rank()));
  };
  const Adapter& usual = contents.adapters.begin()->second;
  nlohmann::ordered_json config = {{"peft_type", "LORA"},
                                   {"r", usual.rank()},
                                   {"lora_alpha", alphaOf(usual)},
                                   {"lora_dropout", 0},
                                   {"fan_in_fan_out", contents.isFanInFanOut},
                                   {"inference_mode", true}};
  if (!contents.baseModel.empty()) config["base_model_name_or_path"] = contents.baseModel;
  for (const auto& [module, adapter] : contents.adapters) {
    config["target_modules"].push_back(module);
    if (adapter.rank() != usual.rank()) config["rank_pattern"]['^' + module] = adapter.rank();
    if (alphaOf(adapter) != alphaOf(usual)) config["alpha_pattern"]['^' + module] = alphaOf(adapter);
    if (adapter.dropout > 0) config["lora_dropout"] = shortNumber(adapter.dropout);
  }
  std::set<std::string> wholeModules;
  for (const auto& [name, weight] : contents.weights) wholeModules.insert(name.substr(0, name.rfind('.')));
  if (!wholeModules.empty()) config["modules_to_save"] = wholeModules;
  return config.dump(2) + '\n';
}

}  // namespace

PeftFolder readPeft(const fs::path& folder) {
  const PeftConfig config = inConfig(folder, [&] { return PeftConfig(InputFile(folder / kConfigFile).readAll()); });
  if (!fs::exists(folder / kWeightsFile) && fs::exists(folder / "adapter_model.bin"))
    fail("{}: the adapter is pickled; let PEFT save it with safe_serialization=True", folder.string());
  PeftFolder contents;
  for (const auto& [key, array] : loadArrays(folder / kWeightsFile)) {
    std::string name = key.starts_with(kKeyPrefix) ? key.substr(kKeyPrefix.size()) : key;
    // Beside an embedding's adapter, PEFT saves the embedding.
    constexpr std::string_view kWrapped = ".base_layer";
    if (const size_t at = name.rfind(kWrapped); at != std::string::npos) name.erase(at, kWrapped.size());
    contents.weights[name] = array;
  }
  contents.adapters = withPath(folder / kWeightsFile, [&] { return takeAdapters(contents.weights); });
  inConfig(folder, [&] {
    for (auto& [module, adapter] : contents.adapters) {
      adapter.scale = config.scaleOf(module, adapter.rank());
      adapter.dropout = config.dropout();
    }
  });
  return contents;
}

void writePeft(const PeftFolder& contents, const fs::path& folder) {
  TensorMap arrays;
  const auto keyOf = [](const std::string& name) { return fmt::format("{}{}", kKeyPrefix, name); };
  for (const auto& [name, weight] : contents.weights) arrays[keyOf(name)] = weight;
  for (const auto& [module, adapter] : contents.adapters) {
    const AdapterNames names(module, adapter.isForEmbedding ? LayerKind::embedding : LayerKind::linear);
    arrays[keyOf(names.a)] = adapter.a;
    arrays[keyOf(names.b)] = adapter.b;
  }
  const std::string config = inConfig(folder, [&] { return configOf(contents); });
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("{}: cannot make the folder: {}", folder.string(), error.message());
  checkSavePath(folder / kConfigFile, FileKind::text);
  saveArrays(arrays, folder / kWeightsFile);
  saveText(config, folder / kConfigFile);
}

}  // namespace dodiff
