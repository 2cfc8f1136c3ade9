#include "passes/simplify/unused_vectors.h"

#include <dodiff/linalg.h>

#include "tests/passes/sketch.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

TEST_CASE_METHOD(Sketch, "a factorization whose vectors are not read computes only its values", "[passes]") {
  for (const int64_t size : {4, 30}) {
    CHECK(opsOf(after(dropUnusedVectors, {linalg::svd(random({2, size, size + 1})).s})) == "singular_values");
    CHECK(opsOf(after(dropUnusedVectors, {linalg::eigh(random({2, size, size})).values})) == "eigenvalues");
  }
}

TEST_CASE_METHOD(Sketch, "vectors that are read stay", "[passes]") {
  const SDVariable x = random({3, 3});
  const auto [u, s, v] = linalg::svd(x);
  CHECK(opsOf(after(dropUnusedVectors, {s, v})) == "svd");
  CHECK(opsOf(after(dropUnusedVectors, {u})) == "svd");
  CHECK(opsOf(after(dropUnusedVectors, {linalg::eigh(x).vectors})) == "eigh");
}
