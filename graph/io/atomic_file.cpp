#include "graph/io/atomic_file.h"

#include <memory>
#include <random>
#include <system_error>

#include <dirent.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

namespace dodiff {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTemporaryPrefix = ".dodiff-";
constexpr std::string_view kTemporarySuffix = ".part";

fs::path folderOf(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

/// A link in /proc stands for an open file, whatever path it shows.
bool isInProc(const fs::path& link) {
  struct statfs system{};
  return statfs(folderOf(link).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/// In a sticky folder, such as /tmp, only an owner may rename over a file.
bool isKeptByStickyFolder(const struct stat& file, const fs::path& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || (status.st_mode & S_ISVTX) == 0) return false;
  return geteuid() != 0 && geteuid() != file.st_uid && geteuid() != status.st_uid;
}

/// The file that a save to `path` replaces or creates. Throws if it must not, or if the final rename would fail.
fs::path checkedTarget(const fs::path& path) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) failTo("write");
  if (S_ISDIR(old.st_mode)) fail("it is a folder, not a file");
  if (isStream(path)) fail("it is a pipe or device, not a file");
  fs::path target = followLinks(path);
  if (!target.has_filename()) failTo("write", ENOENT);
  if (exists) checkIsWritable(target);
  if (exists && isKeptByStickyFolder(old, folderOf(target))) failTo("write", EPERM);
  return target;
}

void removeIfUnlocked(int folder, const char* name) {
  const Descriptor file(openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (file.isOpen() && flock(file.number(), LOCK_SH | LOCK_NB) == 0) unlinkat(folder, name, 0);
}

/// Removes the temporary files of writers that were killed. Returns the number of names in the folder.
size_t sweep(const fs::path& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return 0;
  size_t count = 0;
  while (const dirent* entry = readdir(listing.get())) {
    ++count;
    const std::string_view name = entry->d_name;
    if (name.starts_with(kTemporaryPrefix) && name.ends_with(kTemporarySuffix)) {
      removeIfUnlocked(dirfd(listing.get()), entry->d_name);
    }
  }
  return count;
}

/// A thread that saves again and again to a crowded folder skips sweeps, so that filling it takes linear time.
void sweepIfDue(const fs::path& folder) {
  constexpr size_t kNamesPerSave = 1000;
  thread_local size_t lastFolder = 0;
  thread_local size_t savesToSkip = 0;
  const bool isSameFolder = std::exchange(lastFolder, hash_value(folder)) == hash_value(folder);
  savesToSkip = isSameFolder && savesToSkip > 0 ? savesToSkip - 1 : sweep(folder) / kNamesPerSave;
}

/// If the source has no ACL, this removes the one that the new file has inherited from its folder.
void copyAccessControlList(const fs::path& source, int file) {
  constexpr const char* kName = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(source.c_str(), kName, list.data(), list.size());
  if (size <= 0) {
    fremovexattr(file, kName);
  } else if (fsetxattr(file, kName, list.data(), static_cast<size_t>(size), 0) != 0) {
    failTo("write");
  }
}

/// Copies owner, group, ACL and mode, as far as this process may and the file system supports them.
void copyPermissions(const fs::path& source, int file) {
  struct stat old{};
  if (stat(source.c_str(), &old) != 0) return;
  const bool keepsGroup = fchown(file, old.st_uid, old.st_gid) == 0 || fchown(file, -1, old.st_gid) == 0;
  // If the group cannot be kept, the new group gets no more rights than all others had.
  const mode_t groupMask = keepsGroup ? S_IRWXG : (old.st_mode & S_IRWXO) << 3;
  copyAccessControlList(source, file);
  fchmod(file, old.st_mode & (S_IRWXU | groupMask | S_IRWXO));
}

}  // namespace

fs::path followLinks(const fs::path& path) {
  constexpr int kMostLinks = 40;
  fs::path target = path;
  for (int count = 0; count <= kMostLinks; ++count) {
    std::error_code isNoLink;
    const fs::path next = fs::read_symlink(target, isNoLink);
    if (isNoLink || isInProc(target)) return target;
    target = target.parent_path() / next;
  }
  failTo("find", ELOOP);
}

bool isStream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored) || fs::is_symlink(followLinks(path), ignored);
}

void checkIsWritable(const fs::path& path) {
  if (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) failTo("write");
}

AtomicFile::AtomicFile(const fs::path& path, fs::path permissionsFrom)
    : target_(checkedTarget(path)),
      permissionsFrom_(std::move(permissionsFrom)),
      folder_(open(folderOf(target_).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
  if (!folder_.isOpen()) failTo("write");
  sweepIfDue(folderOf(target_));
  createTemporary();
  copyPermissions(permissionsFrom_, file_.number());
}

AtomicFile::~AtomicFile() { unlinkat(folder_.number(), temporaryName_.c_str(), 0); }

void AtomicFile::createTemporary() {
  // It starts out private, since permissions do not hold back a reader who has opened it before.
  std::error_code ignored;
  const mode_t mode = fs::exists(permissionsFrom_, ignored) ? S_IRUSR | S_IWUSR : DEFFILEMODE;
  std::random_device random;
  do {
    temporaryName_ = fmt::format("{}{:08x}{:08x}{}", kTemporaryPrefix, random(), random(), kTemporarySuffix);
    const int number = openat(folder_.number(), temporaryName_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (number < 0) failTo("write");
    file_ = Descriptor(number);
    // On a file system without locks this fails, and so does a sweep's attempt.
    TEMP_FAILURE_RETRY(flock(number, LOCK_EX));
    // Another writer's sweep may have come before the lock.
  } while (faccessat(folder_.number(), temporaryName_.c_str(), F_OK, AT_EACCESS) != 0 && errno == ENOENT);
}

void AtomicFile::write(std::string_view bytes) {
  if (!writeAll(file_.number(), bytes)) failTo("write");
}

void AtomicFile::sync() {
  copyPermissions(permissionsFrom_, file_.number());  // They may have changed during a long write.
  if (fsync(file_.number()) != 0) failTo("write");
}

void AtomicFile::commit() {
  sync();
  const int folder = folder_.number();
  if (renameat(folder, temporaryName_.c_str(), folder, target_.filename().c_str()) != 0) failTo("write");
  // Not every folder can be synced, and the file is in place either way.
  fsync(Descriptor(openat(folder, ".", O_RDONLY | O_CLOEXEC)).number());
}

}  // namespace dodiff
