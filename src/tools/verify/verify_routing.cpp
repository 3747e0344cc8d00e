#include "tools/verify/verify_routing.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <span>

#include "base/error.hpp"

namespace weft::tools {
namespace {

double logit_range(std::span<const float> probabilities) {
  const auto [least, most] = std::ranges::minmax(probabilities);
  return std::log(double{std::max(most, FLT_MIN)} / std::max(least, FLT_MIN));
}

// How far the first group that was left out lies behind the last that was kept. Nearer than that, two sides
// may choose from other groups.
double group_margin(std::span<const float> probabilities, const model::MoESpec& moe) {
  if (moe.top_groups >= moe.groups) return DBL_MAX;
  std::vector<double> ratings;
  for (int group = 0; group < moe.groups; ++group) {
    const auto members =
        probabilities.subspan(int64_t{group} * (moe.count / moe.groups), moe.count / moe.groups);
    std::vector<float> best(members.begin(), members.end());
    std::ranges::sort(best, std::greater());
    ratings.push_back(std::log(double{best.at(0)} * best.at(1)));
  }
  std::ranges::sort(ratings, std::greater());
  return ratings[moe.top_groups - 1] - ratings[moe.top_groups];
}

// The probabilities of the experts that only one side chose.
std::vector<float> disputed(std::span<const int32_t> a, std::span<const int32_t> b,
                            std::span<const float> probabilities) {
  std::vector<float> result;
  for (const auto& [ours, theirs] : {std::pair{a, b}, {b, a}}) {
    for (const int32_t expert : ours) {
      if (std::ranges::find(theirs, expert) == theirs.end()) result.push_back(probabilities[expert]);
    }
  }
  return result;
}

}  // namespace

std::optional<int> Flips::first_layer_beyond(double limit) const {
  const auto found = std::ranges::find_if(layer_margins, [&](double value) { return value > limit; });
  if (found == layer_margins.end()) return {};
  return static_cast<int>(found - layer_margins.begin());
}

RoutingTape::RoutingTape(const model::DecoderConfig& config, int64_t sequences, int64_t seq_len)
    : sequences_(sequences), seq_len_(seq_len), experts_(*config.moe()), layer_margins_(config.layers()) {
  int64_t layers = 0;
  for (const model::BlockSpec& block : config.blocks) {
    expert_layers_before_.push_back(layers);
    layers += block.moe() ? 1 : 0;
  }
  flipped_.resize(layers * sequences * seq_len);
  choices_.resize(flipped_.size() * experts_.top_k);
}

int64_t RoutingTape::slot(int layer, int32_t sample, int32_t offset) const {
  WEFT_ASSERT(sample >= 0 && sample < sequences_ && offset >= 0 && offset < seq_len_);
  return (expert_layers_before_[layer] * sequences_ + sample) * seq_len_ + offset;
}

model::RoutingReview RoutingTape::recorder() {
  return [this](int layer, const std::vector<int32_t>& places, const std::vector<float>& /*probabilities*/,
                std::vector<int32_t>& experts) {
    const int64_t top_k = experts_.top_k;
    for (int64_t token = 0; token < std::ssize(experts) / top_k; ++token) {
      std::copy_n(&experts[token * top_k], top_k,
                  &choices_[slot(layer, places[2 * token], places[2 * token + 1]) * top_k]);
    }
  };
}

model::RoutingReview RoutingTape::replayer() {
  return [this](int layer, const std::vector<int32_t>& places, const std::vector<float>& probabilities,
                std::vector<int32_t>& experts) {
    const int64_t top_k = experts_.top_k;
    for (int64_t token = 0; token < std::ssize(experts) / top_k; ++token) {
      const int64_t at = slot(layer, places[2 * token], places[2 * token + 1]);
      const auto recorded = std::span(choices_).subspan(at * top_k, top_k);
      const auto own = std::span(experts).subspan(token * top_k, top_k);
      const auto all = std::span(probabilities).subspan(token * experts_.count, experts_.count);
      if (const std::vector<float> between = disputed(own, recorded, all); !between.empty()) {
        flipped_[at] = true;
        // The rounding of a logit grows with the size of the logits.
        const double margin =
            std::min(logit_range(between), group_margin(all, experts_)) / std::max(1.0, logit_range(all));
        layer_margins_[layer] = std::max(layer_margins_[layer], margin);
      }
      std::ranges::copy(recorded, own.begin());
    }
  };
}

void RoutingTape::share(job::Job& job) {
  for (const Box& piece : cut_into_pieces({{0, 1}, {0, std::ssize(choices_)}})) {
    char* const bytes = reinterpret_cast<char*>(&choices_[piece.cols.begin]);
    std::ranges::copy(job.broadcast({bytes, piece.size() * sizeof(int32_t)}), bytes);
  }
  flipped_.assign(flipped_.size(), false);
  layer_margins_.assign(layer_margins_.size(), 0);
}

Flips RoutingTape::flips(job::Job& job, bool counts) const {
  Flips flips{.tokens = job.sum(counts ? std::count(flipped_.begin(), flipped_.end(), true) : 0),
              .layer_margins = job.maximum(layer_margins_)};
  flips.margin = std::ranges::max(flips.layer_margins);
  return flips;
}

}  // namespace weft::tools
