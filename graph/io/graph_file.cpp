#include "graph/io/graph_file.h"

#include <climits>
#include <optional>

#include "graph/io/checksum.h"
#include "graph/io/ddg_header.h"
#include "graph/io/messages.h"
#include "graph/io/model_proto.h"
#include "graph/io/spelling.h"
#include "graph/io/text_forms.h"

namespace dodiff {
namespace {

namespace fs = std::filesystem;

void writeDdg(const Model& model, const LeaveOut& leaveOut, AtomicFile& file) {
  proto::Model message;
  WeightsWriter weights;
  for (const auto& [tensor, tensorMessage] : toProto(model, message, leaveOut)) {
    if (isLarge(tensor)) {
      tensorMessage->set_offset(weights.add(tensor));
      tensorMessage->set_checksum(checksumOf(asText(tensor.bytes())));
    } else {
      tensorMessage->set_data(asText(tensor.bytes()));
    }
  }
  if (message.ByteSizeLong() > INT_MAX) fail("the graph takes more than 2 GiB even without its weights");
  file.write(withDdgHeader(message.SerializeAsString(), weights.size()));
  weights.writeTo(file);
}

using Parser = void (*)(std::string_view, google::protobuf::Message&, UnknownFields);

/// Unknown fields are always skipped.
void parseBinary(std::string_view bytes, google::protobuf::Message& message, UnknownFields /*unknown*/) {
  if (!parseBinaryMessage(bytes, message)) fail("the file is cut off, damaged, or not a dodiff model");
}

Parser parserFor(const fs::path& path) {
  checkExtension(FileKind::checkpoint, path);
  const std::string extension = extensionOf(path);
  return extension == ".ddg" ? parseBinary : extension == ".json" ? parseJsonMessage : parseTextMessage;
}

proto::Model parseModel(std::string_view bytes, Parser parse) {
  if (bytes.empty()) fail("the file is empty");
  proto::Model message;
  try {
    parse(bytes, message, UnknownFields::refuse);
  } catch (const Error&) {
    // The fault may be a field of a later version, and then the version is what the user needs to hear.
    proto::Header header;
    parse(bytes, header, UnknownFields::skip);
    checkFormatVersion(header.format_version());
    throw;
  }
  checkFormatVersion(message.format_version());
  if (!message.has_graph()) fail("the file is cut off, damaged, or not a dodiff model: it has no graph");
  return message;
}

Model readDdg(InputFile file, const DdgHeader& header, const OpRegistry& ops, const FindLeftOut& findLeftOut) {
  if (file.size() != header.fileBytes()) {
    fail("the file is {}: it has {} bytes, but was saved with {}",
         file.size() < header.fileBytes() ? "cut off" : "damaged", file.size(), header.fileBytes());
  }
  const std::string bytes = file.readString(DdgHeader::kBytes, header.messageBytes);
  if (checksumOf(bytes) != header.messageChecksum) fail("the file is damaged: the graph's checksum is wrong");
  WeightsReader weights(std::move(file), header.weightsOffset());
  return fromProto(parseModel(bytes, parseBinary), ops, &weights, findLeftOut);
}

/// In format 1, a large model has its weights in a file beside it.
Model readWithWeightsFile(const proto::Model& message, const fs::path& path, const OpRegistry& ops,
                          const LoadOptions& options) {
  const std::string name = unescape(message.weights_file());
  if (fs::path(name).has_parent_path()) fail("its weights file {:?} must be in the model's folder", name);
  const auto open = [&] { return WeightsReader(InputFile(followLinks(path).replace_filename(name), options), 0); };
  WeightsReader weights =
      withContext([&] { return fmt::format("its weights file {:?}, which belongs in the same folder", name); }, open);
  return withContext([&] { return fmt::format("with the weights file {:?}", name); },
                     [&] { return fromProto(message, ops, &weights); });
}

}  // namespace

void saveModel(const Model& model, const fs::path& path, const LeaveOut& leaveOut) {
  withPath(path, [&] {
    checkExtension(FileKind::checkpoint, path);
    AtomicFile file(path);
    if (const std::string extension = extensionOf(path); extension == ".ddg") {
      writeDdg(model, leaveOut, file);
    } else {
      file.write(extension == ".json" ? printJson(model, leaveOut) : printTextproto(model, leaveOut));
    }
    file.commit();
  });
}

Model loadModel(const fs::path& path, const OpRegistry& ops, const LoadOptions& options,
                const FindLeftOut& findLeftOut) {
  return withPath(path, [&] {
    InputFile file(path, options);
    if (const std::string start = file.readStart(); DdgHeader::isAtStartOf(start)) {
      return readDdg(std::move(file), DdgHeader::parse(start), ops, findLeftOut);
    }
    if (file.size() > INT_MAX) fail("the file is damaged or not a dodiff model: it has over 2 GiB, but no header");
    const proto::Model message = parseModel(file.readAll(), parserFor(path));
    return message.weights_file().empty() ? fromProto(message, ops, nullptr, findLeftOut)
                                          : readWithWeightsFile(message, path, ops, options);
  });
}

}  // namespace dodiff
