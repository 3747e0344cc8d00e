// The experts that this rank holds: gated MLPs, multiplied as a group. Over tensor ranks each is a column and
// then a row layer, so outputs and input gradients are only this rank's terms.
#pragma once

#include <string>

#include "model/context.hpp"

namespace weft::model {

class GroupedExperts {
 public:
  // The rows of one round, and what was computed from them.
  struct Pool {
    std::vector<int32_t> offsets;  // Where each expert's rows start, and the last one's end.
    Tensor input;                  // [pool rows, width]
    Tensor hidden, activated;
  };

  GroupedExperts(Context& context, parallel::UnitId unit, const std::string& prefix);

  // Fills in `hidden` and `activated`, where they are absent.
  void complete(Pool& pool) const;
  void project(const Pool& pool, const Tensor& output) const;
  // Overwrites dinput, and the pool's `hidden`.
  void backward(const Pool& pool, const Tensor& doutput, const Tensor& dinput,
                parallel::WgradQueue& queue) const;

 private:
  void add_weight_gradients(const Pool& pool, const Tensor& doutput) const;

  Context& context_;
  // Each is one matrix, expert below expert: [experts·2·inner, width] and [experts·width, inner].
  std::vector<parallel::ParameterId> gates_and_ups_, downs_;
};

}  // namespace weft::model
