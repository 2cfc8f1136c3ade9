// Distills an ImageNet classifier into a small network, which needs no labels. The saved one takes raw pixels.

#include <iostream>

#include <dodiff/dodiff.h>

using namespace dodiff;

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: distill TEACHER.onnx DATA.npz OUT.onnx\n"
                 "The teacher turns normalized images [batch, 3, height, width] into logits.\n"
                 "DATA has \"pixels\": bytes, [examples, height, width, 3].\n";
    return 2;
  }
  SameDiff sd;
  const SDVariable pixels = sd.placeHolder("pixels", DType::u8, {"batch", "height", "width", 3});
  const SDVariable centre = sd.constant(Tensor::from<float>({3}, {0.485, 0.456, 0.406}));
  const SDVariable spread = sd.constant(Tensor::from<float>({3}, {0.229, 0.224, 0.225}));
  const SDVariable images = permute((castTo(pixels, DType::f32) / 255 - centre) / spread, {0, 3, 1, 2});

  const SameDiff teacher = SameDiff::load(argv[1]);
  const VariableMap inputs = {{teacher.inputs().at(0).name(), image::resize(images, {224, 224})}};
  const SDVariable targets = sd.invoke(teacher, inputs, {.scope = "teacher", .frozen = true}).begin()->second;

  SDVariable x = image::resize(images, {64, 64});
  for (const int64_t width : {16, 32, 64, 128}) {
    const NameScope layer = sd.withNameScope("student/conv" + std::to_string(width));
    const SDVariable w = sd.var("w", DType::f32, {width, x.getShape()[1].number(), 3, 3}, init::relu());
    x = nn::relu(cnn::conv(x, w, sd.var("b", DType::f32, {width}), {.strides = {2}, .pads = {1}}));
  }
  const int64_t classes = targets.getShape().back().number();
  const SDVariable w = sd.var("student/w", DType::f32, {128, classes}, init::xavier());
  const SDVariable logits = nn::linear(mean(x, {2, 3}), w, sd.var("student/b", DType::f32, {classes})).rename("logits");

  // The Kullback-Leibler divergence of the two, softened by a temperature of 2.
  const SDVariable wanted = nn::logSoftmax(targets / 2);
  sd.setLossVariables({mean(sum(exp(wanted) * (wanted - nn::logSoftmax(logits / 2)), {1})) * 4});
  sd.setTrainingConfig({.updater = AdamW{.learningRate = 3e-3}, .batchSize = 16});
  sd.fit(loadArrays(argv[2]), {.epochs = 5, .listeners = {listeners::progress(std::cout)}});

  // An ONNX file holds only what the outputs need: the preprocessing and the student.
  sd.setOutputs({logits});
  sd.save(argv[3]);
} catch (const std::exception& error) {
  std::cerr << "distill: " << error.what() << '\n';
  return 1;
}
