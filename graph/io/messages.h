#pragma once

#include <filesystem>

#include <google/protobuf/message_lite.h>

namespace dodiff {

/// How deep a parser lets messages nest. It is well past `Limits::nesting`, so that the error can name that limit.
int messageDepthLimit();

/// Reads a file that holds one binary message, without ever holding all its bytes. Returns whether it is well-formed.
bool parseMessage(const std::filesystem::path& path, google::protobuf::MessageLite& message);

}  // namespace dodiff
