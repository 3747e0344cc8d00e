// For each op, the ordered list of its implementations on one card. A call goes to the
// first that supports it. No timing has a say, so a run repeats bit for bit.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "cuda/cublas.hpp"
#include "cuda/gpu.hpp"
#include "cuda/queue.hpp"

namespace weft::cuda {

template <class Call>
class Implementations {
 public:
  using Supports = std::function<bool(const Call&)>;
  using Run = std::function<void(const Queue&, const Call&)>;

  void add(Supports supports, Run run) { implementations_.emplace_back(std::move(supports), std::move(run)); }

  void operator()(const Queue& queue, const Call& call) const {
    const auto chosen =
        std::ranges::find_if(implementations_, [&](const auto& each) { return each.first(call); });
    WEFT_ASSERT(chosen != implementations_.end());
    chosen->second(queue, call);
  }

 private:
  std::vector<std::pair<Supports, Run>> implementations_;
};

class Ops {
 public:
  Ops(const GpuOptions& options, int architecture);
  Ops(const Ops&) = delete;
  Ops& operator=(const Ops&) = delete;

#define WEFT_DECLARE(Op, name) Implementations<Op> name;
  WEFT_OPS(WEFT_DECLARE)
#undef WEFT_DECLARE

 private:
  void add_gemms(Gemm choice, bool on_hopper);
  void add_scaled_gemms(Gemm choice, bool on_hopper);
  void add_norms();

  Cublas cublas_;
};

}  // namespace weft::cuda
