#include "check/trial.hpp"

#include <array>
#include <cstring>

#include "base/error.hpp"
#include "core/e4m3.hpp"

namespace weft::check {
namespace {

constexpr int64_t kGuardElements = 256;  // A multiple of 256 bytes in every type.

template <class T>
void store(T value, std::byte* to) {
  std::memcpy(to, &value, sizeof value);
}

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Signalling NaNs: a stray read poisons a result, and even adding zero to one changes its bits.
void store_guard(DType dtype, std::byte* to) {
  if (dtype == DType::e4m3) return store<uint8_t>(0xff, to);
  if (dtype == DType::bf16) return store<uint16_t>(0x7fa5, to);
  if (dtype == DType::fp16) return store<uint16_t>(0x7d5a, to);
  if (size_of(dtype) == 8) return store<uint64_t>(0x7ff5a5a5a5a5a5a5, to);
  store<uint32_t>(0x7fa5a5a5, to);
}

bool agrees(double found, Estimate expected) {
  if (std::isnan(expected.value)) return std::isnan(found);
  if (std::isinf(expected.value)) return found == expected.value;
  return std::isfinite(expected.error) && std::abs(found - expected.value) <= expected.error;
}

}  // namespace

void encode(double value, DType dtype, std::byte* to) {
  if (dtype == DType::fp64) return store(value, to);
  if (dtype == DType::i32) return store(static_cast<int32_t>(value), to);
  if (dtype == DType::i64) return store(static_cast<int64_t>(value), to);
  const auto single = static_cast<float>(value);
  if (dtype == DType::e4m3) return store(static_cast<uint8_t>(to_e4m3(single)), to);
  narrow(&single, to, dtype, 1);
}

double decode(const std::byte* from, DType dtype) {
  if (dtype == DType::fp64) return load<double>(from);
  if (dtype == DType::i32) return load<int32_t>(from);
  if (dtype == DType::i64) return static_cast<double>(load<int64_t>(from));
  if (dtype == DType::e4m3) return from_e4m3(load<uint8_t>(from));
  float single = 0;
  widen(from, dtype, &single, 1);
  return single;
}

Fill Trial::noise(double spread, double centre) {
  return [=, key = subkey(0, streams_++)](int64_t row, int64_t col) {
    return centre + spread * (random_word(subkey(key, row), col) * 0x1p-31 - 1);
  };
}

Operand Trial::matrix(DType dtype, int64_t rows, int64_t cols, const Fill& fill) {
  const int64_t turn = std::ssize(blocks_) % 4;
  int64_t stride = cols;
  if (variant_.layout == Layout::padded) stride = round_up(cols + 1, 64) + 64 * (turn % 2);
  if (variant_.layout == Layout::misaligned) stride = round_up(cols, 2) + 1 + 2 * turn;
  return place(dtype, rows, cols, stride, fill);
}

Operand Trial::dense(DType dtype, int64_t rows, int64_t cols, const Fill& fill) {
  return place(dtype, rows, cols, cols, fill);
}

Operand Trial::offsets(const std::vector<int32_t>& values) {
  if (values.empty()) return {};
  return dense(DType::i32, 1, std::ssize(values), [&](int64_t, int64_t i) { return values[i]; });
}

Operand Trial::places(int64_t tokens, int64_t first_offset) {
  return dense(DType::i32, tokens, 2, [=](int64_t token, int64_t col) {
    return col == 0 ? 3 + token / 50 : first_offset + token % 50;
  });
}

Operand Trial::place(DType dtype, int64_t rows, int64_t cols, int64_t stride, const Fill& fill) {
  const int64_t skew = variant_.layout == Layout::misaligned ? 1 + 2 * (std::ssize(blocks_) % 2) : 0;
  const int64_t first = kGuardElements + skew;
  const int64_t element = size_of(dtype);
  Block block{.whole = device_.allocate(dtype, 1, first + (rows + 1) * stride + kGuardElements)};
  block.image.resize(block.whole.bytes());
  for (int64_t i = 0; i < block.whole.cols; ++i) store_guard(dtype, &block.image[i * element]);

  Operand operand{Tensor::borrow(block.whole.data + first * element, dtype, rows, cols)};
  operand.stride = stride;
  operand.owner = block.whole.owner;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) {
      std::byte* cell = &block.image[(first + row * stride + col) * element];
      if (fill) encode(fill(row, col), dtype, cell);
      operand.values.push_back(decode(cell, dtype));
    }
  }
  device_.upload(block.image.data(), block.whole);
  blocks_.push_back(std::move(block));
  return operand;
}

Trial::Bytes Trial::contents(const Block& block) {
  Bytes bytes(block.image.size());
  device_.download(block.whole, bytes.data());
  return bytes;
}

void Trial::run(const std::function<void()>& call) {
  call();
  std::vector<Bytes> first;
  for (const Block& block : blocks_) {
    first.push_back(contents(block));
    device_.upload(block.image.data(), block.whole);
  }
  call();
  for (size_t i = 0; i < blocks_.size(); ++i) {
    if (std::memcmp(contents(blocks_[i]).data(), first[i].data(), first[i].size()) != 0) {
      fail("the same call left other bits in operand {} the second time", i + 1);
    }
  }
}

std::vector<double> Trial::read(const Tensor& tensor) {
  const auto block =
      std::ranges::find_if(blocks_, [&](const Block& each) { return each.whole.owner == tensor.owner; });
  WEFT_ASSERT(block != blocks_.end());
  const Bytes bytes = contents(*block);
  const int64_t element = size_of(tensor.dtype);
  std::vector<double> values;
  for (int64_t row = 0; row < tensor.rows; ++row) {
    const int64_t start = tensor.data - block->whole.data + row * tensor.stride * element;
    std::memcpy(&block->image[start], &bytes[start], tensor.cols * element);
    for (int64_t col = 0; col < tensor.cols; ++col) {
      values.push_back(decode(&bytes[start + col * element], tensor.dtype));
    }
  }
  return values;
}

void Trial::compare(std::string_view what, const Tensor& tensor, const Reference& allowed) {
  const std::vector<double> found = read(tensor);
  std::string first_fault;
  int64_t faults = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int64_t row = i / tensor.cols;
    const int64_t col = i % tensor.cols;
    const Estimate expected = allowed(row, col);
    if (agrees(found[i], expected) || faults++ > 0) continue;
    first_fault = fmt::format("{}[{}, {}] is {:.9g}, not {:.9g}: off by {:.3g} where {:.3g} is allowed", what,
                              row, col, found[i], expected.value, found[i] - expected.value, expected.error);
  }
  if (faults > 0) fail("{}; {} of {} elements are wrong", first_fault, faults, tensor.size());
}

void Trial::expect(std::string_view what, const Tensor& tensor, const Reference& reference) {
  compare(what, tensor,
          [&](int64_t row, int64_t col) { return stored_as(tensor.dtype, reference(row, col)); });
}

void Trial::expect_exactly(std::string_view what, const Tensor& tensor, const Fill& values) {
  compare(what, tensor, [&](int64_t row, int64_t col) {
    std::array<std::byte, sizeof(double)> cell{};
    encode(values(row, col), tensor.dtype, cell.data());
    return decode(cell.data(), tensor.dtype);
  });
}

void Trial::expect_same(std::string_view what, const Tensor& tensor, const Tensor& other) {
  const std::vector<double> values = read(other);
  expect_exactly(what, tensor, [&](int64_t row, int64_t col) { return values[row * other.cols + col]; });
}

void Trial::expect_nothing_else_written() {
  for (size_t i = 0; i < blocks_.size(); ++i) {
    const Block& block = blocks_[i];
    const Bytes bytes = contents(block);
    const auto changed = std::ranges::mismatch(bytes, block.image).in1;
    if (changed == bytes.end()) continue;
    fail("an input or a guard was overwritten: element {} of the {} allocated for operand {}",
         (changed - bytes.begin()) / size_of(block.whole.dtype), block.whole.cols, i + 1);
  }
}

}  // namespace weft::check
