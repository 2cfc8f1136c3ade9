#include "runtime/lower/own_or_onednn.h"

namespace dodiff {

bool gemmBeatsOneDnn(const Graph&, const Node&, const CompileOptions&) { return false; }
bool implicitGemmBeatsOneDnn(const Graph&, const Node&, const CompileOptions&) { return false; }
bool depthwiseBeatsOneDnn(const Graph&, const Node&, const CompileOptions&) { return false; }

}  // namespace dodiff
