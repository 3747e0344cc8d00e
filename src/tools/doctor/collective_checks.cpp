// Each call of a Group, on values whose right result is exact in every type.
#include <fmt/core.h>

#include "base/strings.hpp"
#include "tools/doctor/doctor.hpp"

namespace weft::tools {
namespace {

// The value at each index.
using Pattern = std::function<float(int64_t)>;

// Of one rank's part. Libraries change their method with the size, and the larger is past MPI's eager limit.
constexpr std::initializer_list<int64_t> kCounts{3, 20011};
// For a tensor with a part for each rank, so that thousands of ranks need little memory.
constexpr int64_t kMostElements = int64_t{1} << 22;

// Tells apart both neighbouring ranks and neighbouring places. bf16 holds whole numbers up to 256.
float label(int rank, int64_t index) { return static_cast<float>((rank * int64_t{37} + index) % 251); }

// One rank adds a label and the next a one, so each partial sum is exact, whatever the number of ranks.
float term(const Group& group, int64_t index) {
  if (index % group.size() == group.rank()) return label(0, index) + 1;
  return (index + 1) % group.size() == group.rank() ? 1 : 0;
}
float total(int64_t index) { return label(0, index) + 2; }

struct Probe {
  Device& device;
  Group& group;
  DType dtype;
  int64_t count;

  Tensor filled(int64_t size, const Pattern& pattern) const {
    std::vector<float> values(size);
    for (int64_t i = 0; i < size; ++i) values[i] = pattern(i);
    const Tensor tensor = device.allocate(dtype, 1, size);
    std::vector<std::byte> bytes(tensor.bytes());
    narrow(values.data(), bytes.data(), dtype, size);
    device.upload(bytes.data(), tensor);
    return tensor;
  }

  std::string mismatch(const Tensor& tensor, const Pattern& wanted) const {
    std::vector<std::byte> bytes(tensor.bytes());
    device.download(tensor, bytes.data());
    std::vector<float> values(tensor.size());
    widen(bytes.data(), dtype, values.data(), tensor.size());
    for (int64_t i = 0; i < tensor.size(); ++i) {
      if (values[i] == wanted(i)) continue;
      return fmt::format("element {} of {} in {} is {}, not {}", i, tensor.size(), name_of(dtype), values[i],
                         wanted(i));
    }
    return {};
  }

  Tensor terms() const {
    return filled(count * group.size(), [&](int64_t i) { return term(group, i); });
  }

  std::string all_reduce() const {
    const Tensor x = terms();
    group.all_reduce(x).wait();
    return mismatch(x, total);
  }

  std::string reduce_scatter() const {
    const Tensor x = terms();
    group.reduce_scatter(x).wait();
    return mismatch(group.own_part(x), [&](int64_t i) { return total(group.rank() * count + i); });
  }

  std::string all_gather() const {
    const Tensor x = filled(count * group.size(), [&](int64_t i) { return label(group.rank(), i); });
    group.all_gather(x).wait();
    return mismatch(x, [&](int64_t i) { return label(static_cast<int>(i / count), i); });
  }

  // Around the ring.
  std::string exchange() const {
    const int next = (group.rank() + 1) % group.size();
    const int previous = (group.rank() + group.size() - 1) % group.size();
    const Tensor sent = filled(count, [&](int64_t i) { return label(group.rank(), i); });
    const Tensor received = filled(count, [](int64_t) { return -1.0F; });
    group.exchange({{sent, next}}, {{received, previous}}).wait();
    return mismatch(received, [&](int64_t i) { return label(previous, i); });
  }
};

}  // namespace

std::vector<Check> collective_checks(Device& device, Group& group) {
  const auto check = [&](const char* name, std::string (Probe::*call)() const) {
    const auto run = [&device, &group, call] {
      // A rank that has seen a wrong value goes on, or the others would wait for it.
      std::string first_problem;
      for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
        for (const int64_t count : kCounts) {
          const Probe probe{device, group, dtype, std::min(count, kMostElements / group.size())};
          const std::string problem = (probe.*call)();
          if (first_problem.empty()) first_problem = problem;
        }
      }
      return first_problem;
    };
    return Check{name, fmt::format("{}; fp32, bf16 and fp16", count_of(group.size(), "rank")), run};
  };
  return {check("all_reduce", &Probe::all_reduce), check("reduce_scatter", &Probe::reduce_scatter),
          check("all_gather", &Probe::all_gather), check("exchange", &Probe::exchange)};
}

}  // namespace weft::tools
