#include <catch2/generators/catch_generators.hpp>

#include "tests/support/matchers.h"
#include "tests/tools/workbench.h"

using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::Matches;

TEST_CASE_METHOD(Workbench, "every tool explains itself", "[tools]") {
  const std::string tool = GENERATE("graph-dump", "graph-run", "graph-convert", "graph-train");
  CHECK_THAT(output({tool, "--help"}), ContainsSubstring("--wrt X") && ContainsSubstring("Examples:\n  " + tool));
  CHECK_THAT(output({tool, "--version"}), Matches("dodiff [0-9.]+\n"));
  CHECK(complaint({tool}, 2) == tool + ": MODEL is required (see --help)\n");
  CHECK_THAT(complaint({tool, "model.txtpb", "out.ddg", "--nope"}, 2),
             ContainsSubstring("--nope") && !ContainsSubstring(": " + tool));
}

TEST_CASE_METHOD(Workbench, "output that cannot be written is an error", "[tools]") {
  const Outcome outcome =
      runProgram({"sh", "-c", R"("$0" model.txtpb >/dev/full)", buildFolder() / "bin/graph-dump"}, path());
  CHECK(outcome.status == 1);
  CHECK(outcome.err == "graph-dump: cannot write to standard output\n");
}
