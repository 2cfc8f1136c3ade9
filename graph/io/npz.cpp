#include "graph/io/npz.h"

#include <array>
#include <deque>
#include <memory>

#include <absl/strings/strip.h>
#include <fcntl.h>
#include <unistd.h>
#include <zip.h>

#include "graph/io/atomic_file.h"
#include "graph/io/input_file.h"
#include "graph/io/npy.h"
#include "graph/tensor/limits.h"

namespace dodiff {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using Member = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

constexpr std::string_view kSuffix = ".npy";
/// 1 January 1980 in the zip format's notation, which is also the date that NumPy writes.
constexpr zip_uint16_t kFixedDate = (1 << 5) | 1;

Archive openForReading(const InputFile& file) {
  if (file.size() == 0) fail("the file is empty");
  if (!file.readStart().starts_with("PK")) fail("it is not a .npz file, which numpy.savez writes");
  Descriptor duplicate(fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0));
  if (!duplicate.isOpen()) failTo("read");
  Archive archive(zip_fdopen(duplicate.number(), 0, nullptr), zip_discard);
  if (!archive) fail("the file is cut off or damaged: the zip archive's directory cannot be read");
  duplicate.release();  // libzip has closed it.
  return archive;
}

Tensor readMember(zip_t* archive, const zip_stat_t& status) {
  const Member member(zip_fopen_index(archive, status.index, 0), zip_fclose);
  if (!member) fail("cannot unpack it: {}", zip_strerror(archive));
  const auto expectWhole = [](bool isWhole) {
    if (!isWhole) fail("it is damaged: its size or checksum is wrong");
  };
  const NextElements next = [&](DType dtype, const Sizes& shape) {
    Tensor elements = Tensor::uninitialized(dtype, shape);
    const std::span<std::byte> bytes = elements.mutableBytes();
    expectWhole(bytes.empty() || std::cmp_equal(zip_fread(member.get(), bytes.data(), bytes.size()), bytes.size()));
    return elements;
  };
  Tensor array = readNpy(next, status.size);
  // Reading past the end is what verifies the checksum.
  std::byte beyond{};
  expectWhole(zip_fread(member.get(), &beyond, 1) == 0);
  return array;
}

/// What archivers add when people zip a folder of .npy files.
bool isClutter(std::string_view name) { return name.ends_with('/') || name.starts_with("__MACOSX/"); }

zip_buffer_fragment_t fragment(std::string_view bytes) {
  return {reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())), bytes.size()};
}

/// `parts` must stay until the archive is closed.
void addMember(zip_t* archive, const std::string& name, const NpyParts& parts) {
  if (name.find('\0') != std::string::npos) fail("the name {:?} cannot be stored in a zip archive", name);
  const std::array fragments = {fragment(parts.header), fragment(asText(parts.tensor.bytes()))};
  const Source source(zip_source_buffer_fragment(archive, fragments.data(), fragments.size(), 0), zip_source_free);
  const zip_int64_t index = zip_file_add(archive, (name + std::string(kSuffix)).c_str(), source.get(), 0);
  if (index < 0) fail("cannot add the array {:?}: {}", name, zip_strerror(archive));
  zip_source_keep(source.get());  // The archive frees it too.
  zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
  zip_file_set_dostime(archive, index, 0, kFixedDate, 0);
}

/// libzip's source for a new archive in a file that is open. Given a name, it would make a temporary file of its own.
struct Sink {
  static zip_int64_t handle(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    Sink& sink = *static_cast<Sink*>(self);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:
        return sink.failWith(ZIP_ER_READ, ENOENT);  // There is no archive yet.
      case ZIP_SOURCE_WRITE:
        return sink.write({static_cast<const char*>(data), length});
      case ZIP_SOURCE_SEEK_WRITE: {
        const auto& seek = *static_cast<const zip_source_args_seek_t*>(data);
        return lseek(sink.descriptor, seek.offset, seek.whence) < 0 ? sink.failWith(ZIP_ER_SEEK, errno) : 0;
      }
      case ZIP_SOURCE_TELL_WRITE:
        return lseek(sink.descriptor, 0, SEEK_CUR);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&sink.error, data, length);
      default:
        return 0;
    }
  }

  zip_int64_t write(std::string_view bytes) {
    return writeAll(descriptor, bytes) ? std::ssize(bytes) : failWith(ZIP_ER_WRITE, errno);
  }

  zip_int64_t failWith(int zipError, int systemError) {
    zip_error_set(&error, zipError, systemError);
    return -1;
  }

  int descriptor;
  zip_error_t error{};
};

/// The sink must outlive the archive.
Archive openForWriting(Sink& sink) {
  const Source source(zip_source_function_create(Sink::handle, &sink, nullptr), zip_source_free);
  Archive archive(zip_open_from_source(source.get(), ZIP_CREATE, nullptr), zip_discard);
  if (!archive) fail("cannot start a zip archive");
  zip_source_keep(source.get());  // The archive frees it too.
  zip_set_archive_flag(archive.get(), ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1);
  return archive;
}

}  // namespace

TensorMap loadNpz(const std::filesystem::path& path, SkippedArrays& skipped) {
  const InputFile file(path);
  const Archive archive = openForReading(file);
  TensorMap arrays;
  uint64_t stored = 0;
  uint64_t unpacked = 0;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t status;
    if (zip_stat_index(archive.get(), i, ZIP_FL_ENC_RAW, &status) != 0) {
      fail("the file is damaged: {}", zip_strerror(archive.get()));
    }
    if (isClutter(status.name)) continue;
    (status.comp_method == ZIP_CM_STORE ? stored : unpacked) += std::min<uint64_t>(status.size, INT64_MAX);
    if (stored > file.size()) fail("the file is cut off or damaged: its arrays are larger than all of it");
    checkLimit(&Limits::unpackedBytes, unpacked, "its compressed arrays would unpack to");
    const std::string_view name = absl::StripSuffix(status.name, kSuffix);
    if (arrays.contains(name)) fail("it has two arrays named {:?}", name);
    const std::string place = fmt::format("array {:?}", name);
    try {
      arrays.emplace(name, readMember(archive.get(), status));
    } catch (const UnreadableElements& reason) {
      skipped[std::string(name)] = fmt::format("{}: {}: {}", path.string(), place, reason.what());
    } catch (const std::exception&) {
      rethrowFrom(place);
    }
  }
  file.checkUnchanged();
  return arrays;
}

void saveNpz(const TensorMap& arrays, const std::filesystem::path& path) {
  AtomicFile file(path);
  std::deque<NpyParts> members;
  Sink sink{file.descriptor()};
  Archive archive = openForWriting(sink);
  for (const auto& [name, array] : arrays) addMember(archive.get(), name, members.emplace_back(encodeNpy(array)));
  if (zip_close(archive.get()) != 0) fail("cannot write the file: {}", zip_strerror(archive.get()));
  std::ignore = archive.release();  // Closing has freed it.
  file.commit();
}

}  // namespace dodiff
