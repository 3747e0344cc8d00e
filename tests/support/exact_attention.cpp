#include "support/exact_attention.hpp"

#include <Eigen/Core>

#include <algorithm>
#include <cmath>

namespace weft::test {

void ExactAttention::compute() const {
  using Matrix = Eigen::MatrixXd;
  // Tokens are columns here, which is the callers' row-major layout.
  const auto view = [&](const float* data) {
    return Eigen::Map<Eigen::MatrixXf, 0, Eigen::OuterStride<>>(const_cast<float*>(data), head_dim, tokens,
                                                                Eigen::OuterStride<>(stride));
  };
  const double scale = 1 / std::sqrt(static_cast<double>(head_dim));
  const Matrix queries = view(q).cast<double>() * scale;
  const Matrix keys = view(k).cast<double>();
  const Matrix values = view(v).cast<double>();
  const Matrix slopes = view(dout).cast<double>();
  Matrix dkeys = Matrix::Zero(head_dim, tokens);
  Matrix dvalues = dkeys;

  constexpr int64_t kBlock = 128;
  for (int64_t first = 0; first < tokens; first += kBlock) {
    const int64_t count = std::min(kBlock, tokens - first);
    const int64_t seen = first + count;
    Matrix p = keys.leftCols(seen).transpose() * queries.middleCols(first, count);
    Matrix ds = values.leftCols(seen).transpose() * slopes.middleCols(first, count);
    for (int64_t i = 0; i < count; ++i) {
      auto visible = p.col(i).head(first + i + 1).array();
      const double largest = visible.maxCoeff();
      visible = (visible - largest).exp();
      const double sum = visible.sum();
      visible /= sum;
      p.col(i).tail(count - i - 1).setZero();
      lse[(first + i) * lse_stride] = static_cast<float>(largest + std::log(sum));
      const double delta = p.col(i).dot(ds.col(i));
      ds.col(i) = p.col(i).array() * (ds.col(i).array() - delta);
    }
    view(out).middleCols(first, count) = Matrix(values.leftCols(seen) * p).cast<float>();
    view(dq).middleCols(first, count) = (Matrix(keys.leftCols(seen) * ds) * scale).cast<float>();
    dvalues.leftCols(seen).noalias() += slopes.middleCols(first, count) * p.transpose();
    dkeys.leftCols(seen).noalias() += queries.middleCols(first, count) * ds.transpose();
  }
  view(dk) = dkeys.cast<float>();
  view(dv) = dvalues.cast<float>();
}

}  // namespace weft::test
