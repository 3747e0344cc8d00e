#include "tools/verify/verify_size.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "plan/memory_estimate.hpp"

namespace weft::tools {
namespace {

// The rest is for what the estimate leaves out: the runtime, and the buffers of the comparison.
constexpr double kUsableShare = 0.75;
constexpr int64_t kShortestSequence = 16;

struct Size {
  int layers = 0;
  int64_t seq_len = 0;
};

struct Need {
  double state = 0;
  double activations = 0;

  double total() const { return state + activations; }
};

// In bytes, on rank 0. The layout's share and the one-rank model take turns, so only their state adds up.
Need estimate(options::Options options, model::DecoderConfig config, const engine::Machine& machine,
              Size size) {
  if (size.layers < config.layers()) options.parallel.stage_layers.clear();
  config.blocks.resize(size.layers);
  options.data.seq_len = size.seq_len;
  Need need;
  const auto add = [&](const options::Options& run, const std::vector<int>& nodes) {
    const engine::Layout layout = options::plan_layout(run, config, nodes, machine.device.hints());
    const plan::MemoryEstimate memory =
        plan::estimate_memory({config, layout, run.train.global_batch, machine.device.model(), 1}, 0);
    int64_t state = 0;
    for (const Purpose purpose : {Purpose::weights, Purpose::gradients, Purpose::optimizer})
      state += memory.by_purpose.at(static_cast<size_t>(purpose));
    need.state += static_cast<double>(state);
    need.activations = std::max(need.activations, static_cast<double>(memory.worst_case_bytes - state));
  };
  add(options, machine.job.rank_info().nodes);
  add(on_one_rank(options), {0});
  return need;
}

// Every stage needs a layer, and the experts must not all be cut away.
int fewest_layers(const model::DecoderConfig& config, const engine::Layout& layout) {
  const auto sparse = std::ranges::find_if(config.blocks, &model::BlockSpec::moe);
  const int through_experts =
      sparse == config.blocks.end() ? 1 : static_cast<int>(sparse - config.blocks.begin()) + 1;
  return std::max(layout.decoder.pipeline.stages(), through_experts);
}

Size largest_that_fits(const options::Options& options, const model::DecoderConfig& config,
                       const engine::Layout& layout, const engine::Machine& machine, double memory) {
  const int least_layers = fewest_layers(config, layout);
  // Each of the ring's two chunks on a rank keeps a token for every tensor rank.
  const int64_t least_length = std::max(kShortestSequence, int64_t{2} * layout.mesh.cp * layout.mesh.tp);
  for (Size size{config.layers(), layout.decoder.seq_len};;) {
    const Need need = estimate(options, config, machine, size);
    if (need.total() <= kUsableShare * memory) return size;
    const bool can_shorten = size.seq_len > least_length;
    if (size.layers > least_layers && (need.state >= need.activations || !can_shorten)) {
      // The tables do not shrink with the layers, so no more than this many can fit.
      const auto most = static_cast<int>(size.layers * kUsableShare * memory / need.total());
      size.layers = std::clamp(most, least_layers, size.layers - 1);
    } else if (can_shorten) {
      size.seq_len = std::max(least_length, size.seq_len / 2);
    } else {
      refuse(
          "even with {} and data.seq_len={}, rank 0 needs about {} to repeat the run alone, but it has {}; "
          "use fewer pipeline stages or fewer ranks on its node, or raise --memory-gib",
          count_of(size.layers, "layer"), size.seq_len,
          format_bytes(static_cast<int64_t>(need.total() / kUsableShare)),
          format_bytes(static_cast<int64_t>(memory)));
    }
  }
}

}  // namespace

options::Options on_one_rank(options::Options options) {
  options.parallel = {};
  options.train.micro_batch = 1;
  return options;
}

std::vector<std::string> fit_to_one_rank(options::Options& options, hf::ModelSource& model,
                                         const engine::Machine& machine, int64_t memory_bytes) {
  const engine::Layout layout =
      options::plan_layout(options, model.config(), machine.job.rank_info().nodes, machine.device.hints());
  options.train.micro_batch = layout.micro_batch;  // Its default would follow the sizes that change below.
  std::vector<std::string> notes;

  // Two micro-batches for each pipeline rank show accumulation, and a schedule's steady state.
  const int64_t most_sequences = 2 * layout.micro_batch * layout.mesh.dp * layout.mesh.pp;
  if (options.train.global_batch > most_sequences) {
    notes.push_back(
        fmt::format("train.global_batch is cut from {} to {}, which is {} micro-batches for each data rank",
                    options.train.global_batch, most_sequences, 2 * layout.mesh.pp));
    options.train.global_batch = most_sequences;
  }

  const double memory = machine.job.maximum({machine.job.leads() ? static_cast<double>(memory_bytes) : 0})[0];
  const Size size = largest_that_fits(options, model.config(), layout, machine, memory);
  const std::string reason =
      fmt::format("to fit the {} of one rank", format_bytes(static_cast<int64_t>(memory)));
  if (size.layers < model.config().layers()) {
    notes.push_back(
        fmt::format("the model is cut from {} layers to {}, at its full widths, {}{}",
                    model.config().layers(), size.layers, reason,
                    options.parallel.stage_layers.empty() ? "" : "; parallel.stage_layers is dropped"));
    model.config_file.architecture.keep_layers(size.layers);
    options.parallel.stage_layers.clear();
  }
  if (size.seq_len < options.data.seq_len) {
    notes.push_back(
        fmt::format("data.seq_len is cut from {} to {}, {}", options.data.seq_len, size.seq_len, reason));
    options.data.seq_len = size.seq_len;
  }
  return notes;
}

}  // namespace weft::tools
