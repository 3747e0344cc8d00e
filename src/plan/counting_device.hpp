// A Device that computes nothing. Its allocator is the real one, over addresses that are never touched.
#pragma once

#include <array>

#include "core/device.hpp"

namespace weft::plan {

// How the tokens of an expert group choose.
enum class ExpertChoice : uint8_t {
  even,
  skewed,  // This rank's experts get enough for several rounds. Still more would need no more memory.
};

class CountingDevice final : public Device {
 public:
  // `expert_rank` is this rank's place in its expert group.
  CountingDevice(DeviceModel model, int expert_rank);

  void assume(ExpertChoice choice) { choice_ = choice; }
  // The bytes in use, by purpose, when their sum was largest.
  const std::array<int64_t, kPurposes>& fullest() const { return fullest_; }

  std::string description() const override { return "a counting device"; }
  DeviceModel model() const override { return model_; }

  void upload(const void* /*host*/, const Tensor& /*to*/) override { look(); }
  // Gives zeros, except for a router's report.
  void download(const Tensor& from, void* host) override;
  void synchronize() override {}

  void zero(const Tensor& /*x*/) override { look(); }
  void copy(const Tensor& /*from*/, const Tensor& /*to*/) override { look(); }
#define WEFT_DEFINE(Op, name) \
  void name(const Op& call) override { count(call); }
  WEFT_OPS(WEFT_DEFINE)
#undef WEFT_DEFINE

 private:
  void count(const auto& call) {
    if constexpr (requires { call.workspace(model_); }) return look_with_workspace(call.workspace(model_));
    look();
  }
  void count(const RouteSums& call);

  void look();
  void look_with_workspace(int64_t bytes);
  void write_report(const Tensor& report, std::byte* host) const;

  DeviceModel model_;
  int expert_rank_;
  ExpertChoice choice_ = ExpertChoice::even;
  std::array<int64_t, kPurposes> fullest_{};
  int64_t fullest_sum_ = 0;
  Tensor sequence_sums_, choices_;  // Of a report that is yet to be downloaded. They own nothing.
};

}  // namespace weft::plan
