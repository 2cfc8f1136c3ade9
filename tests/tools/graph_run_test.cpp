#include <catch2/generators/catch_generators.hpp>

#include <dodiff/array_io.h>

#include "graph/support/lists.h"
#include "tests/support/matchers.h"
#include "tests/tools/workbench.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::Matches;

namespace {

std::vector<std::string> graphRun(std::vector<std::string> flags) {
  flags.insert(flags.begin(), "graph-run");
  flags.emplace_back("model.txtpb");
  return flags;
}

}  // namespace

TEST_CASE_METHOD(Workbench, "graph-run prints the model's outputs", "[tools]") {
  CHECK(output(graphRun({"--input", "batch.npz"})) == "\"loss\": f32[] 5\n");
  CHECK(output(graphRun({"--threads", "1", "--seed", "7", "--input", "batch.npz"})) == "\"loss\": f32[] 5\n");
}

TEST_CASE_METHOD(Workbench, "graph-run needs only the feeds that the chosen outputs reach", "[tools]") {
  CHECK(output(graphRun({"--input", "x=x.npy", "--output", "y", "--output", "b", "--output", "y"})) ==
        "\"y\": f32[2,2] 14 26 16 28\n\"b\": f32[2] 10 20\n");
  CHECK(output(graphRun({"--output", "count"})) == "\"count\": i64[] 3\n");
}

TEST_CASE_METHOD(Workbench, "graph-run saves the gradients of all floating-point variables", "[tools]") {
  const std::string mode = GENERATE("--threads=2", "--no-optimize", "--kernels=onednn", "--kernels=own");
  output(graphRun({"--input", "batch.npz", "--grad", "loss", "--save", "out.npz", mode}));
  const TensorMap results = loadArrays(path() / "out.npz");
  CHECK(results.size() == 3);
  CHECK_THAT(results.at("loss"), equalTo(f32({}, {5})));
  CHECK_THAT(results.at("w-grad"), equalTo(f32({2, 2}, {2, 0, 2, 8})));
  CHECK_THAT(results.at("b-grad"), equalTo(f32({2, 4})));
}

TEST_CASE_METHOD(Workbench, "graph-run takes gradients for the values that --wrt names", "[tools]") {
  CHECK(output(graphRun({"--input", "batch.npz", "--grad", "loss", "--wrt", "x", "--wrt", "x"})) ==
        "\"loss\": f32[] 5\n\"x-grad\": f32[2,2] 2 6 8 16\n");
  CHECK(output(graphRun({"--input", "batch.npz", "--output", "b", "--grad", "loss", "--wrt", "y", "--wrt", "error"})) ==
        "\"b\": f32[2] 10 20\n\"y-grad\": f32[2,2] 2 0 0 4\n\"error-grad\": f32[2,2] 2 0 0 4\n");
}

TEST_CASE_METHOD(Workbench, "graph-run takes Jacobians, Hessians and gradients of gradients", "[tools]") {
  const std::vector<std::string> ofBias = {"--input", "batch.npz", "--output", "count", "--wrt", "b"};
  const auto with = [&](const std::vector<std::string>& flags) { return output(graphRun(joined(ofBias, flags))); };
  CHECK_THAT(with({"--jacobian", "y"}), ContainsSubstring("\"b-jacobian\": f32[2,2,2] 1 0 0 1 1 0 0 1\n"));
  CHECK_THAT(with({"--hessian", "loss"}), ContainsSubstring("\"b-hessian\": f32[2,2] 4 0 0 4\n"));
  CHECK_THAT(with({"--grad", "loss", "--grad", "b-grad"}),
             ContainsSubstring("\"b-grad\": f32[2] 2 4\n\"b-grad2\": f32[2] 4 4\n"));

  output({"graph-convert", "model.txtpb", "slope.onnx", "--grad", "loss", "--hessian", "loss", "--wrt", "b"});
  CHECK_THAT(output({"graph-run", "slope.onnx", "--input", "batch.npz", "--grad", "b-grad", "--wrt", "b"}),
             ContainsSubstring("\"b-hessian\": f32[2,2] 4 0 0 4\n\"b-grad2\": f32[2] 4 4\n"));
}

TEST_CASE_METHOD(Workbench, "a later input overrides an earlier one, and may stand in for any value", "[tools]") {
  saveArrays({{"b", f32({0, 0})}, {"x", f32({1, 2}, {5, 5})}}, path() / "lr=0.1.npz");
  CHECK(output(graphRun({"--input", "lr=0.1.npz", "--input", "x=x.npy", "--output", "y"})) ==
        "\"y\": f32[2,2] 4 6 6 8\n");
  CHECK(output(graphRun({"--input", "error=x.npy"})) == "\"loss\": f32[] 6\n");
}

TEST_CASE_METHOD(Workbench, "an archive's other arrays are noted, and replace no result", "[tools]") {
  saveArrays({{"x", f32({1, 2}, {1, 1})}, {"y", f32({1, 2}, {0, 0})}, {"id", i64({7})}}, path() / "labelled.npz");
  const Outcome outcome = run(graphRun({"--input", "labelled.npz", "--output", "y"}));
  CHECK(outcome.status == 0);
  CHECK(outcome.out == "\"y\": f32[1,2] 14 26\n");
  CHECK(outcome.err == "note: the arrays [\"id\", \"y\"] match no input\n");
}

TEST_CASE_METHOD(Workbench, "with --json, stdout is one object and nothing else", "[tools]") {
  const std::string number = "[0-9][0-9.e+-]*";
  const std::string figures =
      R"(\{"load_ms": )" + number + R"(, "compile_ms": )" + number + R"(, "peak_memory_mb": )" + number;
  CHECK_THAT(output(graphRun({"--input", "batch.npz", "--json"})), Matches(figures + "\\}\n"));
  const Outcome outcome = run(graphRun({"--input", "batch.npz", "--json", "--bench", "0.001", "--profile"}));
  CHECK_THAT(outcome.out, Matches(figures + R"(, "median_ms": )" + number + "\\}\n"));
  CHECK_THAT(outcome.err, ContainsSubstring("mmul"));
}

TEST_CASE_METHOD(Workbench, "graph-run reports times after the results", "[tools]") {
  CHECK_THAT(output(graphRun({"--input", "batch.npz", "--bench", "0.001", "--profile"})),
             ContainsSubstring("\"loss\": f32[] 5\nmedian ") && ContainsSubstring("mmul"));
}

TEST_CASE_METHOD(Workbench, "a missing feed is named with its type and the flag that gives it", "[tools]") {
  CHECK(complaint(graphRun({"--input", "x=x.npy"})) ==
        "graph-run: input \"target\" was not given; it needs f32[batch,2] (pass --input target=FILE.npy)\n");
  saveArrays({{"arr_0", f32({1, 2}, {1, 1})}}, path() / "unnamed.npz");
  CHECK_THAT(complaint(graphRun({"--input", "unnamed.npz"})), ContainsSubstring(R"(["arr_0"] match no input)"));
  CHECK_THAT(complaint(graphRun({"--input", "x.npy"})), ContainsSubstring("pass --input NAME=x.npy"));
}

TEST_CASE_METHOD(Workbench, "feeds are converted, and only a needed array of strings is an error", "[tools]") {
  const std::string mixed = sourceFolder() / "tests/graph/io/data/mixed.npz";
  for (const char* flag : {"--input", "--series"}) {
    CHECK_THAT(run(graphRun({"--output", "y", flag, mixed})).out, ContainsSubstring("y\": f32[2,2] 14 26 16 28\n"));
    CHECK_THAT(run(graphRun({flag, mixed})).err,
               ContainsSubstring(R"(mixed.npz: array "target": the element type "<U3" is not supported)"));
  }
  saveArray(i64({2, 2}, {13, 26, 16, 26}), path() / "target.npy");
  CHECK(run(graphRun({"--input", mixed, "--input", "target=target.npy"})).out == "\"loss\": f32[] 5\n");
  saveArray(f64({}, {2.5}), path() / "half.npy");
  CHECK_THAT(complaint(graphRun({"--input", "count=half.npy", "--output", "count"})),
             ContainsSubstring(R"(the array "count" holds 2.5 at position 0)"));
}

TEST_CASE_METHOD(Workbench, "a misshapen feed is named with its type, and nothing is saved", "[tools]") {
  const Tensor wrong = GENERATE(f32({1, 2}), f32({1, 3}, {1, 2, 3}), f32({1, 2}, {1, 2}));
  saveArray(wrong, path() / "wrong.npy");
  CHECK_THAT(complaint(graphRun({"--input", "batch.npz", "--input", "target=wrong.npy", "--save", "out.npz"})),
             ContainsSubstring("\"target\"") && ContainsSubstring(wrong.toString(0).substr(0, 5)));
  CHECK(!std::filesystem::exists(path() / "out.npz"));
}

TEST_CASE_METHOD(Workbench, "an unknown name is named", "[tools]") {
  using Flags = std::vector<std::string>;
  const Flags flags = GENERATE(Flags{"--output", "nope"}, Flags{"--input", "nope=x.npy"}, Flags{"--grad", "nope"},
                               Flags{"--grad", "loss", "--wrt", "nope"});
  CHECK_THAT(complaint(graphRun(flags)), ContainsSubstring("no value named \"nope\""));
}

TEST_CASE_METHOD(Workbench, "a file that cannot be read or written is named", "[tools]") {
  CHECK_THAT(complaint(graphRun({"--input", "absent.npz"})), ContainsSubstring("absent.npz: cannot read the file"));
  CHECK_THAT(complaint(graphRun({"--output", "w", "--save", "absent/out.npz"})),
             ContainsSubstring("absent/out.npz: cannot write the file"));
  std::filesystem::resize_file(path() / "batch.npz", 200);
  CHECK_THAT(complaint(graphRun({"--input", "batch.npz"})), ContainsSubstring("batch.npz: the file is cut off"));
  std::filesystem::resize_file(path() / "model.txtpb", 200);
  CHECK_THAT(complaint(graphRun({})), ContainsSubstring("model.txtpb: the file is cut off"));
}

TEST_CASE_METHOD(Workbench, "a flag with a wrong value is wrong usage", "[tools]") {
  const std::string flag = GENERATE("--threads=0", "--threads=two", "--threads=100000", "--seed=-1", "--bench=0",
                                    "--bench=inf", "--bench=nan", "--bench=1s", "--wrt=x", "--memory-budget=-1",
                                    "--memory-budget=5X", "--memory-budget=M", "--memory-budget=nan");
  CHECK_THAT(complaint(graphRun({flag}), 2), ContainsSubstring(flag.substr(0, flag.find('='))));
}

TEST_CASE_METHOD(Workbench, "a memory budget has units, and one that is too small is refused", "[tools]") {
  const auto within = [](const std::string& budget) {
    return graphRun({"--input", "batch.npz", "--grad", "loss", "--memory-budget", budget});
  };
  CHECK(output(within("1.5MB")) == output(within("0")));
  CHECK_THAT(complaint(within("0.002k")), ContainsSubstring("but it is 2 bytes"));
  CHECK_THAT(complaint(within("0.015625KiB")), ContainsSubstring("but it is 16 bytes"));
}

TEST_CASE_METHOD(Workbench, "graph-run checks the optimizer and looks for NaN", "[tools]") {
  CHECK_THAT(output(graphRun({"--input", "batch.npz", "--check", "--check-nan"})), ContainsSubstring("f32[] 5"));
  saveArray(f32({1, 2}, {1e38, 1e38}), path() / "huge.npy");
  CHECK_THAT(complaint(graphRun({"--input", "x=huge.npy", "--output", "y", "--check-nan"})),
             ContainsSubstring("mmul") && ContainsSubstring("makes an infinity"));
}

TEST_CASE_METHOD(Workbench, "graph-run carries outputs over a series of files", "[tools]") {
  saveArrays({{"target", f32({1, 2}, {0, 0})}}, path() / "step.npz");
  saveArrays({{"x", f32({1, 2}, {1, 0})}}, path() / "start.npz");
  const std::vector<std::string> series = {"--series", "step.npz", "step.npz", "--output", "y",
                                           "--output", "error",    "--carry",  "y=x"};
  const auto with = [&](std::vector<std::string> flags) {
    flags.insert(flags.begin(), series.begin(), series.end());
    return graphRun(flags);
  };
  CHECK(output(with({"--input", "start.npz", "--save", "out.npz"})) ==
        "\"0/error\": f32[1,2] 11 22\n\"1/error\": f32[1,2] 87 130\n");
  const TensorMap saved = loadArrays(path() / "out.npz");
  CHECK_THAT(saved.at("0/error"), equalTo(f32({1, 2}, {11, 22})));
  CHECK_THAT(saved.at("x"), equalTo(f32({1, 2}, {87, 130})));
  CHECK_THAT(output(with({"--json"})), ContainsSubstring("\"call_ms\": "));

  CHECK_THAT(complaint(with({"--input", "x=x.npy"})), ContainsSubstring("step.npz: input"));
  CHECK_THAT(complaint(with({"--carry", "y"})), ContainsSubstring("OUTPUT=INPUT"));
  CHECK_THAT(complaint(graphRun({"--carry", "y=x"}), 2), ContainsSubstring("--series"));
}
