// Greedy decoding with a language model, whose key-value cache a session keeps.

#include <algorithm>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

#include <dodiff/dodiff.h>

using namespace dodiff;

int main(int argc, char** argv) try {
  if (argc < 4) {
    std::cerr << "usage: decode MODEL.onnx COUNT TOKEN...\n"
                 "The model takes input_ids, attention_mask, position_ids and past_key_values.*, and gives logits and\n"
                 "present.*. This prints the COUNT tokens that follow the given ones.\n";
    return 2;
  }
  const SameDiff model = SameDiff::load(argv[1]);
  Session session = model.compile(model.outputs()).session({{"present.*", "past_key_values.*"}});

  std::vector<int64_t> tokens;
  for (int i = 3; i < argc; ++i) tokens.push_back(std::stoll(argv[i]));
  for (int64_t left = std::stoll(argv[2]); left > 0; --left) {
    const int64_t count = std::ssize(tokens);
    std::vector<int64_t> positions(tokens.size());
    std::iota(positions.begin(), positions.end(), session.length());
    TensorMap feeds = {{"input_ids", Tensor::from<int64_t>({1, count}, tokens)},
                       {"attention_mask", Tensor::ones(DType::i64, {1, session.length() + count})}};
    if (model.hasVariable("position_ids")) feeds["position_ids"] = Tensor::from<int64_t>({1, count}, positions);
    if (model.hasVariable("use_cache_branch"))
      feeds["use_cache_branch"] = Tensor::full(DType::boolean, {1}, session.length() > 0 ? 1 : 0);

    const Tensor logits = session.run(feeds).at("logits");
    const std::span<const float> scores = logits.values<float>().last(logits.shape().back());
    tokens = {std::ranges::max_element(scores) - scores.begin()};
    std::cout << tokens[0] << (left > 1 ? ' ' : '\n') << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << "decode: " << error.what() << '\n';
  return 1;
}
