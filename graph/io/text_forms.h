#pragma once

// A model as .txtpb or .json. The text holds all its weights.

#include <string>
#include <string_view>

#include "graph/io/left_out.h"
#include "graph/io/messages.h"
#include "graph/model/model.h"

namespace dodiff {

/// Both throw, and point to .ddg, if protobuf could not read the text back.
std::string printTextproto(const Model& model, const LeaveOut& leaveOut = {});
std::string printJson(const Model& model, const LeaveOut& leaveOut = {});

/// Like `parseTextMessage`.
void parseJsonMessage(std::string_view bytes, google::protobuf::Message& message, UnknownFields unknown);

}  // namespace dodiff
