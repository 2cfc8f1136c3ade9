#include "tools/shared/tool.h"

#include <cctype>
#include <charconv>
#include <exception>
#include <filesystem>
#include <iostream>

#include <fmt/format.h>

#include <dodiff/error.h>
#include <dodiff/limits.h>

#include "graph/support/suggestion.h"

namespace dodiff::tools {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

std::string flagSuggestion(const CLI::App& app) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) flags.push_back(option->get_name());
  for (const std::string& word : app.remaining()) {
    if (word.starts_with('-')) return suggestion(word.substr(0, word.find('=')), flags);
  }
  return "";
}

/// Some of CLI11's messages already begin with the program's name.
void complain(const CLI::App& app, const std::string& message) {
  const std::string prefix = app.get_name() + ": ";
  std::cerr << (message.starts_with(prefix) ? "" : prefix) << message << '\n';
}

void changeLimits(const std::vector<std::string>& arguments) {
  Limits limits = getLimits();
  for (const auto& [name, count] : parseCounts("--limit", arguments)) limits[name] = count;
  setLimits(limits);
}

/// Each size is a count or a name.
Shape parseShape(const std::string& text) {
  Shape shape;
  for (const std::string& size : text.empty() ? std::vector<std::string>() : CLI::detail::split(text, ',')) {
    const bool isName = !size.empty() && (std::isalpha(static_cast<unsigned char>(size[0])) != 0 || size[0] == '_');
    const bool isCount = !size.empty() && size.find_first_not_of("0123456789") == std::string::npos && size.size() < 19;
    if (!isName && !isCount)
      throw CLI::ValidationError("--shape", fmt::format("{:?} is neither a count nor a name, such as batch", size));
    shape.push_back(isName ? Dim(size) : Dim(std::stoll(size)));
  }
  return shape;
}

}  // namespace

std::map<std::string, int64_t> parseCounts(const std::string& flag, const std::vector<std::string>& arguments) {
  std::map<std::string, int64_t> counts;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.rfind('=');
    const char* end = argument.data() + argument.size();
    int64_t count = -1;
    if (equals == std::string::npos || std::from_chars(&argument[equals + 1], end, count).ptr != end || count < 0) {
      throw CLI::ValidationError(flag, fmt::format("{:?} is not a name, an equals sign and a count", argument));
    }
    counts[argument.substr(0, equals)] = count;
  }
  return counts;
}

void addLoadFlags(CLI::App& app, LoadOptions& options) {
  app.add_flag("--mmap", options.memoryMap, "Map the weights into memory, so that they may be larger than it");
  const auto setShapes = [&options](const std::vector<std::string>& arguments) {
    for (const std::string& argument : arguments) {
      const size_t sign = argument.rfind('=');
      if (sign == std::string::npos)
        throw CLI::ValidationError("--shape", "it takes NAME=SIZES, such as x=batch,3,8,8");
      options.shapes[argument.substr(0, sign)] = parseShape(argument.substr(sign + 1));
    }
  };
  app.add_option_function<std::vector<std::string>>(
         "--shape", setShapes, "Give an input this shape, also to free its batch size (repeatable)")
      ->allow_extra_args(false)
      ->type_name("NAME=batch,3,224,224");
}

void Tool::startTimeout() {
  if (seconds_) timeout_.emplace(std::chrono::duration<double>(*seconds_) - (CancelScope::Clock::now() - start_));
}

void Tool::withoutTimeout(const std::function<void()>& action) {
  timeout_.reset();
  action();
  startTimeout();
}

int Tool::main(int argc, char** argv) {
  CLI::App app("", std::filesystem::path(argv[0]).filename());
  app.set_version_flag("--version", "dodiff " DODIFF_VERSION);
  app.get_formatter()->enable_footer_formatting(false);
  try {
    declare(app);
    std::vector<std::string> limits;
    addRepeatable(app, "--limit", limits, "Change one of the limits on sizes")->type_name("NAME=N");
    app.add_option("--timeout", seconds_, "Fail once this time has passed")
        ->check(CLI::PositiveNumber.description(""))
        ->type_name("SECONDS");
    app.parse(argc, argv);
    changeLimits(limits);
    startTimeout();
    run();
    if (!std::cout.flush()) throw Error("cannot write to standard output");
    return 0;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    complain(app, error.what() + flagSuggestion(app) + " (see --help)");
    return kWrongUsage;
  } catch (const std::exception& error) {
    complain(app, error.what());
    return kFailure;
  }
}

}  // namespace dodiff::tools
