#include "tests/support/matchers.h"
#include "tests/tools/workbench.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

TEST_CASE_METHOD(Workbench, "a model is the same after a trip through every format", "[tools]") {
  CHECK(output({"graph-convert", "model.txtpb", "a.ddg"}).empty());
  output({"graph-convert", "a.ddg", "b.JSON"});
  output({"graph-convert", "b.JSON", "c é.txtpb"});
  output({"graph-convert", "c é.txtpb", "d.ddg"});
  CHECK(readFile(path() / "d.ddg") == readFile(path() / "a.ddg"));
  CHECK(output({"graph-dump", "d.ddg"}) == output({"graph-dump", "model.txtpb"}));
}

TEST_CASE_METHOD(Workbench, "a model that is saved with its gradients computes them", "[tools]") {
  output({"graph-convert", "model.txtpb", "both.ddg", "--grad", "loss"});
  CHECK(output({"graph-run", "both.ddg", "--input", "batch.npz"}) ==
        "\"loss\": f32[] 5\n\"w-grad\": f32[2,2] 2 0 2 8\n\"b-grad\": f32[2] 2 4\n");
}

TEST_CASE_METHOD(Workbench, "variables are tied and untied on the way", "[tools][ties]") {
  write("two.txtpb", R"(format_version: 1 graph {
    nodes { op: 'variable' outputs: 'a' tensor { type: 'f32[]' reals: 1 } }
    nodes { op: 'variable' outputs: 'b' tensor { type: 'f32[]' reals: 5 } }
    nodes { op: 'neg' inputs: 'b' outputs: 'n' }
    nodes { op: 'mul' inputs: ['a', 'n'] outputs: 'y' } })");
  output({"graph-convert", "two.txtpb", "one.ddg", "--tie", "b,a"});
  CHECK(output({"graph-run", "one.ddg", "--grad", "y"}) == "\"y\": f32[] -25\n\"b-grad\": f32[] -10\n");
  CHECK(output({"graph-run", "one.ddg", "--untie", "b", "--grad", "y"}) ==
        "\"y\": f32[] -25\n\"b-grad\": f32[] -5\n\"a-grad\": f32[] -5\n");
  CHECK_THAT(complaint({"graph-convert", "two.txtpb", "one.ddg", "--tie", "a,c"}), ContainsSubstring("\"c\""));
}

TEST_CASE_METHOD(Workbench, "metadata and the opset are set on the way, and shown", "[tools][export]") {
  output({"graph-convert", "model.txtpb", "a.onnx", "--opset", "11", "--metadata", "labels=cat,dog=pet", "--metadata",
          "draft=", "--model-name", "pets", "--model-version", "3", "--model-description", "two\nlines"});
  CHECK_THAT(output({"graph-dump", "a.onnx"}),
             ContainsSubstring("# Name        pets\n# Version     3\n# Description two\\nlines\n# Metadata    draft=\n"
                               "# Metadata    labels=cat,dog=pet\n# Opset       11\n"));
  output({"graph-convert", "a.onnx", "b.ddg", "--remove-metadata", "draft", "--model-description", ""});
  CHECK_THAT(output({"graph-dump", "b.ddg"}), ContainsSubstring("3\n# Metadata    labels=cat,dog=pet\n# Opset"));

  CHECK_THAT(complaint({"graph-convert", "b.ddg", "c.ddg", "--remove-metadata", "draft"}),
             ContainsSubstring("no key \"draft\""));
  CHECK_THAT(complaint({"graph-convert", "b.ddg", "c.ddg", "--metadata", "draft"}, 2), ContainsSubstring("KEY=VALUE"));
  CHECK_THAT(complaint({"graph-convert", "b.ddg", "c.ddg", "--opset", "11"}), ContainsSubstring("only a .onnx file"));
  CHECK_THAT(complaint({"graph-convert", "b.ddg", "c.npz", "--opset", "11"}, 2), ContainsSubstring("has no opset"));
}

TEST_CASE_METHOD(Workbench, "a conversion that fails leaves the target as it was", "[tools]") {
  write("plain.txtpb", "format_version: 1 graph { nodes { op: 'placeholder' outputs: 'x' type: 'f32[]' } }");
  write("kept.ddg", "earlier");
  CHECK_THAT(complaint({"graph-convert", "plain.txtpb", "kept.ddg", "--grad", "x"}), ContainsSubstring("with --wrt"));
  CHECK_THAT(complaint({"graph-convert", "model.txtpb", "kept.ddg", "--grad", "loss", "--wrt", "count"}),
             ContainsSubstring("\"count\""));
  CHECK(readFile(path() / "kept.ddg") == "earlier");
  CHECK_THAT(complaint({"graph-convert", "model.txtpb", "model.xyz"}), ContainsSubstring("must end in .ddg"));
}

TEST_CASE_METHOD(Workbench, "--mmap maps the weights, and so skips their checksums", "[tools]") {
  write("long.txtpb", R"(format_version: 2 graph { outputs: "w" nodes { op: "constant" outputs: "w"
                         tensor { type: "u8[2000]" data: ")" +
                          std::string(2000, 'a') + R"(" } } })");
  output({"graph-convert", "long.txtpb", "m.ddg"});
  std::string bytes = readFile(path() / "m.ddg");
  bytes.at(bytes.size() - 2000) = 'b';
  write("m.ddg", bytes);
  CHECK_THAT(complaint({"graph-run", "m.ddg"}), ContainsSubstring("the tensor's checksum is wrong"));
  CHECK_THAT(output({"graph-run", "m.ddg", "--mmap"}), ContainsSubstring("u8[2000] 98 97"));
}

TEST_CASE_METHOD(Workbench, "the tools refuse an output path before they load the model", "[tools]") {
  CHECK_THAT(complaint({"graph-convert", "absent.ddg", "m.xyz"}), ContainsSubstring("m.xyz: the name of a model"));
  CHECK_THAT(complaint({"graph-run", "absent.ddg", "--save", "y.npy"}), ContainsSubstring("y.npy: the name of a file"));
  CHECK_THAT(complaint({"graph-run", "absent.ddg", "--trace", "no/t.json"}), ContainsSubstring("no/t.json: cannot"));
  CHECK_THAT(complaint({"graph-dump", "absent.ddg", "-o", "."}), ContainsSubstring(".: it is a folder"));
}

TEST_CASE_METHOD(Workbench, "a model that is exported with its gradients computes them", "[tools][export]") {
  output({"graph-convert", "model.txtpb", "plain.onnx"});
  output({"graph-convert", "plain.onnx", "slope.ONNX", "--grad", "loss", "--wrt", "b"});
  CHECK(output({"graph-run", "slope.ONNX", "--input", "batch.npz"}) == "\"loss\": f32[] 5\n\"b-grad\": f32[2] 2 4\n");
}

TEST_CASE_METHOD(Workbench, "a model is quantized on the way", "[tools][quantize]") {
  const std::string report =
      output({"graph-convert", "model.txtpb", "small.onnx", "--quantize", "static", "--data", "batch.npz"});
  CHECK_THAT(report, ContainsSubstring("quantized 1 weights") && ContainsSubstring("changes by"));
  CHECK_THAT(output({"graph-dump", "small.onnx"}), ContainsSubstring("w_quantized: i8[2,2]"));
  CHECK_THAT(complaint({"graph-convert", "model.txtpb", "x.ddg", "--quantize", "static"}),
             ContainsSubstring("needs data"));
  CHECK_THAT(complaint({"graph-convert", "model.txtpb", "x.ddg", "--quantize", "int4", "--data", "absent.npz"}),
             ContainsSubstring("absent.npz"));
}

TEST_CASE_METHOD(Workbench, "weights are saved and loaded under other names, and shapes are set", "[tools]") {
  output({"graph-convert", "model.txtpb", "w.safetensors", "--rename", "net.*=*"});
  CHECK_THAT(complaint({"graph-dump", "model.txtpb", "--weights", "w.safetensors"}),
             ContainsSubstring("--rename 'net.*=*'"));
  output({"graph-dump", "model.txtpb", "--weights", "w.safetensors", "--rename", "net.*=*", "--strict-weights"});
  CHECK_THAT(output({"graph-dump", "model.txtpb", "--shape", "x=7,2"}), ContainsSubstring("y: f32[7,2]"));
  CHECK_THAT(complaint({"graph-dump", "model.txtpb", "--shape", "x=7,"}, 2), ContainsSubstring("neither a count"));
}
