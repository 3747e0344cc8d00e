// Chooses each token's experts, and keeps the account of the loss that balances their load.
//
// That loss is, for each sequence and layer, E·Σ f·P, where f is an expert's assignments for each token and P
// its mean probability. Ring ranks add up their counts first, so it is the same on every layout.
#pragma once

#include <string>

#include "model/context.hpp"

namespace weft::model {

// A token's k assignments are rows, sorted by expert.
struct Routing {
  Tensor probabilities, experts, weights;  // As in the Route kernel.
  Tensor slots;                            // i32 [tokens, k]: each assignment's row.
  Tensor tokens;                           // i32 [tokens·k, 1]: each row's token.
  Tensor slopes;                           // Of the balance loss; absent where it has no gradient.
  std::vector<int64_t> counts;             // [expert ranks, experts]
};

class Router {
 public:
  Router(Context& context, parallel::UnitId unit, int layer, const std::string& name);

  // x: [tokens, width]. This is where the host waits for the device.
  Routing forward(int micro_batch, const Tensor& x, parallel::Mode mode) const;
  // Adds the gradient of x to dx. Like dweights, it is only this tensor rank's term.
  void backward(int micro_batch, const Tensor& x, const Routing& routing, const Tensor& dweights,
                const Tensor& dx, parallel::WgradQueue& queue) const;

 private:
  void choose(int micro_batch, const Tensor& x, Routing& routing) const;
  // sums: [sequences, 2·experts], over whole sequences.
  void balance(int micro_batch, const float* sums, parallel::Mode mode, Routing& routing) const;

  Context& context_;
  int layer_;
  parallel::ParameterId weight_;
};

}  // namespace weft::model
