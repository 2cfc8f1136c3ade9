#include "graph/io/graph_file.h"

#include <algorithm>
#include <array>
#include <climits>

#include <absl/strings/ascii.h>
#include <google/protobuf/json/json.h>
#include <google/protobuf/text_format.h>

#include "graph/io/files.h"
#include "graph/io/messages.h"
#include "graph/io/model_proto.h"
#include "graph/io/spelling.h"

namespace dodiff {
namespace {

namespace protobuf = google::protobuf;

std::string printBinary(const proto::Model& message) {
  if (message.ByteSizeLong() > INT_MAX) fail("the graph takes more than 2 GiB even without its weights");
  return message.SerializeAsString();
}

/// Unknown fields are always skipped.
void parseBinary(std::string_view bytes, protobuf::Message& message, UnknownFields /*unknown*/) {
  if (!parseBinaryMessage(bytes, message)) {
    fail("the file is cut off, damaged, or not a dodiff model");
  }
}

std::string printTextproto(const proto::Model& message) {
  protobuf::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  if (!printer.PrintToString(message, &text)) fail("cannot write the model as text");
  return text;
}

int depthOf(const proto::Graph& graph) {
  int depth = 0;
  for (const proto::Node& node : graph.nodes()) {
    for (const proto::Graph& region : node.regions()) depth = std::max(depth, depthOf(region) + 1);
  }
  return depth;
}

std::string printJson(const proto::Model& message) {
  // Protobuf's parser for JSON has a fixed limit.
  constexpr int kMaxDepth = 20;
  if (depthOf(message.graph()) > kMaxDepth)
    fail("in JSON, regions nest at most {} deep; use .ddg or .txtpb", kMaxDepth);
  const protobuf::json::PrintOptions options{
      .add_whitespace = true, .preserve_proto_field_names = true, .unquote_int64_if_possible = true};
  std::string text;
  const absl::Status status = protobuf::json::MessageToJsonString(message, &text, options);
  if (!status.ok()) fail("cannot write the model as JSON: {}", status.message());
  return text;
}

void parseJson(std::string_view bytes, protobuf::Message& message, UnknownFields unknown) {
  // The legacy parser reads a null in a list of numbers as 0.
  const protobuf::json::ParseOptions options{.allow_legacy_nonconformant_behavior = false,
                                             .ignore_unknown_fields = unknown == UnknownFields::skip};
  std::string cause(protobuf::json::JsonStringToMessage(plainText(bytes), &message, options).message());
  absl::RemoveExtraAsciiWhitespace(&cause);  // Protobuf pads its messages at random.
  if (!cause.empty()) fail("the file is cut off or mistyped: {}", cause);
}

struct Encoding {
  std::string_view extension;
  TensorStorage storage;
  std::string (*print)(const proto::Model&);
  void (*parse)(std::string_view, protobuf::Message&, UnknownFields);
};

constexpr size_t kMebibyte = size_t{1} << 20;
constexpr TensorStorage kBinaryStorage{.asNumbers = false, .inlineLimit = 64 * kMebibyte};
constexpr TensorStorage kTextStorage{.asNumbers = true, .inlineLimit = 4 * kMebibyte};
constexpr std::array kEncodings = {Encoding{".ddg", kBinaryStorage, printBinary, parseBinary},
                                   Encoding{".txtpb", kTextStorage, printTextproto, parseTextMessage},
                                   Encoding{".json", kTextStorage, printJson, parseJson}};

const Encoding& encodingOf(const std::filesystem::path& path) {
  for (const Encoding& encoding : kEncodings) {
    if (encoding.extension == extensionOf(path)) return encoding;
  }
  fail("the name of a model file must end in .ddg, .txtpb or .json");
}

void checkVersion(uint32_t version) {
  if (version == 0) fail("the file is cut off or not a dodiff model: it has no format_version");
  if (version > kFormatVersion) {
    fail("the file has format version {}, but this release of dodiff reads only up to version {}; use a later release",
         version, kFormatVersion);
  }
}

proto::Model parseModel(std::string_view bytes, const Encoding& encoding) {
  if (bytes.empty()) fail("the file is empty");
  proto::Model message;
  try {
    encoding.parse(bytes, message, UnknownFields::refuse);
  } catch (const Error&) {
    // The fault may be a field of a later version, and then the version is what the user needs to hear.
    proto::Header header;
    encoding.parse(bytes, header, UnknownFields::skip);
    checkVersion(header.format_version());
    throw;
  }
  checkVersion(message.format_version());
  if (!message.has_graph()) fail("the file is cut off or not a dodiff model: it has no graph");
  return message;
}

}  // namespace

bool isModelExtension(std::string_view extension) {
  return std::ranges::count(kEncodings, extension, &Encoding::extension) > 0;
}

void saveModel(const Model& model, const std::filesystem::path& path) {
  withPath(path, [&] {
    const Encoding& encoding = encodingOf(path);
    AtomicFile file(path);
    WeightsWriter weights(path);
    file.append(encoding.print(toProto(model, encoding.storage, weights)));
    weights.commitWith(file);
  });
}

Model loadModel(const std::filesystem::path& path, const OpRegistry& ops) {
  return withPath(path, [&] {
    const Encoding& encoding = encodingOf(path);
    const proto::Model message = parseModel(asText(MappedFile(path).bytes()), encoding);
    return fromProto(message, ops, WeightsReader(path, unescape(message.weights_file())));
  });
}

}  // namespace dodiff
