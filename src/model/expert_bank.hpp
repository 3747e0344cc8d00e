// The experts that this rank holds: gated MLPs, multiplied as a group. Over tensor ranks each is a column and
// then a row layer, so outputs and input gradients are only this rank's terms.
#pragma once

#include <array>
#include <string>

#include "model/context.hpp"

namespace weft {

class ExpertBank {
 public:
  // The rows of one round, and what was computed from them.
  struct Pool {
    std::vector<Range> rows;  // Each expert's.
    Tensor input;             // [pool rows, width]
    Tensor hidden, activated;
  };

  ExpertBank(Context& context, UnitId unit, const std::string& prefix);

  // Fills in `hidden` and `activated`, where they are absent.
  void complete(Pool& pool) const;
  void project(const Pool& pool, const Tensor& output) const;
  // Overwrites dinput, and the pool's `hidden`.
  void backward(const Pool& pool, const Tensor& doutput, const Tensor& dinput, WeightQueue& queue) const;

 private:
  struct Expert {
    std::array<ParameterId, 2> gate_and_up;
    ParameterId down;
  };

  // Calls `visit(expert, rows)` for those that have any rows.
  void for_each_busy(const Pool& pool, const std::function<void(const Expert&, Range)>& visit) const;
  void add_weight_gradients(const Pool& pool, const Tensor& doutput) const;

  Context& context_;
  std::vector<Expert> experts_;
};

}  // namespace weft
