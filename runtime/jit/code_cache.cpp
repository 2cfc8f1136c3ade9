#include "runtime/jit/code_cache.h"

#include "graph/support/lists.h"
#include "runtime/jit/translate.h"

namespace dodiff::jit {

std::shared_ptr<const LoopCode> CodeCache::get(const Graph& body, std::span<const Stream> streams, Backend backend) {
  const auto accessOf = [](const Stream& stream) { return std::pair(stream.access(), writeFor(stream)); };
  std::shared_ptr<const LoopCode>& code = codes_[{&body, backend, mapped(streams, accessOf)}];
  if (!code) {
    const Program program = translate(body, streams);
    code = std::make_shared<const LoopCode>(program, backend, compile(program, backend));
  }
  return code;
}

}  // namespace dodiff::jit
