#include "ops/linalg/dense.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

// The caller decides how many threads are used.
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>

namespace dodiff::dense {
namespace {

// All work is done in this one type, since each further one costs seconds of compile time.
using Eigen::MatrixXd;
using Stored = Eigen::Map<Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Stored stored(Matrix m) { return {m.data, m.rows, m.columns}; }
MatrixXd load(Matrix m) { return stored(m); }
void store(const MatrixXd& value, Matrix m) { stored(m) = value; }
MatrixXd product(const MatrixXd& a, const MatrixXd& b) { return a * b; }

/// Eigen skips a division by 0 where the dividend is 0 too, which would pass off one of many solutions as the only one.
void storeSolution(const MatrixXd& triangles, const MatrixXd& solution, Matrix result) {
  store(solution, result);
  if ((triangles.diagonal().array() == 0).any()) stored(result).fill(kNan);
}

struct SingularParts {
  MatrixXd u;
  Eigen::VectorXd s;
  MatrixXd v;
};

SingularParts singularParts(Matrix a) {
  const Eigen::JacobiSVD<MatrixXd, Eigen::ComputeThinU | Eigen::ComputeThinV> parts(load(a));
  if (parts.info() == Eigen::Success) return {parts.matrixU(), parts.singularValues(), parts.matrixV()};
  const int64_t k = std::min(a.rows, a.columns);
  return {MatrixXd::Constant(a.rows, k, kNan), Eigen::VectorXd::Constant(k, kNan),
          MatrixXd::Constant(a.columns, k, kNan)};
}

}  // namespace

void determinant(Matrix a, Matrix result) {
  *result.data = a.rows == 0 ? 1 : Eigen::PartialPivLU<MatrixXd>(load(a)).determinant();
}

/// With full pivoting, a matrix that lacks one rank has only its last pivot at 0, and the adjugate of the upper
/// triangle needs no division by that one. If it lacks more, all cofactors are 0.
void cofactors(Matrix a, Matrix result) {
  const int64_t last = a.rows - 1;
  if (!stored(a).allFinite()) {
    stored(result).fill(kNan);
    return;
  }
  const Eigen::FullPivLU<MatrixXd> factors(load(a));
  MatrixXd triangles = factors.matrixLU();
  if ((triangles.diagonal().head(last).array() == 0).any()) {
    stored(result).setZero();
    return;
  }
  MatrixXd adjugate = MatrixXd::Identity(a.rows, a.rows);
  triangles.triangularView<Eigen::UnitLower>().solveInPlace(adjugate);
  adjugate.topRows(last) *= std::exchange(triangles(last, last), 1);
  triangles.triangularView<Eigen::Upper>().solveInPlace(adjugate);
  const auto sign = static_cast<double>(factors.permutationP().determinant() * factors.permutationQ().determinant());
  adjugate *= sign * triangles.diagonal().prod();
  adjugate = factors.permutationQ() * adjugate * factors.permutationP();
  store(adjugate.transpose(), result);
}

void solve(Matrix a, Matrix b, Matrix result) {
  const Eigen::PartialPivLU<MatrixXd> factors(load(a));
  storeSolution(factors.matrixLU(), factors.solve(load(b)), result);
}

void solveLower(Matrix a, Matrix b, Matrix result) {
  const MatrixXd triangle = load(a);
  storeSolution(triangle, triangle.triangularView<Eigen::Lower>().solve(load(b)), result);
}

void solveUpper(Matrix a, Matrix b, Matrix result) {
  const MatrixXd triangle = load(a);
  storeSolution(triangle, triangle.triangularView<Eigen::Upper>().solve(load(b)), result);
}

void pseudoInverse(Matrix a, double precision, Matrix result) {
  auto [u, s, v] = singularParts(a);
  const double negligible = s(0) * precision * static_cast<double>(std::max(a.rows, a.columns));
  for (int64_t i = 0; i < s.size(); ++i) v.col(i) *= s(i) > negligible ? 1 / s(i) : 0;
  store(product(v, u.transpose()), result);
}

void cholesky(Matrix a, Matrix lower) {
  const MatrixXd symmetric = (stored(a) + stored(a).transpose()) / 2;
  const Eigen::LLT<MatrixXd> factors(symmetric);
  store(factors.matrixL(), lower);
  if (factors.info() != Eigen::Success) stored(lower).fill(kNan);
}

void lu(Matrix a, Matrix factors, Matrix rows) {
  const Eigen::PartialPivLU<MatrixXd> result(load(a));
  store(result.matrixLU(), factors);
  for (int64_t row = 0; row < a.rows; ++row) rows.data[result.permutationP().indices()(row)] = static_cast<double>(row);
}

void qr(Matrix a, Matrix q, Matrix r) {
  const Eigen::HouseholderQR<MatrixXd> factors(load(a));
  MatrixXd basis = MatrixXd::Identity(q.rows, q.columns);
  factors.householderQ().applyThisOnTheLeft(basis);
  store(basis, q);
  store(factors.matrixQR().topRows(r.rows).triangularView<Eigen::Upper>(), r);
  for (int64_t i = 0; i < r.rows; ++i) {
    if (stored(r)(i, i) >= 0) continue;
    stored(q).col(i) *= -1;
    stored(r).row(i).tail(r.columns - i) *= -1;
  }
}

void svd(Matrix a, Matrix u, Matrix s, Matrix v) {
  SingularParts parts = singularParts(a);
  for (int64_t i = 0; i < parts.s.size(); ++i) {
    if (parts.u.col(i).maxCoeff() >= -parts.u.col(i).minCoeff()) continue;
    parts.u.col(i) *= -1;
    parts.v.col(i) *= -1;
  }
  store(parts.u, u);
  store(parts.s, s);
  store(parts.v, v);
}

void eig(Matrix a, Matrix values, Matrix vectors) {
  stored(values).fill(kNan);
  stored(vectors).fill(kNan);
  if (!stored(a).allFinite()) return;
  const Eigen::EigenSolver<MatrixXd> solver(load(a));
  if (solver.info() != Eigen::Success) return;
  const Eigen::VectorXcd& roots = solver.eigenvalues();
  const Eigen::MatrixXcd columns = solver.eigenvectors();
  std::vector<int64_t> order(a.rows);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{},
                           [&](int64_t i) { return std::pair(roots(i).real(), roots(i).imag()); });

  auto* const sortedRoots = reinterpret_cast<std::complex<double>*>(values.data);
  auto* const sortedColumns = reinterpret_cast<std::complex<double>*>(vectors.data);
  for (int64_t i = 0; i < a.rows; ++i) {
    const std::span column(&columns(0, order[i]), a.rows);
    const std::complex<double> largest = std::ranges::max(column, {}, [](auto z) { return std::norm(z); });
    sortedRoots[i] = roots(order[i]);
    for (int64_t row = 0; row < a.rows; ++row) {
      sortedColumns[(row * a.rows) + i] =
          column[row] == largest ? std::abs(largest) : column[row] * std::conj(largest) / std::abs(largest);
    }
  }
}

}  // namespace dodiff::dense
