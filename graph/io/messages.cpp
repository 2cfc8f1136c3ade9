#include "graph/io/messages.h"

#include <algorithm>
#include <climits>
#include <fstream>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include "graph/io/files.h"
#include "graph/limits.h"

namespace dodiff {

int messageDepthLimit() {
  constexpr int kMessagesPerLevel = 16;
  constexpr int64_t kFewestLevels = Limits().nesting;
  return static_cast<int>(std::clamp<int64_t>(limit(&Limits::nesting), kFewestLevels, INT_MAX / kMessagesPerLevel)) *
         kMessagesPerLevel;
}

bool parseMessage(const std::filesystem::path& path, google::protobuf::MessageLite& message) {
  constexpr int kBlockBytes = 1 << 17;
  if (MappedFile(path).bytes().size() > INT_MAX) {
    fail("a protobuf file holds less than 2 GiB; larger weights belong in a file of their own, as external data");
  }
  std::ifstream file(path, std::ios::binary);
  google::protobuf::io::IstreamInputStream blocks(&file, kBlockBytes);
  google::protobuf::io::CodedInputStream stream(&blocks);
  stream.SetRecursionLimit(messageDepthLimit());
  return message.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage();
}

}  // namespace dodiff
