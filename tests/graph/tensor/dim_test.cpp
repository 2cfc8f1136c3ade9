#include <catch2/catch_test_macros.hpp>

#include <dodiff/dim.h>
#include <dodiff/error.h>

using namespace dodiff;

TEST_CASE("equal size expressions compare equal", "[dim]") {
  const Dim n = "n";
  const Dim m = "m";
  CHECK((n + 1) * (n - 1) == n * n - 1);
  CHECK(n * m == m * n);
  CHECK(n - n == 0);
  CHECK(n != m);
  CHECK((n * 2 + 1).toString() == "2*n+1");
}

TEST_CASE("size division rounds down and cancels what it can", "[dim]") {
  const Dim n = "n";
  CHECK(Dim(-7) / 2 == -4);
  CHECK(n * 64 / 8 == n * 8);
  CHECK(n * 64 / (n * 8) == 8);
  CHECK((n * 2 + 3) / 2 == n + 1);
  CHECK((n + 1) / 2 == (n + 1) / 2);
  CHECK(((n + 1) / 2 * 3).toString() == "3*((n+1)/2)");
  CHECK(((((n + 1) / 2) + 1) / 2).toString() == "(n+3)/4");
  CHECK(((n / 3) - 2) / 5 == (n - 6) / 15);
  CHECK(((n / -2) / 2).toString() == "(n/-2)/2");
  CHECK_THROWS_AS(n / 0, Error);
}

TEST_CASE("an unknown size equals only its copies", "[dim]") {
  const Dim unknown = Dim::unknown();
  CHECK(unknown + 1 - 1 == unknown);
  CHECK(unknown != Dim::unknown());
  CHECK(unknown / 2 != Dim::unknown() / 2);
  CHECK_THROWS_AS(unknown.number(), Error);
}

TEST_CASE("a size that overflows throws", "[dim]") {
  CHECK_THROWS_AS(Dim(INT64_MAX) + 1, Error);
  CHECK_THROWS_AS(Dim(INT64_MAX) * 2, Error);
}
