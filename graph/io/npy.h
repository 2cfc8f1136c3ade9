#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include <dodiff/error.h>
#include <dodiff/tensor.h>

namespace dodiff {

/// A .npy file is the header followed by the tensor's bytes.
struct NpyParts {
  std::string header;
  Tensor tensor;
};

NpyParts encodeNpy(const Tensor& tensor);

/// What reading throws for a sound array of a kind that no tensor holds, such as strings.
class UnreadableElements : public Error {
 public:
  using Error::Error;
};

/// Reads a stream's next bytes into a new tensor.
using NextElements = std::function<Tensor(DType, const Sizes&)>;

/// Reads a .npy file of that length from a stream, with little more memory than the array takes.
Tensor readNpy(const NextElements& next, uint64_t fileBytes);

Tensor loadNpy(const std::filesystem::path& path);
void saveNpy(const Tensor& tensor, const std::filesystem::path& path);

}  // namespace dodiff
