// The decoder's backward pass against its own forward pass.
#include "model/decoder.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "cpu/cpu_device.hpp"
#include "data/sampling/dataset.hpp"
#include "engine/state_transfer.hpp"
#include "hf/families.hpp"
#include "support/tiny_models.hpp"

namespace weft {
namespace {

std::vector<float> values_of(Device& device, const Tensor& tensor) {
  std::vector<float> values(tensor.size());
  device.download(tensor, values.data());
  return values;
}

// Moving a tensor a little way along its gradient must change the loss by that gradient's length.
TEST(Decoder, every_gradient_matches_a_finite_difference) {
  const std::unique_ptr<Device> device = make_cpu_device(1);
  parallel::Mesh mesh({}, 0, nullptr);
  const data::Dataset data(test::random_documents(), {.seq_len = 19, .keeps_documents_apart = true});
  const std::vector<model::MicroBatch> batch = data::sample_batch(data, {0, 3}, {.micro_batch = 2});
  // The padding row moves the loss, but by definition has no gradient.
  std::map<std::string, model::DecoderConfig> configs;
  for (const std::string& family : test::tiny_families())
    configs[family] = hf::read_decoder_config(test::tiny_config(family, R"({"pad_token_id": null})"));
  for (model::BlockSpec& block : (configs["norms after"] = configs["mixtral"]).blocks) {
    block.after_attention = std::exchange(block.before_attention, {});
    block.after_mlp = std::exchange(block.before_mlp, {});
  }
  for (model::BlockSpec& block : (configs["norms on both sides"] = configs["gpt2"]).blocks) {
    block.after_attention = {"ln_3", 1e-5F, true};
    block.after_mlp = {"ln_4", 1e-5F, true};
  }
  for (const auto& [family, config] : configs) {
    model::Decoder decoder(*device, mesh, config, {.seq_len = 19}, {});
    engine::draw_fresh_weights(*device, decoder.store(), 1);
    // The routing stays as it first was, since a flipped choice is a jump and not a slope.
    std::map<std::pair<int, int32_t>, std::vector<int32_t>> first_choices;
    const model::RoutingReview keep = [&](int layer, const auto& places, const auto& /*probabilities*/,
                                          auto& experts) {
      experts = first_choices.try_emplace({layer, places[0]}, experts).first->second;
    };
    const auto loss = [&] {
      model::NextTokenLoss objective;
      parallel::Metrics metrics(*device, {objective.metrics(), decoder.metrics()});
      decoder.train({.objective = &objective,
                     .metrics = &metrics,
                     .dropout_key = 5,
                     .aux_loss_scale = 30,
                     .review_routing = keep},
                    batch);
      metrics.sum_over(mesh.world());
      metrics.download();
      const model::MoESpec* moe = decoder.config().moe();
      return metrics["loss"][0] +
             (moe != nullptr ? 30 * moe->aux_loss_coefficient * metrics["aux_loss"][0] : 0);
    };
    for (const parallel::Piece& piece : decoder.store().buckets().held_pieces()) {
      if (decoder.store().spec(piece.id).role == parallel::Role::buffer) continue;
      loss();
      const Tensor master = piece.in(decoder.store().weights().masters());
      const std::vector<float> weights = values_of(*device, master);
      const std::vector<float> gradient = values_of(*device, piece.in(decoder.store().gradients().reduced()));
      double length = 0;
      for (const float value : gradient) length = std::hypot(length, value);
      const auto loss_at = [&](double distance) {
        std::vector<float> moved = weights;
        for (size_t i = 0; i < moved.size(); ++i)
          moved[i] += static_cast<float>(distance * gradient[i] / length);
        device->upload(moved.data(), master);
        return loss();
      };
      // fp32 leaves about 2e-5 in the summed loss, and so 5e-3 in the quotient; curvature adds under 1%.
      constexpr double kStep = 2e-3;
      const double slope = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
      EXPECT_NEAR(slope, length, 5e-3 + 1e-2 * length)
          << family << " " << decoder.store().spec(piece.id).name;
      loss_at(0);
    }
  }
}

}  // namespace
}  // namespace weft
