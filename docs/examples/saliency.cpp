// Which pixels decide an image classifier's answer? The gradient of the top score by the input tells.

#include <fstream>
#include <iostream>

#include <dodiff/dodiff.h>

using namespace dodiff;

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: saliency MODEL.onnx IMAGE.npy MAP.pgm\n"
                 "The image is [1, channels, height, width], normalized as the model expects.\n";
    return 2;
  }
  const SameDiff model = SameDiff::load(argv[1]);
  const SDVariable image = model.inputs().at(0);
  const SDVariable scores = reshape(model.outputs().at(0), {-1});

  const SDVariable strength = max(abs(grad(max(scores), image)), {0, 1});
  const SDVariable gray = castTo(round(255 * strength / max(strength)), DType::u8).rename("saliency");
  const SDVariable answer = argmax(scores, 0).rename("top class");
  const TensorMap results = model.output({{image.name(), loadArray(argv[2])}}, {gray, answer});

  const Tensor& map = results.at("saliency");
  std::ofstream file(argv[3], std::ios::binary);
  file << "P5 " << map.shape().at(1) << ' ' << map.shape().at(0) << " 255\n";
  file.write(reinterpret_cast<const char*>(map.bytes().data()), map.size()).flush();
  if (!file) throw Error("cannot write the map");
  std::cout << "class " << results.at("top class").item<int64_t>() << '\n';
} catch (const std::exception& error) {
  std::cerr << "saliency: " << error.what() << '\n';
  return 1;
}
