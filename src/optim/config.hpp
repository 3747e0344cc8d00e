// The settings of the optimiser, the learning rate and the loss scale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace weft::optim {

// Of those whose glob matches a tensor's name, the first applies.
struct ParameterGroup {
  std::string match;
  double lr_scale = 1;
  std::optional<double> weight_decay{};
};

constexpr double kMuonMomentum = 0.95;

struct OptimizerConfig {
  double lr = 3e-4;
  double beta1 = 0.9;
  double beta2 = 0.95;
  double eps = 1e-8;
  double weight_decay = 0.1;
  double clip_grad_norm = 1;
  double beta2_c = 0;
  double momentum = kMuonMomentum;
  std::vector<ParameterGroup> groups{};
};

enum class Decay : uint8_t { cosine, linear, wsd, constant };

struct ScheduleConfig {
  Decay decay = Decay::cosine;
  int64_t warmup_steps = 0;
  int64_t init_steps = 0;
  double min_lr = 0;
  int64_t decay_steps = 0;  // Of wsd's fall.
};

struct LossScaleConfig {
  double init = 0;
  double growth = 0;
  double backoff = 0;
  int64_t interval = 0;
  int64_t hysteresis = 0;
  double min = 0;
  double max = 0;
};

}  // namespace weft::optim
