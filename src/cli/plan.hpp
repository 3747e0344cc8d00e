// The parts of `weft plan`.
#pragma once

#include <optional>

#include "cli/command.hpp"
#include "plan/search.hpp"

namespace weft::cli {

// The hardware that the flags describe. It fills in train.precision, and says what it assumed.
plan::Cluster describe_cluster(const Arguments& arguments, options::Options::Train& settings, int ranks,
                               int cores);

struct Outline {
  const Arguments& arguments;
  const plan::PlanRequest& request;
  int64_t steps = 0;  // Zero is unknown.
  int64_t parameters = 0;
};

Json plan_as_json(const Outline& outline, const plan::Plan& plan);
// A table of all, and the details of the first.
std::string plans_as_text(const Outline& outline, const std::vector<plan::Plan>& plans);
// For a shell.
std::string sbatch_line(const Outline& outline, const plan::Plan& plan);
std::string mpiexec_line(const Outline& outline, const plan::Plan& plan);

// The ranks' places, shards and schedules. A large job is abridged, unless one rank is asked for.
std::string explain(const plan::PlanRequest& request, const plan::Plan& plan, std::optional<int> only_rank);

}  // namespace weft::cli
