#include <csignal>
#include <cstdio>
#include <iostream>
#include <map>
#include <optional>

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <dodiff/error.h>

#include "tools/shared/model_flags.h"
#include "tools/shared/run_flags.h"

namespace dodiff::tools {
namespace {

const std::map<std::string, DumpStage> kStages = {
    {"graph", DumpStage::graph}, {"optimized", DumpStage::optimized}, {"plan", DumpStage::plan}};
const std::map<std::string, DumpFormat> kFormats = {
    {"text", DumpFormat::text}, {"dot", DumpFormat::dot}, {"svg", DumpFormat::dot}, {"json", DumpFormat::json}};

/// Through Graphviz. The drawing reaches it in a file without a name, so the command holds no user's text.
std::string svgOf(const std::string& dot) {
  constexpr int kNoSuchCommand = 127;
  const std::unique_ptr<FILE, int (*)(FILE*)> input(std::tmpfile(), std::fclose);
  if (!input || std::fputs(dot.c_str(), input.get()) < 0 || std::fflush(input.get()) != 0) {
    throw Error("cannot write a temporary file");
  }
  const std::string command = fmt::format("dot -Tsvg /dev/fd/{} 2>/dev/null", fileno(input.get()));
  FILE* output = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
  if (output == nullptr) throw Error("cannot start Graphviz");
  std::string svg;
  for (int c = 0; (c = std::fgetc(output)) != EOF;) svg += static_cast<char>(c);
  const int status = pclose(output);
  if (WEXITSTATUS(status) == kNoSuchCommand) {
    throw Error("SVG needs Graphviz's program `dot`; install the package graphviz, or use --format dot");
  }
  if (status != 0) throw Error("Graphviz cannot draw this graph; --around or --fold-depth make it smaller");
  return svg;
}

class GraphDump : public Tool {
  void declare(CLI::App& app) override {
    app.description("Shows a model: its summary and graph, the graph after the passes, or the plan of kernels.");
    app.footer(
        "Examples:\n"
        "  graph-dump model.onnx\n"
        "  graph-dump model.onnx -o model.svg\n"
        "  graph-dump model.ddg --grad loss --stage plan --dim batch=32\n"
        "  graph-dump model.ddg --after simplify --around logits");
    CLI::Option* stage =
        app.add_option("--stage", stage_, "The default is graph")->check(CLI::IsMember(kStages))->type_name("");
    app.add_option("--after", options_.afterPass, "Show the graph after this pass")->excludes(stage)->type_name("PASS");
    addRepeatable(app, "--dim", dims_, "Set a named size for the later stages; the default is 1")
        ->type_name("NAME=SIZE");
    CLI::Option* around =
        app.add_option("--around", options_.around, "Show only the nodes near this value")->type_name("NAME");
    app.add_option("--radius", options_.radius, "How many steps are near; the default is 2")
        ->check(CLI::NonNegativeNumber.description(""))
        ->needs(around)
        ->type_name("N");
    app.add_option("--fold-depth", options_.foldDepth, "Draw the name scopes of this depth as boxes; 0 for none")
        ->check(CLI::NonNegativeNumber.description(""))
        ->type_name("N");
    app.add_option("--format", format_, "The default follows the extension of -o, or is text")
        ->check(CLI::IsMember(kFormats))
        ->type_name("");
    app.add_option("-o", path_, "Write to a file, not to standard output")->type_name("FILE");
    declareKernelFlags(app, compileOptions_);
    modelFlags_.declare(app);
  }

  void run() override try {
    // A reader such as `head` may leave early, which is no fault.
    std::signal(SIGPIPE, [](int) { _exit(0); });
    if (format_.empty() && path_) format_ = CLI::detail::to_lower(path_->substr(path_->rfind('.') + 1));
    if (format_ == "png" || format_ == "pdf" || format_ == "jpg")
      throw Error(fmt::format("{}: a drawing is .svg or .dot; Graphviz makes other pictures of the latter", *path_));
    options_.format = kFormats.contains(format_) ? kFormats.at(format_) : DumpFormat::text;
    const bool takesColours = !path_ && isatty(STDOUT_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr;
    if (options_.format == DumpFormat::text && takesColours) options_.format = DumpFormat::colouredText;
    options_.stage = options_.afterPass.empty() ? kStages.at(stage_) : DumpStage::optimized;
    options_.dims = parseCounts("--dim", dims_);
    if (path_) checkSavePath(*path_, FileKind::text);

    SameDiff model = modelFlags_.load();
    model.setCompileOptions(compileOptions_);
    std::string text = model.dump(options_);
    if (format_ == "svg") text = svgOf(text);
    if (path_) {
      saveText(text, *path_);
    } else {
      std::cout << text;
    }
  } catch (const UnsupportedModel& model) {
    if (options_.format == DumpFormat::text || options_.format == DumpFormat::colouredText)
      std::cout << model.summary() << std::flush;
    throw;
  }

  ModelFlags modelFlags_;
  DumpOptions options_;
  CompileOptions compileOptions_;
  std::string stage_ = "graph";
  std::string format_;
  std::vector<std::string> dims_;
  std::optional<std::string> path_;
};

}  // namespace
}  // namespace dodiff::tools

int main(int argc, char** argv) { return dodiff::tools::GraphDump().main(argc, argv); }
