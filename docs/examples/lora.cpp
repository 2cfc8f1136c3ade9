// Fine-tunes a language model with LoRA, and saves the adapter for PEFT. The weights may be quantized.

#include <filesystem>
#include <iostream>

#include <dodiff/dodiff.h>

using namespace dodiff;

int main(int argc, char** argv) try {
  if (argc != 5 && argc != 6) {
    std::cerr << "usage: lora MODEL.onnx DATA.npz STEPS FOLDER [PREFIX]\n"
                 "The model is a decoder as Hugging Face exports it, with logits and past_key_values.*.\n"
                 "DATA has input_ids, attention_mask and labels: the same ids, or -100 for those not to learn.\n"
                 "The adapter is written to FOLDER. If that holds one already, training goes on from there.\n"
                 "PREFIX, such as net., is for a model that was exported from within a wrapper.\n";
    return 2;
  }
  SameDiff sd = SameDiff::load(argv[1]);
  const SDVariable ids = sd.getVariable("input_ids");

  // Training sees whole texts, so the cache is empty, and positions count from 0.
  for (const SDVariable& past : sd.find("past_key_values.*")) {
    const Shape sizes = past.getShape();
    const SDVariable empty = sd.constant(Tensor::zeros(past.dataType(), {1, sizes[1].number(), 0, sizes[3].number()}));
    sd.replace(past, broadcastTo(empty, {ids.getShape()[0], 1, 1, 1}));
  }
  if (sd.hasVariable("position_ids")) sd.replace("position_ids", broadcastTo(range(sizeAt(ids, 1)), shape(ids)));

  // Each position predicts the next one's label.
  const SDVariable labels = sd.placeHolder("labels", DType::i64, ids.getShape());
  const SDVariable next = nn::pad(labels, {0, -1}, {0, 1}, {.value = -100});
  const SDVariable logits = sd.getVariable("logits");
  sd.setLossVariables({loss::sparseSoftmaxCrossEntropy(logits, next, LossReduce::mean, {.ignoreIndex = -100})});

  if (std::filesystem::exists(std::filesystem::path(argv[4]) / "adapter_config.json")) {
    sd.loadLora(argv[4]);
  } else {
    sd.addLora({"q_proj", "v_proj"}, {.rank = 8, .alpha = 16});
  }
  sd.setTrainingConfig({.updater = AdamW{.learningRate = 5e-4}, .batchSize = 2});
  const Listener printLoss{.stepDone = [](FitState& fit) { std::cout << fit.history.stepLosses.back() << '\n'; }};
  sd.fit(loadArrays(argv[2]), {.steps = std::stoll(argv[3]), .listeners = {printLoss}});
  sd.saveLora(argv[4], {.stripPrefix = argc == 6 ? argv[5] : ""});
} catch (const std::exception& error) {
  std::cerr << "lora: " << error.what() << '\n';
  return 1;
}
