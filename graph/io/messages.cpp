#include "graph/io/messages.h"

#include <algorithm>
#include <climits>
#include <fstream>

#include <absl/strings/strip.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/text_format.h>
#include <utf8_validity.h>

#include "graph/io/files.h"
#include "graph/limits.h"

namespace dodiff {
namespace {

namespace protobuf = google::protobuf;

struct FirstError : protobuf::io::ErrorCollector {
  void RecordError(int line, protobuf::io::ColumnNumber column, absl::string_view message) override {
    if (text.empty()) text = fmt::format("line {}, column {}: {}", line + 1, column + 1, message);
  }

  std::string text;
};

/// It is well past `Limits::nesting`, so that the error can name that limit.
int messageDepthLimit() {
  constexpr int kMessagesPerLevel = 16;
  constexpr int64_t kFewestLevels = Limits().nesting;
  return static_cast<int>(std::clamp<int64_t>(limit(&Limits::nesting), kFewestLevels, INT_MAX / kMessagesPerLevel)) *
         kMessagesPerLevel;
}

bool parseFrom(protobuf::io::ZeroCopyInputStream& blocks, protobuf::MessageLite& message) {
  protobuf::io::CodedInputStream stream(&blocks);
  stream.SetRecursionLimit(messageDepthLimit());
  return message.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage();
}

}  // namespace

bool parseBinaryMessage(std::string_view bytes, protobuf::MessageLite& message) {
  if (bytes.size() > INT_MAX) return false;
  protobuf::io::ArrayInputStream whole(bytes.data(), static_cast<int>(bytes.size()));
  return parseFrom(whole, message);
}

bool parseMessage(const std::filesystem::path& path, google::protobuf::MessageLite& message) {
  constexpr int kBlockBytes = 1 << 17;
  if (MappedFile(path).bytes().size() > INT_MAX) {
    fail("a protobuf file holds less than 2 GiB; larger weights belong in a file of their own, as external data");
  }
  std::ifstream file(path, std::ios::binary);
  protobuf::io::IstreamInputStream blocks(&file, kBlockBytes);
  return parseFrom(blocks, message);
}

std::string_view plainText(std::string_view bytes) {
  if (const size_t valid = utf8_range::SpanStructurallyValid(bytes); valid < bytes.size()) {
    fail("line {} is not UTF-8; save the file in that encoding", std::ranges::count(bytes.substr(0, valid), '\n') + 1);
  }
  return absl::StripPrefix(bytes, "\xEF\xBB\xBF");
}

void parseTextMessage(std::string_view bytes, protobuf::Message& message, UnknownFields unknown) {
  FirstError error;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(messageDepthLimit());
  parser.AllowUnknownField(unknown == UnknownFields::skip);
  if (!parser.ParseFromString(plainText(bytes), &message)) fail("the file is cut off or mistyped: {}", error.text);
}

}  // namespace dodiff
