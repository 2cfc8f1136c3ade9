// What holds for saving and loading in every format.

#include "tests/support/files.h"

#include <atomic>
#include <csignal>
#include <fstream>
#include <thread>

#include <catch2/generators/catch_generators.hpp>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <dodiff/array_io.h>
#include <dodiff/samediff.h>
#include <dodiff/shape.h>

#include "graph/io/atomic_file.h"
#include "graph/io/input_file.h"
#include "graph/io/raw_tensor.h"
#include "graph/tensor/convert.h"
#include "tests/support/matchers.h"
#include "tests/support/scoped_resource_limit.h"

using namespace dodiff;
using namespace dodiff::test;
namespace fs = std::filesystem;

namespace {

using FileNames = std::vector<std::string>;

constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
constexpr uid_t kNobody = 65534;

Tensor contents(double value) { return Tensor::full(DType::f32, {5000}, value); }

FileKind kindOf(const fs::path& path) {
  for (const FileKind kind : {FileKind::model, FileKind::array, FileKind::arrays}) {
    if (hasExtensionOf(kind, path)) return kind;
  }
  return FileKind::text;
}

/// Saves `contents(value)` in the format of the extension.
void save(double value, const fs::path& path) {
  if (kindOf(path) == FileKind::array) return saveArray(contents(value), path);
  if (kindOf(path) == FileKind::arrays) return saveArrays({{"w", contents(value)}}, path);
  if (kindOf(path) == FileKind::text) return saveText(asText(contents(value).bytes()), path);
  SameDiff sd;
  identity(sd.var("w", contents(value)));
  sd.save(path);
}

Tensor load(const fs::path& path) {
  if (kindOf(path) == FileKind::array) return loadArray(path);
  if (kindOf(path) == FileKind::arrays) return loadArrays(path).at("w");
  if (kindOf(path) == FileKind::model) return SameDiff::load(path).getArrForVarName("w");
  const std::string text = InputFile(path).readAll();
  return tensorFromBytes(DType::f32, contents(0).shape(), std::as_bytes(std::span(text)));
}

std::string errorOf(const std::function<void()>& action) try {
  action();
  return "";
} catch (const Error& error) {
  return error.what();
}

/// Checks that a save fails for that reason, and that `checkSavePath` foretells it.
void checkIsRefused(const fs::path& path, const std::string& reason) {
  const std::string error = errorOf([&] { save(2, path); });
  CHECK_THAT(error, Catch::Matchers::StartsWith(path.string() + ": ") && Catch::Matchers::ContainsSubstring(reason));
  CHECK(errorOf([&] { checkSavePath(path, kindOf(path)); }) == error);
}

/// Saves in a process that is killed once the file has 1000 bytes.
void saveAndGetKilled(const fs::path& path) {
  const pid_t child = fork();
  if (child == 0) {
    const ScopedResourceLimit limit(RLIMIT_FSIZE, 1000);
    std::signal(SIGXFSZ, [](int) { raise(SIGKILL); });
    errorOf([&] { save(2, path); });
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  REQUIRE(WIFSIGNALED(status));
}

/// Permissions do not bind root. So for the block, it becomes a user who owns the folder.
class OrdinaryUser {
 public:
  explicit OrdinaryUser(const fs::path& folder) {
    if (isRoot_ && (chown(folder.c_str(), kNobody, -1) != 0 || seteuid(kNobody) != 0)) SKIP("there is no other user");
  }
  OrdinaryUser(const OrdinaryUser&) = delete;
  OrdinaryUser& operator=(const OrdinaryUser&) = delete;
  ~OrdinaryUser() {
    if (isRoot_ && seteuid(0) != 0) std::abort();
  }

 private:
  bool isRoot_ = geteuid() == 0;
};

/// A folder, and the name of a file in it. Each test runs once for each format.
struct EveryFormat : ScratchFolder {
  static std::string eachExtension() {
    return GENERATE(".ddg", ".txtpb", ".json", ".onnx", ".npy", ".pb", ".npz", ".safetensors", ".svg");
  }

  std::string extension = eachExtension();
  std::string name = "file" + extension;
  fs::path file = path() / name;
};

}  // namespace

TEST_CASE_METHOD(EveryFormat, "a full disk leaves the earlier file whole, and no litter", "[files]") {
  save(1, file);
  const auto saveOnFullDisk = [&] {
    const ScopedResourceLimit limit(RLIMIT_FSIZE, 1000);
    save(2, file);
  };
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  CHECK_THAT(errorOf(saveOnFullDisk), Catch::Matchers::Matches(".*" + name + ": cannot write the file: .*too large"));
  std::signal(SIGXFSZ, handler);
  CHECK(fileNames() == FileNames{name});
  CHECK_THAT(load(file), equalTo(contents(1)));
}

TEST_CASE_METHOD(EveryFormat, "what a killed save leaves is private, and goes with the folder's next save", "[files]") {
  save(1, file);
  fs::permissions(file, kPrivate);
  saveAndGetKilled(file);
  REQUIRE(fileNames().size() == 2);
  CHECK(fs::status(path() / fileNames()[0]).permissions() == kPrivate);
  CHECK_THAT(load(file), equalTo(contents(1)));
  saveText("", path() / "other");
  CHECK(fileNames() == FileNames{name, "other"});
}

TEST_CASE_METHOD(EveryFormat, "savers do not disturb each other or a reader", "[files]") {
  save(1, file);
  std::atomic<int> faults = 0;
  {
    std::vector<std::jthread> savers;
    for (const double value : {1, 2, 3}) {
      savers.emplace_back([&, value] {
        for (int round = 0; round < 4; ++round) faults += errorOf([&] { save(value, file); }).empty() ? 0 : 1;
      });
    }
    for (int round = 0; round < 8; ++round) {
      const Tensor loaded = load(file);
      CHECK(identical(loaded, contents(loaded.values<float>()[0])));
    }
  }
  CHECK(faults == 0);
  CHECK(fileNames() == FileNames{name});
}

TEST_CASE_METHOD(ScratchFolder, "a save leaves alone one that is under way, and the last to end wins", "[files]") {
  AtomicFile slow(path() / "a");
  slow.write("slow");
  saveText("quick", path() / "a");
  CHECK(readFile(path() / "a") == "quick");
  fs::permissions(path() / "a", kPrivate);
  slow.commit();
  CHECK(readFile(path() / "a") == "slow");
  CHECK(fs::status(path() / "a").permissions() == kPrivate);
}

TEST_CASE_METHOD(ScratchFolder, "a crowded folder is swept too, if not at each save", "[files]") {
  for (int i = 0; i < 2000; ++i) write(std::to_string(i), "");
  saveText("", path() / "a");
  const fs::path part = write(".dodiff-0123456789abcdef.part", "");
  for (int i = 0; i < 3; ++i) saveText("", path() / "a");
  CHECK(!fs::exists(part));
}

TEST_CASE_METHOD(EveryFormat, "a new file follows the umask, and a replaced one keeps its permissions", "[files]") {
  const mode_t earlier = umask(027);
  save(1, file);
  CHECK(fs::status(file).permissions() == fs::perms{0640});
  for (const fs::perms permissions : {kPrivate, fs::perms{0664}}) {
    fs::permissions(file, permissions);
    save(2, file);
    CHECK(fs::status(file).permissions() == permissions);
  }
  umask(earlier);
}

TEST_CASE_METHOD(ScratchFolder, "a file keeps its owner and group, or its new group gains nothing", "[files]") {
  const fs::path file = write("a", "");
  if (geteuid() != 0 || chown(file.c_str(), kNobody, kNobody) != 0) SKIP("only root can give files away");
  fs::permissions(file, fs::perms{0640});
  saveText("by root", file);
  struct stat status{};
  stat(file.c_str(), &status);
  CHECK((status.st_uid == kNobody && status.st_gid == kNobody));

  const OrdinaryUser outsideTheGroup(path());
  saveText("by its owner", file);
  CHECK(fs::status(file).permissions() == kPrivate);
}

TEST_CASE_METHOD(ScratchFolder, "a file keeps its access control list, and inherits no other", "[files]") {
  // A version, and a tag with permissions and an id for the owner, a user who may read, the group, the mask and others.
  const Tensor words =
      Tensor::from<uint32_t>({11}, {2, 0x60001, ~0U, 0x40002, kNobody, 0x00004, ~0U, 0x40010, ~0U, 0x00020, ~0U});
  const auto setList = [&](const fs::path& file, const char* name) {
    return setxattr(file.c_str(), name, words.bytes().data(), words.bytes().size(), 0) == 0;
  };
  const fs::path shared = write("shared", "");
  const fs::path plain = write("plain", "");
  if (!setList(shared, "system.posix_acl_access")) SKIP("the file system has no such lists");
  saveText("", shared);
  CHECK(getxattr(shared.c_str(), "system.posix_acl_access", nullptr, 0) == std::ssize(words.bytes()));
  REQUIRE(setList(path(), "system.posix_acl_default"));
  saveText("", plain);
  CHECK(getxattr(plain.c_str(), "system.posix_acl_access", nullptr, 0) < 0);
}

TEST_CASE_METHOD(EveryFormat, "a read-only file or folder is not saved to", "[files]") {
  const OrdinaryUser user(path());
  save(1, file);
  fs::permissions(file, fs::perms::owner_read);
  checkIsRefused(file, "Permission denied");
  CHECK_THAT(load(file), equalTo(contents(1)));
  fs::create_directory(path() / "closed");
  fs::permissions(path() / "closed", fs::perms::owner_read | fs::perms::owner_exec);
  checkIsRefused(path() / "closed" / name, "Permission denied");
}

TEST_CASE_METHOD(EveryFormat, "a save follows symbolic links, and leaves a hard link the earlier file", "[files]") {
  const fs::path real = path() / "folder" / name;
  fs::create_directory(path() / "folder");
  fs::create_symlink(name, path() / "folder/inner");
  fs::create_symlink("folder/inner", file);
  save(1, file);
  fs::create_hard_link(real, path() / ("best" + extension));
  save(2, file);
  CHECK(fs::is_symlink(file));
  CHECK_THAT(load(real), equalTo(contents(2)));
  CHECK_THAT(load(path() / ("best" + extension)), equalTo(contents(1)));
}

TEST_CASE_METHOD(EveryFormat, "a name may be as long as the file system allows", "[files]") {
  const fs::path longest = path() / (std::string(NAME_MAX - extension.size(), 'n') + extension);
  save(1, longest);
  CHECK_THAT(load(longest), equalTo(contents(1)));
  checkIsRefused(path() / (std::string(NAME_MAX, 'n') + extension), "File name too long");
}

TEST_CASE_METHOD(ScratchFolder, "a relative path is relative to where the save began", "[files]") {
  const fs::path earlier = fs::current_path();
  fs::current_path(path());
  AtomicFile file("a");
  fs::current_path(earlier);
  file.commit();
  CHECK(fileNames() == FileNames{"a"});
}

TEST_CASE_METHOD(EveryFormat, "a path that cannot take a file is refused with the cause", "[files]") {
  checkIsRefused(path() / "absent" / name, "cannot write the file: No such file");
  checkIsRefused(write("plain", "") / name, "Not a directory");
  fs::create_symlink(name, file);
  checkIsRefused(file, "symbolic links");
  fs::remove(file);
  fs::create_directory(file);
  checkIsRefused(file, "it is a folder");
}

TEST_CASE_METHOD(ScratchFolder, "checking a path names the extensions that would do, and writes nothing", "[files]") {
  CHECK_FAILS(checkSavePath(path() / "m.bin"),
              "m.bin: the name of a model file must end in .ddg, .txtpb, .json or .onnx");
  CHECK_FAILS(SameDiff().save(path() / "m.bin"), "must end in .ddg, .txtpb, .json or .onnx");
  CHECK_FAILS(checkSavePath(path() / "m.onnx", FileKind::checkpoint), "must end in .ddg, .txtpb or .json");
  CHECK_FAILS(checkSavePath(path() / "m.npy", FileKind::arrays), "must end in .npz or .safetensors");
  CHECK_FAILS(checkSavePath("", FileKind::text), "No such file");
  checkSavePath(path() / "new.ONNX");
  checkSavePath(write("old.ddg", "earlier"));
  CHECK(fileNames() == FileNames{"old.ddg"});
  CHECK(readFile(path() / "old.ddg") == "earlier");
}

TEST_CASE_METHOD(ScratchFolder, "a pipe is never replaced: it takes text, and refuses the rest", "[files]") {
  const fs::path pipe = path() / "pipe.ddg";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  checkIsRefused(pipe, "it is a pipe or device");
  checkSavePath(pipe, FileKind::text);
  const Descriptor reader(open(pipe.c_str(), O_RDONLY | O_NONBLOCK));
  saveText("text", pipe);
  std::string received(4, '\0');
  CHECK(read(reader.number(), received.data(), received.size()) == 4);
  CHECK(received == "text");
  CHECK(fs::is_fifo(pipe));
}

TEST_CASE_METHOD(ScratchFolder, "text for an open descriptor goes after what its file has", "[files]") {
  const Descriptor log(open(write("log", "earlier, ").c_str(), O_WRONLY | O_APPEND));
  saveText("text, ", fmt::format("/dev/fd/{}", log.number()));
  REQUIRE(writeAll(log.number(), "later"));
  CHECK(readFile(path() / "log") == "earlier, text, later");
}

TEST_CASE_METHOD(EveryFormat, "what is loaded does not depend on its file", "[files]") {
  save(2, file);
  const std::string other = readFile(file);
  save(1, file);
  const Tensor loaded = load(file);
  for (const std::string& bytes : {other, std::string()}) {
    write(name, bytes);
    CHECK_THAT(loaded, equalTo(contents(1)));
  }
}

TEST_CASE_METHOD(ScratchFolder, "safetensors are mapped on request", "[files]") {
  const fs::path file = path() / "a.safetensors";
  save(2, file);
  const std::string other = readFile(file);
  save(1, file);
  const TensorMap mapped = loadArrays(file, {.memoryMap = true});
  CHECK_THAT(mapped.at("w"), equalTo(contents(1)));
  std::ofstream(file, std::ios::in | std::ios::binary) << other;
  CHECK_THAT(mapped.at("w"), equalTo(contents(2)));
}

TEST_CASE_METHOD(ScratchFolder, "a file that is being read may be replaced, but not overwritten", "[files]") {
  const InputFile replaced(write("a", "first"));
  saveText("other", path() / "a");
  CHECK(replaced.readAll() == "first");

  fs::last_write_time(path() / "a", fs::last_write_time(path() / "a") - std::chrono::seconds(9));
  const InputFile overwritten(path() / "a");
  write("a", GENERATE("", "equal", "much longer"));
  CHECK_FAILS(overwritten.readAll(), "the file was overwritten while it was being read");
}
