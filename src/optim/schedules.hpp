// The learning rate and beta2 over a run. Steps and updates count from 1.
#pragma once

#include "optim/config.hpp"

namespace weft::optim {

double learning_rate(const ScheduleConfig& schedule, double peak, int64_t step, int64_t total_steps);
double beta2_at(const OptimizerConfig& optimizer, int64_t update);

}  // namespace weft::optim
