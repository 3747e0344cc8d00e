// A Device that computes nothing. Its allocator is the real one, over addresses that are never touched.
#pragma once

#include <array>

#include "core/device.hpp"
#include "model/trace/call_log.hpp"

namespace weft::model {

// How the tokens of an expert group choose.
enum class ExpertChoice : uint8_t {
  even,
  skewed,  // This rank's experts get enough for several rounds. Still more would need no more memory.
};

class CountingDevice final : public Device {
 public:
  // It stands for that rank of the mesh, and adds its kernels to `log` if there is one.
  explicit CountingDevice(DeviceModel model, const parallel::MeshShape& mesh = {}, int rank = 0,
                          CallLog* log = nullptr);

  void assume(ExpertChoice choice) { choice_ = choice; }
  // The bytes in use, by purpose, when their sum was largest.
  const std::array<int64_t, kPurposes>& fullest() const { return fullest_; }

  std::string description() const override { return "a counting device"; }
  DeviceModel model() const override { return model_; }

  void upload(const void* /*host*/, const Tensor& /*to*/) override { note_memory(); }
  // Gives zeros, but for fp32 nothing: that may be bound for the memory of a host that only counts too.
  void download(const Tensor& from, void* host) override;
  // Gives the expert ranks' offsets, which are the only integers that a step fetches so.
  void download_while(const Tensor& from, void* host, const std::function<void()>& meanwhile) override;
  void synchronize() override {}

  // Not logged: most of it clears gradients, once for many micro-batches.
  void zero(const Tensor& /*x*/) override { note_memory(); }
  void copy(const Tensor& from, const Tensor& to) override { note({}, bytes_in(from, to)); }
#define WEFT_DECLARE(Op, name) void name(const Op& call) override;
  WEFT_OPS(WEFT_DECLARE)
#undef WEFT_DECLARE

 private:
  template <class Op>
  void count(const Op& call);
  void note(TracedKernel kernel, int64_t bytes);
  void note_memory();

  DeviceModel model_;
  int expert_ranks_, expert_rank_;
  CallLog* log_;
  ExpertChoice choice_ = ExpertChoice::even;
  std::array<int64_t, kPurposes> fullest_{};
  int64_t fullest_sum_ = 0;
  int64_t sorted_rows_ = 0;  // Of the last `SortByExpert`.
};

}  // namespace weft::model
