// Tensors with known values, and a disk that fills up.
#pragma once

#include <sys/resource.h>

#include <csignal>
#include <functional>
#include <string>
#include <vector>

#include "io/tensor_source.hpp"

namespace weft::test {

// Element i of tensor t is first + 1000 t + i, so that a misplaced element shows.
class CountingSource final : public io::TensorSource {
 public:
  explicit CountingSource(std::vector<io::TensorInfo> tensors, float first = 0)
      : tensors_(std::move(tensors)), first_(first) {}

  const std::vector<io::TensorInfo>& tensors() const override { return tensors_; }

  void read(std::string_view name, const Box& box, float* dense_out) const override {
    const io::TensorInfo& info = locate(name, box);
    const int64_t base = 1000 * (&info - tensors_.data());
    const int64_t cols = info.cols();
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
      for (int64_t col = box.cols.begin; col < box.cols.end; ++col) {
        *dense_out++ = first_ + static_cast<float>(base + row * cols + col);
      }
    }
  }

 private:
  std::vector<io::TensorInfo> tensors_;
  float first_;
};

inline std::vector<float> values_of(const io::TensorSource& source, std::string_view name, const Box& box) {
  std::vector<float> values(box.size(), -1);
  source.read(name, box, values.data());
  return values;
}

// The message that `action` fails with when no file can grow past `bytes`.
inline std::string failure_on_full_disk(int64_t bytes, const std::function<void()>& action) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{static_cast<rlim_t>(bytes), usual.rlim_max};
  const auto usual_handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  std::string message = "no failure";
  try {
    action();
  } catch (const std::exception& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, usual_handler);
  return message;
}

}  // namespace weft::test
