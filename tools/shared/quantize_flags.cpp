#include "tools/shared/quantize_flags.h"

#include <fmt/format.h>

#include <dodiff/array_io.h>

namespace dodiff::tools {

void QuantizeFlags::declare(CLI::App& app) {
  const std::map<std::string, Quantization> schemes = {{"int8", Quantization::int8Weights},
                                                       {"int4", Quantization::int4Weights},
                                                       {"dynamic", Quantization::dynamicInt8},
                                                       {"static", Quantization::staticInt8}};
  const auto choose = [this, schemes](const std::string& name) {
    isWanted_ = true;
    options_.scheme = schemes.at(name);
  };
  CLI::Option* quantize =
      app.add_option_function<std::string>("--quantize", choose, "Quantize the weights alone, or activations too")
          ->transform(CLI::IsMember(schemes, CLI::ignore_case));
  app.add_option("--data", dataPath_, "Typical inputs, to calibrate static ranges and to measure the change")
      ->type_name("FILE.npz")
      ->needs(quantize);
  addRepeatable(app, "--exclude", options_.exclude, "Leave the weights or nodes of such names as they are")
      ->type_name("PATTERN")
      ->needs(quantize);
  app.add_option("--block-size", options_.blockSize, "How many int8 or int4 weights share a scale; the default is 32")
      ->type_name("N")
      ->needs(quantize);
  app.add_flag("--round-inputs", options_.roundInputs, "Let products with int8 or int4 weights round their inputs too")
      ->needs(quantize);
}

std::string QuantizeFlags::applyTo(SameDiff& model) const {
  if (!isWanted_) return "";
  QuantizeOptions options = options_;
  if (dataPath_) options.data = loadArrays(*dataPath_);
  const QuantizeReport report = model.quantize(options);
  const auto megabytes = [](size_t bytes) { return static_cast<double>(bytes) / 1e6; };
  std::string text = fmt::format("quantized {} weights: {:.4g} MB -> {:.4g} MB\n", report.weights.size(),
                                 megabytes(report.bytesBefore), megabytes(report.bytesAfter));
  for (const auto& [name, change] : report.changes)
    text += fmt::format("{:?} changes by {:.3g}%\n", name, 100 * change);
  return text;
}

}  // namespace dodiff::tools
