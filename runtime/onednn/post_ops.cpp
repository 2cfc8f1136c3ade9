#include "runtime/onednn/post_ops.h"

#include <algorithm>

namespace dodiff::onednn {
namespace {

dnnl::algorithm algorithmOf(PostOp::Kind kind) {
  using enum dnnl::algorithm;
  constexpr std::array kByKind = {binary_add, binary_sub, binary_mul, binary_div, binary_max, binary_min};
  return kByKind.at(static_cast<size_t>(kind));
}

Descriptor operandOf(const PostOp& postOp, const Descriptor& result) {
  if (postOp.broadcast == PostOp::Broadcast::perElement) return result;
  Sizes sizes(result.get_ndims(), 1);
  if (postOp.broadcast == PostOp::Broadcast::perColumn) sizes[1] = result.get_dims()[1];
  return describe(Layout::rowMajor(sizes));
}

}  // namespace

std::span<const PostOp> allowedPostOps(const EpilogueOps& ops, const CompileOptions& options) {
  const std::span<const PostOp> all = ops.postOps();
  return {all.begin(), options.strictNan ? std::ranges::find_if(all, &PostOp::isClamp) : all.end()};
}

bool startsWithBias(std::span<const PostOp> postOps) {
  return !postOps.empty() && postOps[0].kind == PostOp::Kind::add &&
         postOps[0].broadcast == PostOp::Broadcast::perColumn;
}

dnnl::primitive_attr attributesFor(std::span<const PostOp> postOps, const Descriptor& result) {
  dnnl::post_ops chain;
  for (const PostOp& postOp : postOps.subspan(startsWithBias(postOps) ? 1 : 0)) {
    chain.append_binary(algorithmOf(postOp.kind), operandOf(postOp, result));
  }
  dnnl::primitive_attr attributes = baseAttributes();
  attributes.set_post_ops(chain);
  return attributes;
}

std::vector<int> argsOf(std::span<const PostOp> postOps) {
  std::vector<int> args;
  if (startsWithBias(postOps)) args.push_back(DNNL_ARG_BIAS);
  for (int i = 0; args.size() < postOps.size(); ++i) args.push_back(DNNL_ARG_ATTR_MULTIPLE_POST_OP(i) | DNNL_ARG_SRC_1);
  return args;
}

}  // namespace dodiff::onednn
