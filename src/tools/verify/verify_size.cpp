#include "tools/verify/verify_size.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/strings.hpp"

namespace weft::tools {
namespace {

// The rest is for what the estimate leaves out: the runtime, buffers and fragmentation.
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

// In bytes, on rank 0. It takes no credit for ZeRO, expert parallelism or recomputation.
Need estimate(const model::DecoderConfig& config, const engine::Layout& layout, const DeviceHints& hints,
              Size size) {
  const auto width = static_cast<double>(config.hidden_size);
  const auto vocabulary = static_cast<double>(config.vocab_size);
  const double attention =
      2.0 * (config.blocks.front().attention.heads + config.blocks.front().attention.kv_heads) *
      config.blocks.front().attention.head_dim;
  const double matrices = config.blocks.front().one_mlp().gate ? 3 : 2;
  double in_blocks = 0;
  double per_token = 0;
  for (int layer = 0; layer < size.layers; ++layer) {
    const bool sparse = config.blocks[layer].moe();
    const double hidden = matrices * static_cast<double>(config.blocks[layer].one_mlp().intermediate_size);
    in_blocks += width * (attention + hidden * (sparse ? config.experts() : 1));
    per_token += 4 * width + 2 * attention + (sparse ? config.moe()->top_k * (hidden + 3 * width) : hidden);
  }
  const double tables = width * (vocabulary * (config.tied_head ? 1 : 2) +
                                 static_cast<double>(config.learned_positions() ? config.max_positions : 0));
  const parallel::MeshShape& mesh = layout.mesh;
  const double parameters = in_blocks + tables + (in_blocks / mesh.pp + tables) / mesh.tp;
  // One sequence for the one-rank model or the layout's share, since they take turns. A pipeline may hold all
  // its micro-batches at once.
  const double sequences =
      std::max(1.0, static_cast<double>(layout.micro_batch) * (mesh.pp > 1 ? 2 : 1) / mesh.cp);
  const double tokens = sequences * static_cast<double>(size.seq_len);
  const auto element = static_cast<double>(size_of(layout.store.compute_type));
  const double logits = 2 * std::min(static_cast<double>(hints.logits_bytes), 4 * tokens * vocabulary);
  // Master weights, gradients and two moments in fp32, and perhaps rounded weights.
  return {parameters * (element == 4 ? 16 : 18), tokens * per_token * element + logits};
}

// Every stage needs a layer, and the experts must not all be cut away.
int fewest_layers(const model::DecoderConfig& config, const engine::Layout& layout) {
  const auto sparse = std::ranges::find_if(config.blocks, &model::BlockSpec::moe);
  const int through_experts =
      sparse == config.blocks.end() ? 1 : static_cast<int>(sparse - config.blocks.begin()) + 1;
  return std::max(layout.decoder.pipeline.stages(), through_experts);
}

Size largest_that_fits(const model::DecoderConfig& config, const engine::Layout& layout,
                       const DeviceHints& hints, double memory) {
  const int least_layers = fewest_layers(config, layout);
  // Each of the ring's two chunks on a rank keeps a token for every tensor rank.
  const int64_t least_length = std::max(kShortestSequence, int64_t{2} * layout.mesh.cp * layout.mesh.tp);
  for (Size size{config.layers(), layout.decoder.seq_len};;) {
    const Need need = estimate(config, layout, hints, size);
    if (need.total() <= kUsableShare * memory) return size;
    const bool can_shorten = size.seq_len > least_length;
    if (size.layers > least_layers && (need.state >= need.activations || !can_shorten)) {
      --size.layers;
    } else if (can_shorten) {
      size.seq_len = std::max(least_length, size.seq_len / 2);
    } else {
      refuse(
          "even with {} layer{} and data.seq_len={}, rank 0 needs about {} to repeat the run alone, but it "
          "has {}; "
          "use fewer pipeline stages or fewer ranks on its node, or raise --memory-gib",
          size.layers, size.layers == 1 ? "" : "s", size.seq_len,
          format_bytes(static_cast<int64_t>(need.total() / kUsableShare)),
          format_bytes(static_cast<int64_t>(memory)));
    }
  }
}

}  // namespace

std::vector<std::string> fit_to_one_rank(options::Options& options, hf::ModelSource& model,
                                         const engine::Machine& machine, int64_t memory_bytes) {
  const DeviceHints hints = machine.device.hints();
  const engine::Layout layout =
      options::plan_layout(options, model.config(), machine.job.rank_info().nodes, hints);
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
  const Size size = largest_that_fits(model.config(), layout, hints, memory);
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
