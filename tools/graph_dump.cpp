#include <iostream>
#include <map>
#include <optional>

#include "tools/shared/model_flags.h"

namespace dodiff::tools {
namespace {

const std::map<std::string, DumpStage> kStages = {
    {"graph", DumpStage::graph}, {"optimized", DumpStage::optimized}, {"plan", DumpStage::plan}};
const std::map<std::string, DumpFormat> kFormats = {{"text", DumpFormat::text}, {"dot", DumpFormat::dot}};

class GraphDump : public Tool {
  void declare(CLI::App& app) override {
    app.description("Shows a model's graph as it was built, after the passes, or as a plan of kernels.");
    app.footer(
        "Examples:\n"
        "  graph-dump model.ddg --grad loss --stage plan --dim batch=32\n"
        "  graph-dump model.ddg --format dot | dot -Tsvg -o model.svg");
    app.add_option("--stage", stage_, "The default is graph")->check(CLI::IsMember(kStages))->type_name("");
    app.add_option("--format", format_, "The default is text")->check(CLI::IsMember(kFormats))->type_name("");
    addRepeatable(app, "--dim", dims_, "Set a named size for the later stages; the default is 1")
        ->type_name("NAME=SIZE");
    app.add_option("-o", path_, "Write to a file, not to standard output")->type_name("FILE");
    modelFlags_.declare(app);
  }

  void run() override {
    const DumpOptions options{
        .stage = kStages.at(stage_), .format = kFormats.at(format_), .dims = parseCounts("--dim", dims_)};
    const std::string text = modelFlags_.load().dump(options);
    if (path_) {
      writeText(*path_, text);
    } else {
      std::cout << text;
    }
  }

  ModelFlags modelFlags_;
  std::string stage_ = "graph";
  std::string format_ = "text";
  std::vector<std::string> dims_;
  std::optional<std::string> path_;
};

}  // namespace
}  // namespace dodiff::tools

int main(int argc, char** argv) { return dodiff::tools::GraphDump().main(argc, argv); }
