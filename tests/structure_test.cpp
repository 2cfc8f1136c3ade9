// The rules of docs/architecture.md about folders, includes and exports.

#include <algorithm>
#include <map>
#include <set>

#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/process.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;
namespace fs = std::filesystem;

namespace {

/// Each may include from those before it.
const std::vector<std::string> kFolders = {"proto", "graph", "ops", "passes", "runtime", "tools", "docs", "tests"};

/// The subfolders of a folder, in layers. Each may include from the layers after its own. "." stands for the folder's
/// own files.
using Layers = std::vector<std::set<std::string>>;
const std::map<std::string, Layers> kLayers = {
    {"graph", {{"io", "print"}, {"model"}, {"."}, {"threads"}, {"tensor"}, {"support"}}},
    {"ops",
     {{"formats"},
      {"."},
      {"nn"},
      {"linalg"},
      {"control_flow", "image", "signal", "special"},
      {"tensor"},
      {"math"},
      {"support"}}},
    {"ops/formats", {{"."}, {"onnx", "tensorflow", "samediff"}, {"common"}}},
    {"ops/formats/onnx", {{"export"}, {"."}, {"pytorch", "translators"}, {"containers"}}},
    {"passes",
     {{"."},
      {"input_shapes"},
      {"autodiff", "lora", "quantize", "solvers"},
      {"compose"},
      {"specialize", "simplify", "fusion"},
      {"rewrite"}}},
    {"runtime",
     {{"c_api"},
      {"api", "mpi"},
      {"training", "minimize", "diagnosis", "weights"},
      {"exec"},
      {"lower"},
      {"onednn", "cpu"},
      {"epilogue"},
      {"jit"},
      {"kernel_support"},
      {"schedule"}}},
    {"runtime/cpu", {{"attention", "conv", "quantized"}, {"window"}, {"gemm"}, {"simd"}}},
};

constexpr size_t kMaxFilesInFolder = 40;

std::string topFolder(const std::string& path) { return path.substr(0, path.find('/')); }

ptrdiff_t levelOf(const std::string& folder) { return std::ranges::find(kFolders, folder) - kFolders.begin(); }

/// The folder of a project header, given as it is included. Empty for any other header.
std::string ownerOf(const std::string& header) {
  for (const std::string& folder : kFolders) {
    if (topFolder(header) == folder || fs::exists(sourceFolder() / folder / "include" / header)) return folder;
  }
  return "";
}

/// The subfolder of `folder` that holds the file, or ".".
std::string subfolderOf(const std::string& file, const std::string& folder) {
  const std::string rest = file.substr(folder.size() + 1);
  return topFolder(rest) == rest ? "." : topFolder(rest);
}

ptrdiff_t layerOf(const std::string& subfolder, const Layers& layers) {
  return std::ranges::find_if(layers, [&](const auto& layer) { return layer.contains(subfolder); }) - layers.begin();
}

bool followsSubfolders(const std::string& file, const std::string& header) {
  return std::ranges::all_of(kLayers, [&](const auto& entry) {
    const auto& [folder, layers] = entry;
    if (!file.starts_with(folder + "/") || !header.starts_with(folder + "/")) return true;
    const std::string from = subfolderOf(file, folder);
    const std::string to = subfolderOf(header, folder);
    return from == to || (layerOf(from, layers) < layerOf(to, layers) && layerOf(to, layers) < std::ssize(layers));
  });
}

/// Why the file must not include the header, which comes with its quotes or brackets. Empty if it may.
std::string objection(const std::string& file, const std::string& spelled) {
  const std::string header = spelled.substr(1, spelled.size() - 2);
  const std::string folder = topFolder(file);
  const std::string owner = ownerOf(header);
  const bool isPublic = header.starts_with("dodiff/");
  const bool isStandard = header.find_first_of("./") == std::string::npos || header.starts_with("std");
  const bool isUser = folder == "tools" || folder == "docs";
  if (spelled.starts_with('"') && (owner.empty() || header.find("..") != std::string::npos)) {
    return "private headers are named from the root";
  }
  if (!owner.empty() && levelOf(owner) > levelOf(folder)) return "includes run down the layers";
  if (!followsSubfolders(file, header)) return "includes run down the subfolders";
  if (file.find("/include/") != std::string::npos && !isPublic && !isStandard) return "public headers stand alone";
  const bool standsAlone = header == "graph/support/suggestion.h";
  if (isUser && !owner.empty() && owner != folder && !isPublic && !standsAlone)
    return "tools and examples use the public API";
  if (header.find("dnnl") != std::string::npos && levelOf(folder) < levelOf("runtime")) return "oneDNN is for runtime";
  return "";
}

std::vector<std::string> sourceFiles() {
  std::vector<std::string> files;
  for (const std::string& folder : kFolders) {
    for (const fs::path& file : fs::recursive_directory_iterator(sourceFolder() / folder)) {
      if (file.extension() == ".h" || file.extension() == ".cpp") files.push_back(fs::relative(file, sourceFolder()));
    }
  }
  return files;
}

std::vector<std::string> includesOf(const fs::path& file) {
  const std::string directive = "#include ";
  std::vector<std::string> headers;
  for (const std::string& line : linesOf(readFile(file))) {
    if (!line.starts_with(directive)) continue;
    headers.push_back(line.substr(directive.size(), line.find(' ', directive.size()) - directive.size()));
  }
  return headers;
}

}  // namespace

TEST_CASE("the repository has its top-level folders and no others", "[structure]") {
  const Outcome tracked = runProgram({"git", "-c", "core.quotePath=false", "ls-files"}, sourceFolder());
  if (tracked.out.empty()) SKIP("the source tree is not a git checkout");
  std::set<std::string> folders;
  for (const std::string& file : linesOf(tracked.out)) {
    if (!file.starts_with('.') && topFolder(file) != file) folders.insert(topFolder(file));
  }
  CHECK(folders == std::set(kFolders.begin(), kFolders.end()));
}

TEST_CASE("every include follows the layers", "[structure]") {
  for (const std::string& file : sourceFiles()) {
    for (const std::string& header : includesOf(sourceFolder() / file)) {
      const std::string reason = objection(file, header);
      CAPTURE(file, header, reason);
      CHECK(reason.empty());
    }
  }
}

TEST_CASE("each kind of wrong include is noticed", "[structure]") {
  CHECK(objection("graph/a.cpp", R"("ops/support/family.h")") == "includes run down the layers");
  CHECK(objection("passes/a.cpp", "<dodiff/samediff.h>") == "includes run down the layers");
  CHECK(objection("runtime/jit/a.cpp", R"("runtime/lower/lower.h")") == "includes run down the subfolders");
  CHECK(objection("runtime/cpu/gemm/a.cpp", R"("runtime/onednn/matmul.h")") == "includes run down the subfolders");
  CHECK(objection("runtime/cpu/gemm/a.cpp", R"("runtime/cpu/conv/a.h")") == "includes run down the subfolders");
  CHECK(objection("runtime/api/a.cpp", R"("runtime/unlisted/a.h")") == "includes run down the subfolders");
  CHECK(objection("graph/a.cpp", R"("../ops/family.h")") == "private headers are named from the root");
  CHECK(objection("graph/include/dodiff/a.h", "<fmt/format.h>") == "public headers stand alone");
  CHECK(objection("tools/a.cpp", R"("graph/graph.h")") == "tools and examples use the public API");
  CHECK(objection("ops/a.cpp", "<oneapi/dnnl/dnnl.hpp>") == "oneDNN is for runtime");
}

TEST_CASE("no folder is a heap", "[structure]") {
  std::map<std::string, size_t> counts;
  for (const std::string& file : sourceFiles()) ++counts[fs::path(file).parent_path()];
  for (const auto& [folder, count] : counts) {
    CAPTURE(folder);
    CHECK(count <= kMaxFilesInFolder);
  }
}

TEST_CASE("the tests mirror the folders that they test", "[structure]") {
  for (const std::string& file : sourceFiles()) {
    if (topFolder(file) != "tests") continue;
    const std::string mirrored = fs::relative(fs::path(file).parent_path(), "tests");
    CAPTURE(file);
    if (levelOf(topFolder(mirrored)) < std::ssize(kFolders)) CHECK(fs::is_directory(sourceFolder() / mirrored));
  }
}

TEST_CASE("dodiff.h reaches every public header of C++", "[structure]") {
  std::set<std::string> included = {"<dodiff/dodiff.h>", "<dodiff/c_api.h>"};
  std::set<std::string> existing;
  for (const std::string& file : sourceFiles()) {
    if (file.find("/include/") == std::string::npos) continue;
    existing.insert("<dodiff/" + fs::path(file).filename().string() + ">");
    for (const std::string& header : includesOf(sourceFolder() / file)) {
      if (header.starts_with("<dodiff/")) included.insert(header);
    }
  }
  CHECK(included == existing);
}

TEST_CASE("the library holds OpenBLAS's LAPACK, but not its kernels, its threads or its messages", "[structure]") {
  const Outcome symbols = runProgram({"nm", buildFolder() / "lib/libdodiff.so"});
  if (symbols.out.find(" dgesdd_") == std::string::npos) SKIP("nm is not installed, or the library is stripped");
  for (const char* name : {"gotoblas", "blas_thread_init", "blas_memory_alloc", "_gfortran_st"}) {
    CAPTURE(name);
    CHECK(symbols.out.find(name) == std::string::npos);
  }
}

TEST_CASE("the shared library exports the public API and nothing else", "[structure]") {
  const Outcome symbols = runProgram({"nm", "-DC", "--defined-only", buildFolder() / "lib/libdodiff.so"});
  if (symbols.status == 127) SKIP("nm is not installed");
  CHECK_THAT(symbols.out, ContainsSubstring("dodiff::loadArray(") && ContainsSubstring("typeinfo for dodiff::Error"));
  for (const std::string& line : linesOf(symbols.out)) {
    CHECK_THAT(line.substr(0, line.find_first_of("(<")),
               (ContainsSubstring(" dodiff::") || ContainsSubstring(" dodiff_")) && !ContainsSubstring("::Graph::") &&
                   !ContainsSubstring("::proto::"));
  }
}
