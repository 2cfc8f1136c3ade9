#pragma once

// Parsing protobuf. Each parser throws if messages nest far past `Limits::nesting`.

#include <google/protobuf/message.h>

#include "graph/io/input_file.h"

namespace dodiff {

/// Returns whether the bytes are well-formed.
bool parseBinaryMessage(std::string_view bytes, google::protobuf::Message& message);

/// Reads a file that holds one binary message, without ever holding all its bytes. Returns whether it is well-formed.
bool parseMessage(const InputFile& file, google::protobuf::Message& message);

/// Text as UTF-8 without a byte-order mark. Throws if it is in another encoding.
std::string_view plainText(std::string_view bytes);

enum class UnknownFields : uint8_t { refuse, skip };

/// Reads protobuf's text format. Throws, with the line and column, if it is malformed.
void parseTextMessage(std::string_view bytes, google::protobuf::Message& message, UnknownFields unknown);

}  // namespace dodiff
