#include "tools/shared/metadata_flags.h"

#include <fmt/format.h>

#include <dodiff/error.h>

namespace dodiff::tools {

template <class T>
CLI::Option* MetadataFlags::addField(CLI::App& app, const std::string& flag, T Metadata::* field,
                                     const std::string& help) {
  const auto remember = [this, field](const T& value) {
    edits_.emplace_back([field, value](Metadata& metadata) { metadata.*field = value; });
  };
  return app.add_option_function<T>(flag, remember, help);
}

void MetadataFlags::declare(CLI::App& app) {
  addRepeatable(app, "--metadata", properties_, "Set a property, such as a licence or the labels of the classes")
      ->type_name("KEY=VALUE")
      ->each([](const std::string& property) {
        if (property.starts_with('=') || property.find('=') == std::string::npos)
          throw CLI::ValidationError(fmt::format("{:?} is not KEY=VALUE", property));
      });
  addRepeatable(app, "--remove-metadata", removed_, "Remove a property")->type_name("KEY");
  addField(app, "--model-name", &Metadata::name, "Set the model's name")->type_name("TEXT");
  addField(app, "--model-description", &Metadata::description, "Set its description")->type_name("TEXT");
  addField(app, "--model-domain", &Metadata::domain, "Set its domain")->type_name("TEXT");
  addField(app, "--model-version", &Metadata::version, "Set its version")->type_name("N");
}

void MetadataFlags::applyTo(SameDiff& model) const {
  if (!areGiven()) return;
  Metadata metadata = model.getMetadata();
  for (const auto& edit : edits_) edit(metadata);
  for (const std::string& key : removed_) {
    if (metadata.properties.erase(key) == 0) throw Error(fmt::format("the model's metadata has no key {:?}", key));
  }
  for (const std::string& property : properties_) {
    const size_t equals = property.find('=');
    metadata.properties[property.substr(0, equals)] = property.substr(equals + 1);
  }
  model.setMetadata(metadata);
}

}  // namespace dodiff::tools
