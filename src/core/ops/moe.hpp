// The ops of MoE, under the rules of ops.hpp. There are E experts, and each token goes to k of them. All fp32
// and i32 operands here are dense.
#pragma once

#include "core/tensor.hpp"

namespace weft::inline core {

constexpr int kMostRoutedExperts = 1024;
constexpr int kMostExpertGroups = 32;
constexpr float kLeastWeightSum = 1e-20F;  // Added to the sum that normalises, since sigmoids can all be 0.

// How a router departs from a plain softmax.
struct Scoring {
  bool sigmoid = false;  // Each probability is its logit's sigmoid.
  // Optional, fp32 [1, E], with `sigmoid`: added to the probabilities for the choice alone.
  Tensor choice_bias;
  // With `sigmoid`: the choice is made within the `top_groups` runs of experts whose best two add up to most.
  // Several groups have at least two experts each.
  int groups = 1, top_groups = 1;
  float scale = 1;       // Multiplies the weights last,
  Tensor expert_scales;  // and so does this: optional, fp32 [1, E].
};

// Each token takes its k likeliest experts, the likeliest first, and in a tie the one with the lower number.
// They are k different numbers below E even if the logits are not finite.
struct Route {
  Tensor logits;            // fp32 [tokens, E]
  Tensor probabilities;     // output, fp32 [tokens, E]: the softmax. It may be logits.
  Tensor experts;           // output, i32 [tokens, k]
  Tensor weights;           // output, fp32 [tokens, k]: the chosen experts' probabilities
  bool normalizes = false;  // Divide a token's weights by their sum.
  bool is_given = false;    // `experts` is an input.
  Scoring scoring;

  int64_t bytes() const { return bytes_in(logits, probabilities, experts, weights); }
};

// For each sequence: how many of its tokens chose each expert, then each expert's summed probability.
struct RouteSums {
  Tensor probabilities, experts;  // as above
  Tensor bounds;  // i32 [sequences + 1, 1]: where each sequence starts, from 0 to tokens. Some may be empty.
  Tensor sums;    // output, fp32 [sequences, 2·E]

  int64_t bytes() const { return bytes_in(probabilities, experts); }
};

// The loss that balances the experts' load: for each sequence E·Σ f·P / layers, where f is an expert's
// assignments for each token and P its mean probability. It is summed in fp64, and each output is optional.
struct BalanceLoss {
  Tensor sums;  // as above, over whole sequences
  int64_t k = 1;
  double layers = 1;
  double gradient_scale = 0;
  Tensor loss;    // fp64 [1, 1], added to
  Tensor load;    // fp64 [1, E]: each expert's assignments are added to it
  Tensor slopes;  // fp32 [sequences, E]: gradient_scale times the loss's gradient in each summed probability

  int64_t bytes() const { return bytes_in(sums, slopes); }
};

// Gives each assignment a row. The rows are sorted by expert, and an expert's by token.
struct SortByExpert {
  Tensor experts;  // as above
  Tensor slots;    // output, i32 [tokens, k]: each assignment's row
  Tensor tokens;   // output, i32 [tokens·k, 1]: each row's token
  Tensor offsets;  // output, i32 [1, E + 1]: each expert's first row, and the end of the last

  int64_t bytes() const { return bytes_in(experts, slots, tokens); }
};

struct RouteBackward {
  Tensor probabilities, experts;  // as above
  Tensor dweights;                // fp32 [tokens, k]
  bool normalizes = false;
  Tensor bounds;  // as above; needed only with slopes
  // Optional, fp32 [sequences, E]: a further gradient of each probability of a sequence's tokens.
  Tensor slopes;
  Tensor dlogits;  // output, T [tokens, E]
  Scoring scoring;
  Tensor scale_terms;  // output if there are `expert_scales`, fp32 [tokens, E]: each token's term of their
                       // gradient

  int64_t bytes() const { return bytes_in(probabilities, experts, dweights, dlogits); }
};

// y[t] = the sum over j of weights[t, j]·rows[slots[t, j]], plus addend[t].
struct Unpermute {
  Tensor rows;     // T [tokens·k, width]
  Tensor slots;    // i32 [tokens, k]: each row's number once
  Tensor weights;  // optional, fp32 [tokens, k]; without it, ones
  Tensor addend;   // optional, as y; it may be y
  Tensor y;        // T [tokens, width]

  int64_t bytes() const { return bytes_in(rows, addend, y); }
};

struct UnpermuteBackward {
  Tensor rows, slots, weights;  // as above, all three
  Tensor dy;                    // as y
  Tensor drows;                 // as rows; it may be rows
  Tensor dweights;              // as weights

  int64_t bytes() const { return bytes_in(rows, dy, drows); }
};

}  // namespace weft::inline core
