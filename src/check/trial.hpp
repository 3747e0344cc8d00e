// One run of one kernel case. It places operands on the device between guards, calls the kernel, and compares
// the results. The first thing found wrong is thrown. It reaches the device's memory only by whole-allocation
// uploads and downloads, so it depends on no kernel.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "check/estimate.hpp"
#include "check/kernel_cases.hpp"

namespace weft::check {

enum class Layout : uint8_t {
  dense,       // As allocated.
  padded,      // Rows start on 128-byte boundaries, with gaps between them.
  misaligned,  // An odd start, and an odd stride that differs from one operand to the next.
};

struct Variant {
  DType type = DType::fp32;
  Layout layout = Layout::dense;
};

// A tensor, and the values that it held before the call.
struct Operand : Tensor {
  std::vector<double> values;

  double at(int64_t row, int64_t col) const { return values[row * cols + col]; }
  int32_t index(int64_t row, int64_t col = 0) const { return static_cast<int32_t>(at(row, col)); }
  Estimate operator()(int64_t row, int64_t col) const { return at(row, col); }
  // For optional terms.
  Estimate or_zero(int64_t row, int64_t col) const { return *this ? at(row, col) : 0; }
};

using Fill = std::function<double(int64_t row, int64_t col)>;
using Reference = std::function<Estimate(int64_t row, int64_t col)>;

class Trial {
 public:
  Trial(Device& device, Variant variant, Latitude latitude = {})
      : device_(device), variant_(variant), latitude_(latitude) {}

  Device& device() const { return device_; }
  DType type() const { return variant_.type; }
  const Latitude& latitude() const { return latitude_; }

  // Uniform over centre ± spread. Each call gives another stream, the same in every run.
  Fill noise(double spread = 1, double centre = 0);

  // Values are rounded to `dtype`. Without a fill they are NaN, as every output starts.
  Operand matrix(DType dtype, int64_t rows, int64_t cols, const Fill& fill = {});
  // For the operands that the contract says are dense.
  Operand dense(DType dtype, int64_t rows, int64_t cols, const Fill& fill = {});
  Operand input(int64_t rows, int64_t cols) { return matrix(type(), rows, cols, noise()); }
  Operand output(int64_t rows, int64_t cols) { return matrix(type(), rows, cols); }
  // i32 [1, count], or absent if there are none.
  Operand offsets(const std::vector<int32_t>& values);
  // i32 [tokens, 2]: samples of 50 tokens, none starting at zero.
  Operand places(int64_t tokens, int64_t first_offset);

  // Makes the call twice from the same memory, and expects the same bits. The outputs of earlier calls
  // must have been read by now, or they are put back as they started.
  void run(const std::function<void()>& call);
  template <class Call>
  void run(void (Device::*kernel)(const Call&), const Call& call) {
    run([&] { (device_.*kernel)(call); });
  }

  // The tensor's present values, row by row. Reading one declares it an output.
  std::vector<double> read(const Tensor& tensor);
  // Allows the reference's error and one rounding to the tensor's type. NaNs and infinities must match.
  void expect(std::string_view what, const Tensor& tensor, const Reference& reference);
  // Expects the values, rounded to the tensor's type, exactly.
  void expect_exactly(std::string_view what, const Tensor& tensor, const Fill& values);
  void expect_same(std::string_view what, const Tensor& tensor, const Tensor& other);
  // Guards, and every operand that was not declared an output, must be as they started.
  void expect_nothing_else_written();

 private:
  using Bytes = std::vector<std::byte>;

  struct Block {
    Tensor whole;  // [1, elements]
    Bytes image;   // What it should hold.
  };

  Operand place(DType dtype, int64_t rows, int64_t cols, int64_t stride, const Fill& fill);
  Bytes contents(const Block& block);
  void compare(std::string_view what, const Tensor& tensor, const Reference& allowed);

  Device& device_;
  Variant variant_;
  Latitude latitude_;
  std::vector<Block> blocks_;
  uint64_t streams_ = 0;
};

// One element of any type, on the host.
void encode(double value, DType dtype, std::byte* to);
double decode(const std::byte* from, DType dtype);

}  // namespace weft::check
