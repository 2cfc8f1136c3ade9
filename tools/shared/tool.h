#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include <dodiff/files.h>
#include <dodiff/limits.h>

namespace dodiff::tools {

/// One command-line program.
class Tool {
 public:
  virtual ~Tool() = default;

  /// Returns the exit status: 0, 1 after an error, or 2 after wrong usage. Either fault gets one message on stderr.
  int main(int argc, char** argv);

 protected:
  /// Lets the action finish even if --timeout has passed.
  void withoutTimeout(const std::function<void()>& action);

 private:
  /// Describes the program and binds its flags to members.
  virtual void declare(CLI::App& app) = 0;
  virtual void run() = 0;
  void startTimeout();

  CancelScope::Clock::time_point start_ = CancelScope::Clock::now();
  std::optional<double> seconds_;
  std::optional<CancelScope> timeout_;
};

/// Reads each argument of `flag` as NAME=COUNT. Anything else is wrong usage.
std::map<std::string, int64_t> parseCounts(const std::string& flag, const std::vector<std::string>& arguments);

/// --mmap and --shape.
void addLoadFlags(CLI::App& app, LoadOptions& options);

/// Adds a flag that may be repeated, and takes one word each time so that it never swallows the model's path.
template <class T>
CLI::Option* addRepeatable(CLI::App& app, const std::string& flag, std::vector<T>& values, const std::string& help) {
  return app.add_option(flag, values, help + " (repeatable)")->allow_extra_args(false);
}

}  // namespace dodiff::tools
