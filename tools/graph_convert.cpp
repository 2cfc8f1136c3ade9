#include <iostream>

#include "tools/shared/metadata_flags.h"
#include "tools/shared/model_flags.h"
#include "tools/shared/quantize_flags.h"

namespace dodiff::tools {
namespace {

class GraphConvert : public Tool {
  void declare(CLI::App& app) override {
    app.description("Saves a model in another format, with its gradients, or quantized.");
    app.footer(
        "Examples:\n"
        "  graph-convert model.ddg model.txtpb\n"
        "  graph-convert model.ddg with-gradients.ddg --grad loss\n"
        "  graph-convert model.onnx slope.onnx --grad loss --wrt x\n"
        "  graph-convert model.onnx tuned.onnx --weights tuned.safetensors --shape x=batch,3,224,224\n"
        "  graph-convert model.onnx old.onnx --opset 13 --metadata license=MIT\n"
        "  graph-convert model.onnx small.onnx --quantize static --data examples.npz");
    modelFlags_.declare(app);
    quantizeFlags_.declare(app);
    metadataFlags_.declare(app);
    app.add_option("--opset", options_.opset, "Write this ONNX opset; the default is that of MODEL, or else 20")
        ->type_name("N");
    app.add_option("OUT", target_,
                   "The file to write: .ddg, .txtpb, .json or .onnx; for the weights alone, .safetensors or .npz")
        ->required()
        ->type_name("");
  }

  void run() override {
    const bool isForWeights = WeightFlags::isForWeights(target_);
    if (isForWeights && (options_.opset || metadataFlags_.areGiven()))
      throw CLI::ValidationError("OUT", "a file of weights has no opset and no metadata");
    checkSavePath(target_, isForWeights ? FileKind::arrays : FileKind::model);
    SameDiff model = modelFlags_.load();
    const std::string report = quantizeFlags_.applyTo(model);
    metadataFlags_.applyTo(model);
    isForWeights ? modelFlags_.weightFlags().save(model, target_) : model.save(target_, options_);
    std::cout << report;
  }

  ModelFlags modelFlags_;
  QuantizeFlags quantizeFlags_;
  MetadataFlags metadataFlags_;
  SaveOptions options_;
  std::string target_;
};

}  // namespace
}  // namespace dodiff::tools

int main(int argc, char** argv) { return dodiff::tools::GraphConvert().main(argc, argv); }
