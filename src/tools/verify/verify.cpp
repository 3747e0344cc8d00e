#include "tools/verify/verify.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "plan/auto_layout.hpp"
#include "run/inputs.hpp"
#include "run/run_setup.hpp"
#include "tools/verify/verify_routing.hpp"
#include "tools/verify/verify_size.hpp"
#include "tools/verify/verify_tensors.hpp"

namespace weft::tools {
namespace {

struct Limits {
  double loss, gradient, routing_margin;
};

// In fp32 the two sides differ in the order of long sums, which is worth up to thousands of roundings of
// 2^-24. In 16 bits they round activations at different places, which is worth up to some tens of roundings:
// 2^-8 in bf16 and 2^-11 in fp16. A loss is a mean over tokens, in which most of that cancels.
Limits limits_for(const engine::Layout& layout, DeviceKind device) {
  const DType precision = layout.store.compute_type;
  // FP8 magnifies those only if a token's sums change their order, as a GPU's do with the micro-batch.
  if (layout.store.fp8 && (layout.mesh.tp > 1 || layout.mesh.cp > 1 || device != DeviceKind::cpu))
    return {.loss = 0.02, .gradient = 0.5, .routing_margin = 0.5};
  if (precision == DType::bf16) return {.loss = 4e-3, .gradient = 0.2, .routing_margin = 0.1};
  if (precision == DType::fp16) return {.loss = 5e-4, .gradient = 0.03, .routing_margin = 0.02};
  return {.loss = 1e-5, .gradient = 2e-4, .routing_margin = 2e-4};
}

// Larger updates can saturate every softmax, and such a model magnifies rounding without bound.
constexpr double kMostLearningRate = 1e-3;

void limit_learning_rate(options::Options& options, std::vector<std::string>& notes) {
  const double highest = std::max(options.optimizer.lr, options.schedule.min_lr);
  if (highest <= kMostLearningRate) return;
  notes.push_back(fmt::format("the learning rate is lowered from {} to {}", highest, kMostLearningRate));
  options.optimizer.lr *= kMostLearningRate / highest;
  options.schedule.min_lr *= kMostLearningRate / highest;
}

double relative_error(double got, double want) { return got == want ? 0 : std::abs((got - want) / want); }

void record(Deviation& worst, double error, int64_t step) {
  if (std::isnan(error)) error = INFINITY;
  if (worst.step > 0 && error <= worst.error) return;
  worst.error = error;
  worst.step = step;
}

// The run on rank 0 alone.
class OneRank {
 public:
  OneRank(options::Options options, const hf::ModelSource& model, const engine::TrainerConfig& config,
          Device& device)
      : options_(on_one_rank(std::move(options))),
        session_({*job_, device},
                 options::plan_layout(options_, model.config(), job_->rank_info().nodes, device.hints()),
                 model, config, {.skip = options_.data.skip}) {}

  run::Session& session() { return session_; }
  engine::StepResult step(const data::Dataset& data) { return session_.step(data, progress_); }

 private:
  std::unique_ptr<job::Job> job_ = job::make_solo_job();
  options::Options options_;
  run::Session session_;
  run::Progress progress_;
};

class Comparison {
 public:
  Comparison(const options::Options& options, const hf::ModelSource& model, const engine::Layout& layout,
             const engine::TrainerConfig& config, const engine::Machine& machine, Verdict& verdict)
      : options_(options),
        job_(machine.job),
        verdict_(verdict),
        limits_(limits_for(layout, machine.device.model().kind)),
        session_(machine, layout, model, config, {.skip = options.data.skip}) {
    if (job_.leads()) alone_.emplace(options, model, config, machine.device);
    const parallel::ParameterStore& store = session_.decoder().store();
    for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id) {
      if (store.spec(id).frozen) continue;
      trained_.push_back(id);
      verdict_.gradients.push_back({store.spec(id).name, limits_.gradient});
    }
    if (model.config().experts() == 0) return;
    routing_.emplace(model.config(), options.train.global_batch, layout.decoder.sample_tokens());
    if (alone_) alone_->session().trainer().review_routing(routing_->recorder());
    session_.trainer().review_routing(routing_->replayer());
  }

  // DPO's, for the pairs of the first steps.
  void take_reference(const data::Dataset& data, int64_t steps) {
    const int64_t count =
        run::SkipList(options_.data.skip, options_.train.global_batch).advanced_to(steps, {}).sequences_taken;
    const auto pair_of = [&](int64_t number) { return data.sequence(number); };
    if (alone_) alone_->session().take_reference(pair_of, count);
    session_.take_reference(pair_of, count);
  }

  void step(const data::Dataset& data) {
    parallel::ParameterStore& store = session_.decoder().store();
    parallel::ParameterStore* reference = alone_ ? &alone_->session().decoder().store() : nullptr;
    // Adam turns a rounding in a small gradient into a whole update. For the first step each side has loaded
    // or drawn its own weights, so that this is checked too.
    if (progress_.step > 0) copy_weights(job_, store, reference);
    const engine::StepResult want = alone_ ? alone_->step(data) : engine::StepResult{};
    if (routing_) routing_->share(job_);
    const engine::StepResult got = session_.step(data, progress_);
    if (routing_) judge_routing(data);
    const std::vector<double> errors =
        gradient_errors(job_, {&store, got.loss_scale}, {reference, want.loss_scale});
    if (alone_) judge(got, want, errors);
    verdict_.problem = job_.broadcast(verdict_.problem);
  }

 private:
  void record_total(const std::string& name, double error, double limit) {
    std::vector<Deviation>& totals = verdict_.totals;
    const auto found = std::ranges::find(totals, name, &Deviation::name);
    record(found == totals.end() ? totals.emplace_back(Deviation{name, limit}) : *found, error,
           progress_.step);
  }

  void judge_routing(const data::Dataset& data) {
    int64_t tokens = 0;
    for (int64_t back = 1; back <= options_.train.global_batch; ++back)
      tokens += std::ssize(data.sequence(progress_.sequences_taken - back).ids);
    const Flips flips = routing_->flips(job_, session_.decoder().mesh().place().tp == 0);
    verdict_.routed_tokens += routing_->routed_tokens(tokens);
    verdict_.flipped_tokens += flips.tokens;
    record_total("routing margin", flips.margin, limits_.routing_margin);
    first_flipped_layer_ = flips.first_layer_beyond(limits_.routing_margin);
  }

  void judge(const engine::StepResult& got, const engine::StepResult& want,
             const std::vector<double>& errors) {
    // A loss near zero is a difference of logits that are not, so its rounding does not shrink with it.
    record_total("loss", std::abs(got.loss - want.loss) / std::max(1.0, want.loss), limits_.loss);
    if (routing_)
      record_total("aux_loss", relative_error(got.sums.at("aux_loss")[0], want.sums.at("aux_loss")[0]),
                   limits_.loss);
    record_total("grad_norm", relative_error(got.grad_norm, want.grad_norm), limits_.gradient);
    for (size_t i = 0; i < trained_.size(); ++i)
      record(verdict_.gradients[i], errors[trained_[i]], progress_.step);
    verdict_.problem =
        want.skipped
            ? fmt::format("step {} cannot be compared: even on one rank its loss or gradient is not finite",
                          progress_.step)
            : disagreement();
  }

  std::string disagreement() const {
    std::vector<std::string> faults;
    const auto add = [&](std::string_view kind, const Deviation& found) {
      faults.push_back(
          fmt::format("{}{} (error {:.1e}, limit {:.0e})", kind, found.name, found.error, found.limit));
    };
    const auto first = std::ranges::find_if(verdict_.gradients, &Deviation::disagrees);
    if (first != verdict_.gradients.end()) add("the gradient of ", *first);
    for (const Deviation& total : verdict_.totals) {
      if (total.disagrees()) add("", total);
    }
    if (faults.empty()) return {};
    const std::string routing =
        first_flipped_layer_
            ? fmt::format("; layer {} is the first to choose other experts", *first_flipped_layer_)
            : "";
    return fmt::format("at step {} the layout disagrees with one rank in {}{}", progress_.step,
                       fmt::join(faults, ", "), routing);
  }

  const options::Options& options_;
  job::Job& job_;
  Verdict& verdict_;
  Limits limits_;
  std::vector<parallel::ParameterId> trained_;
  std::optional<RoutingTape> routing_;
  std::optional<int> first_flipped_layer_;
  run::Session session_;
  run::Progress progress_;
  std::optional<OneRank> alone_;
};

}  // namespace

Verdict verify(options::Options options, const VerifyOptions& request, const engine::Machine& machine) {
  run::check_complete(options);
  options.monitor.trace = false;
  hf::ModelSource model = run::open_model(options, {});
  options =
      plan::choose_settings(options, model.config(), machine);  // For the run as it is given, before any cut.
  const bool offloads = std::exchange(options.optimizer.offload, false);
  Verdict verdict{.notes = fit_to_one_rank(options, model, machine, request.memory_bytes)};
  if (offloads) verdict.notes.emplace_back("optimizer.offload is off, since it changes no gradient");
  limit_learning_rate(options, verdict.notes);
  const engine::Layout layout =
      options::plan_layout(options, model.config(), machine.job.rank_info().nodes, machine.device.hints());
  const data::Dataset data = run::open_training_data(options, model);
  engine::TrainerConfig config = options::trainer_config(
      options, layout, options::steps_of_run(options, [&] { return data.sequences_per_epoch(); }));
  config.steps = std::max(config.steps, request.steps);
  verdict.subject = fmt::format(
      "{} against one rank, in {} on {}: {} with {}, {} x {} tokens a step", engine::describe(layout),
      options.train.precision, machine.device.description(), model.config().family,
      count_of(model.config().layers(), "layer"), options.train.global_batch, options.data.seq_len);

  Comparison comparison(options, model, layout, config, machine, verdict);
  if (layout.decoder.takes_pairs) comparison.take_reference(data, request.steps);
  for (int64_t step = 1; step <= request.steps && verdict.problem.empty(); ++step) {
    comparison.step(data);
    if (machine.job.leads()) log_line(fmt::format("compared step {} of {}", step, request.steps));
  }
  return verdict;
}

std::string format_verdict(const Verdict& verdict) {
  std::string text = verdict.subject + "\n";
  for (const std::string& note : verdict.notes) text += fmt::format("note: {}\n", note);
  text += fmt::format("\n{:>11}{:>8}{:>6}  of\n", "worst error", "limit", "step");
  for (const std::vector<Deviation>* list : {&verdict.totals, &verdict.gradients}) {
    for (const Deviation& row : *list) {
      text += fmt::format("{:>11.1e}{:>8.0e}{:>6}  {}{}\n", row.error, row.limit, row.step, row.name,
                          row.disagrees() ? "  DISAGREES" : "");
    }
  }
  text += '\n';
  if (verdict.routed_tokens > 0) {
    text += fmt::format("{} of {} routing choices flipped; the layout replayed those of one rank\n",
                        format_count(verdict.flipped_tokens), format_count(verdict.routed_tokens));
  }
  return text + (verdict.problem.empty() ? "the layout agrees with one rank" : verdict.problem) + "\n";
}

}  // namespace weft::tools
