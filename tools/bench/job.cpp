#include "tools/bench/job.h"

#include <array>
#include <cstdio>
#include <memory>

#include <fmt/format.h>
#include <unistd.h>

#include <dodiff/array_io.h>
#include <dodiff/error.h>

namespace dodiff::bench {

Job::Job(const SameDiff& model, const TensorMap& data)
    : folder_(std::filesystem::temp_directory_path() / fmt::format("dodiff-bench-{}", getpid())) {
  std::filesystem::create_directory(folder_);
  model.save(folder_ / "model.ddg");
  saveArrays(data, folder_ / "data.npz");
}

Job::~Job() { std::filesystem::remove_all(folder_); }

double Job::run(std::string_view figure, std::string_view flags, std::string_view launcher) const {
  const std::filesystem::path tool = std::filesystem::canonical("/proc/self/exe").replace_filename("graph-train");
  const std::string command = fmt::format("cd '{}' && {} '{}' model.ddg --data data.npz {} --json", folder_.string(),
                                          launcher, tool.string(), flags);
  // NOLINTNEXTLINE(bugprone-command-processor)
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "r"), pclose);
  std::string json;
  for (std::array<char, 4096> part{}; pipe && fgets(part.data(), part.size(), pipe.get()) != nullptr;)
    json += part.data();
  const std::string key = fmt::format("\"{}\":", figure);
  if (json.find(key) == std::string::npos) throw Error("this failed: " + command);
  return std::stod(json.substr(json.find(key) + key.size()));
}

}  // namespace dodiff::bench
