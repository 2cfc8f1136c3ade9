#include "graph/io/text_forms.h"

#include <algorithm>
#include <climits>

#include <absl/strings/ascii.h>
#include <google/protobuf/json/json.h>
#include <google/protobuf/text_format.h>

#include "graph/io/model_proto.h"
#include "graph/io/number_lists.h"

namespace dodiff {
namespace {

namespace protobuf = google::protobuf;

void checkLength(uint64_t length) {
  if (length > INT_MAX) fail("as text the model takes more than 2 GiB, which protobuf cannot read; save it as .ddg");
}

uint64_t escapedLength(std::string_view bytes) {
  const auto lengthOf = [](char c) {
    const bool hasShortEscape = c == '\n' || c == '\r' || c == '\t' || c == '"' || c == '\'' || c == '\\';
    return hasShortEscape ? 2 : c >= ' ' && c <= '~' ? 1 : 4;
  };
  uint64_t length = 0;
  for (const char c : bytes) length += lengthOf(c);
  return length;
}

uint64_t base64Length(std::string_view bytes) { return bytes.size() * 4 / 3; }

/// Stores the elements as numbers if that keeps every bit, and else as bytes.
void storeReadably(const Tensor& tensor, proto::Tensor& message) {
  if (const auto reals = toReals(tensor)) {
    message.mutable_reals()->Assign(reals->begin(), reals->end());
  } else if (const auto integers = toIntegers(tensor)) {
    message.mutable_integers()->Assign(integers->begin(), integers->end());
  } else {
    message.set_data(asText(tensor.bytes()));
  }
}

/// `lengthAsText` tells what bytes will take, so that a model that is too large is refused before it is copied.
proto::Model withInlineTensors(const Model& model, const LeaveOut& leaveOut,
                               uint64_t (*lengthAsText)(std::string_view)) {
  // Nobody reads more numbers than this, and bytes are far quicker to print and parse.
  constexpr uint64_t kMostReadableBytes = 4 << 20;
  proto::Model message;
  const std::vector<TensorSlot> slots = toProto(model, message, leaveOut);
  uint64_t bytes = 0;
  uint64_t length = 0;
  for (const TensorSlot& slot : slots) {
    bytes += slot.tensor.bytes().size();
    checkLength(length + slot.tensor.bytes().size());
    checkLength(length += lengthAsText(asText(slot.tensor.bytes())));
  }
  for (const auto& [tensor, tensorMessage] : slots) {
    if (bytes > kMostReadableBytes && isLarge(tensor)) {
      tensorMessage->set_data(asText(tensor.bytes()));
    } else {
      storeReadably(tensor, *tensorMessage);
    }
  }
  return message;
}

int nestingOf(const proto::Graph& graph) {
  int depth = 0;
  for (const proto::Node& node : graph.nodes()) {
    for (const proto::Graph& region : node.regions()) depth = std::max(depth, nestingOf(region) + 1);
  }
  return depth;
}

}  // namespace

std::string printTextproto(const Model& model, const LeaveOut& leaveOut) {
  protobuf::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  if (!printer.PrintToString(withInlineTensors(model, leaveOut, escapedLength), &text))
    fail("cannot write the model as text");
  checkLength(text.size());
  return text;
}

std::string printJson(const Model& model, const LeaveOut& leaveOut) {
  const proto::Model message = withInlineTensors(model, leaveOut, base64Length);
  // Protobuf's parser for JSON has a fixed limit.
  constexpr int kMaxDepth = 20;
  if (nestingOf(message.graph()) > kMaxDepth)
    fail("in JSON, regions nest at most {} deep; use .ddg or .txtpb", kMaxDepth);
  const protobuf::json::PrintOptions options{
      .add_whitespace = true, .preserve_proto_field_names = true, .unquote_int64_if_possible = true};
  std::string text;
  const absl::Status status = protobuf::json::MessageToJsonString(message, &text, options);
  if (!status.ok()) fail("cannot write the model as JSON: {}", status.message());
  checkLength(text.size());
  return text;
}

void parseJsonMessage(std::string_view bytes, protobuf::Message& message, UnknownFields unknown) {
  // The legacy parser reads a null in a list of numbers as 0.
  const protobuf::json::ParseOptions options{.allow_legacy_nonconformant_behavior = false,
                                             .ignore_unknown_fields = unknown == UnknownFields::skip};
  std::string cause(protobuf::json::JsonStringToMessage(plainText(bytes), &message, options).message());
  absl::RemoveExtraAsciiWhitespace(&cause);  // Protobuf pads its messages at random.
  if (!cause.empty()) fail("the file is cut off or mistyped: {}", cause);
}

}  // namespace dodiff
