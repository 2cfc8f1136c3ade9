#include "graph/io/messages.h"

#include <algorithm>
#include <climits>
#include <vector>

#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/text_format.h>
#include <utf8_validity.h>

#include "graph/tensor/limits.h"

namespace dodiff {
namespace {

namespace protobuf = google::protobuf;

struct FirstError : protobuf::io::ErrorCollector {
  void RecordError(int line, protobuf::io::ColumnNumber column, absl::string_view message) override {
    if (text.empty()) text = fmt::format("line {}, column {}: {}", line + 1, column + 1, message);
  }

  std::string text;
};

/// Protects the parser's stack. It is far more than a graph within `Limits::nesting` needs.
int messageDepthLimit() {
  constexpr int kMessagesPerLevel = 16;
  constexpr int64_t kFewestLevels = Limits().nesting;
  return static_cast<int>(std::clamp<int64_t>(limit(&Limits::nesting), kFewestLevels, INT_MAX / kMessagesPerLevel)) *
         kMessagesPerLevel;
}

[[noreturn]] void failOnDepth() {
  fail("its messages nest at least {} deep; raise Limits::nesting with setLimits, or pass --limit nesting=N",
       messageDepthLimit());
}

/// How deep other messages nest in it.
int depthOf(const protobuf::Message& message) {
  const protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  int depth = 0;
  for (const protobuf::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 1;
    for (int i = 0; i < count; ++i) {
      const protobuf::Message& inner = field->is_repeated() ? reflection.GetRepeatedMessage(message, field, i)
                                                            : reflection.GetMessage(message, field);
      depth = std::max(depth, depthOf(inner) + 1);
    }
  }
  return depth;
}

bool parseFrom(protobuf::io::ZeroCopyInputStream& blocks, protobuf::Message& message) {
  protobuf::io::CodedInputStream stream(&blocks);
  stream.SetRecursionLimit(messageDepthLimit());
  if (message.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage()) return true;
  // Protobuf gives no cause, but keeps what it has read.
  if (depthOf(message) >= messageDepthLimit()) failOnDepth();
  return false;
}

}  // namespace

bool parseBinaryMessage(std::string_view bytes, protobuf::Message& message) {
  if (bytes.size() > INT_MAX) return false;
  protobuf::io::ArrayInputStream whole(bytes.data(), static_cast<int>(bytes.size()));
  return parseFrom(whole, message);
}

bool parseMessage(const InputFile& file, protobuf::Message& message) {
  constexpr int kBlockBytes = 1 << 17;
  if (file.size() > INT_MAX) {
    fail("a protobuf file holds less than 2 GiB; larger weights belong in a file of their own, as external data");
  }
  protobuf::io::FileInputStream blocks(file.descriptor(), kBlockBytes);
  const bool isWellFormed = parseFrom(blocks, message);
  if (blocks.GetErrno() != 0) failTo("read", blocks.GetErrno());
  file.checkUnchanged();
  return isWellFormed;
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
  if (parser.ParseFromString(plainText(bytes), &message)) return;
  if (absl::StrContains(error.text, "recursion limit")) failOnDepth();
  fail("the file is cut off or mistyped: {}", error.text);
}

}  // namespace dodiff
