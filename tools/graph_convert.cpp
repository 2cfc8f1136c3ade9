#include "tools/shared/model_flags.h"

namespace dodiff::tools {
namespace {

class GraphConvert : public Tool {
  void declare(CLI::App& app) override {
    app.description("Saves a model in another format, or with its gradients.");
    app.footer(
        "Examples:\n"
        "  graph-convert model.ddg model.txtpb\n"
        "  graph-convert model.ddg with-gradients.ddg --grad loss\n"
        "  graph-convert model.onnx slope.onnx --grad loss --wrt x");
    modelFlags_.declare(app);
    app.add_option("OUT", target_, "The file to write: .ddg, .txtpb, .json or .onnx")->required()->type_name("");
  }

  void run() override {
    checkSavePath(target_);
    modelFlags_.load().save(target_);
  }

  ModelFlags modelFlags_;
  std::string target_;
};

}  // namespace
}  // namespace dodiff::tools

int main(int argc, char** argv) { return dodiff::tools::GraphConvert().main(argc, argv); }
