#include "tools/shared/tool.h"

#include <exception>
#include <filesystem>
#include <iostream>

#include <dodiff/error.h>

namespace dodiff::tools {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

}  // namespace

int Tool::main(int argc, char** argv) {
  CLI::App app("", std::filesystem::path(argv[0]).filename());
  app.set_version_flag("--version", "dodiff " DODIFF_VERSION);
  app.get_formatter()->enable_footer_formatting(false);
  try {
    declare(app);
    app.parse(argc, argv);
    run();
    if (!std::cout.flush()) throw Error("cannot write to standard output");
    return 0;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::cerr << app.get_name() << ": " << error.what() << " (see --help)\n";
    return kWrongUsage;
  } catch (const std::exception& error) {
    std::cerr << app.get_name() << ": " << error.what() << '\n';
    return kFailure;
  }
}

}  // namespace dodiff::tools
