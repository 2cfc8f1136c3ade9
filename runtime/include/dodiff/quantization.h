#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <dodiff/data_set.h>
#include <dodiff/quantization_scheme.h>

namespace dodiff {

struct QuantizeOptions {
  Quantization scheme = Quantization::dynamicInt8;
  /// How many weights in a block share a scale: a power of two from 16 to 256.
  int64_t blockSize = 32;
  /// Lets a matmul with int8 or int4 weights round its input to 8 bits, block by block. That is faster and less exact.
  bool roundInputs = false;
  /// Names of weights, or of the nodes that read them, to leave as they are. They may have a shell's wildcards.
  std::vector<std::string> exclude{};
  /// Typical inputs. `staticInt8` needs them, and with any scheme they measure the change in the outputs.
  std::optional<DataSet> data{};
};

struct QuantizeReport {
  /// The names of the weights that were quantized.
  std::vector<std::string> weights;
  /// Of all variables and constants.
  size_t bytesBefore = 0;
  size_t bytesAfter = 0;
  /// For each floating-point output, on the data: the norm of its change over its own norm.
  std::map<std::string, double> changes;
};

}  // namespace dodiff
