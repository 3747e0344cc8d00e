// weft plan --explain: where each rank sits, what it holds, and what it does in a step.
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/strings.hpp"
#include "cli/plan.hpp"
#include "model/attention/attention_core.hpp"

namespace weft::cli {
namespace {

constexpr int kMostRanksShown = 64;
constexpr int64_t kMostActionsShown = 64;
constexpr int64_t kMostMicroBatchesListed = 4096;

std::string format_span(Range range) {
  if (range.empty()) return "none";
  return range.size() == 1 ? std::to_string(range.begin) : fmt::format("{}-{}", range.begin, range.end - 1);
}

std::string layers_of(const engine::Layout& layout, int pipeline_rank) {
  const parallel::PipelineShape& shape = layout.decoder.pipeline;
  const std::vector<int>& counts = layout.decoder.stage_layers;
  std::vector<std::string> spans;
  for (int chunk = 0; chunk < shape.chunks; ++chunk) {
    const int stage = shape.stage_of(pipeline_rank, chunk);
    const int first = std::reduce(counts.begin(), counts.begin() + stage);
    if (stage == 0) spans.emplace_back("embedding");
    spans.push_back(format_span({first, first + counts[stage]}));
    if (stage + 1 == shape.stages()) spans.emplace_back("head");
  }
  return fmt::format("{}", fmt::join(spans, ","));
}

// Each column's heading and this rank's cell.
std::vector<std::pair<std::string, std::string>> shards_of(const plan::PlanRequest& request,
                                                           const engine::Layout& layout, int rank) {
  const model::DecoderConfig& model = request.model;
  const parallel::MeshShape& mesh = layout.mesh;
  const parallel::MeshPlace place = parallel::place_of(rank, mesh);
  std::vector<std::pair<std::string, std::string>> cells;
  for (const auto& [heading, index] : {std::pair{"rank", rank},
                                       {"node", rank / request.cluster.ranks_per_node},
                                       {"pp", place.pp},
                                       {"dp", place.dp},
                                       {"sp", place.cp},
                                       {"tp", place.tp}}) {
    cells.emplace_back(heading, std::to_string(index));
  }
  const auto add_part = [&](const char* heading, int64_t count, int parts, int index) {
    cells.emplace_back(heading, format_span(part_of(count, parts, index)));
  };
  if (layout.store.exact) {
    cells.emplace_back("micro-batches", fmt::format("{} of every {}", place.dp, mesh.dp));
  } else {
    add_part("sequences", request.options.train.global_batch, mesh.dp, place.dp);
  }
  if (const int in_ring = place.cp / mesh.ulysses; mesh.cp > 1) {
    cells.emplace_back("sequence chunks",
                       fmt::format("{},{} of {}", in_ring, 2 * mesh.ring() - 1 - in_ring, 2 * mesh.ring()));
  }
  if (mesh.ulysses > 1)
    cells.emplace_back("ulysses part", fmt::format("{} of {}", place.cp % mesh.ulysses, mesh.ulysses));
  if (layout.decoder.plan.splits_heads()) {
    const model::BlockSpec& block = model.blocks.back();
    const model::HeadShare heads(block.attention, layout.decoder.plan, mesh.tp, place.tp);
    cells.emplace_back("heads", format_span(heads.queries));
    cells.emplace_back("kv heads", format_span(heads.keys));
    add_part("mlp", (model.moe() != nullptr ? model.moe()->expert : block.one_mlp()).intermediate_size,
             mesh.tp, place.tp);
    add_part("vocabulary", model.vocab_size, mesh.tp, place.tp);
  } else if (mesh.tp > 1) {
    cells.emplace_back("part of each matrix", fmt::format("{} of {}", place.tp, mesh.tp));
  }
  if (model.experts() > 0) add_part("experts", model.experts(), mesh.ep, place.dp % mesh.ep);
  if (layout.store.zero > 0) {
    cells.emplace_back("zero shard", fmt::format("{} of {}", (place.dp * mesh.cp + place.cp) % mesh.zero_size,
                                                 mesh.zero_size));
  }
  cells.emplace_back("layers", layers_of(layout, place.pp));
  return cells;
}

// Of a large job: the start of the first pipeline rank's, and the first of each later one's.
std::vector<int> ranks_to_show(const parallel::MeshShape& mesh) {
  const int per_stage = mesh.tp * mesh.replicas();
  std::vector<int> ranks;
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    if (mesh.ranks() <= kMostRanksShown || rank < kMostRanksShown / 4 || rank % per_stage == 0 ||
        rank + 1 == mesh.ranks())
      ranks.push_back(rank);
  }
  return ranks;
}

std::string format_actions(const std::vector<parallel::Action>& actions, const parallel::PipelineShape& shape,
                           bool abridges) {
  std::vector<std::string> words;
  for (int64_t i = 0; i < std::ssize(actions); ++i) {
    if (const int64_t skipped = std::ssize(actions) - kMostActionsShown;
        abridges && skipped > 0 && i == kMostActionsShown / 2) {
      words.push_back(fmt::format("... {} more ...", format_count(skipped)));
      i += skipped;
    }
    const auto [kind, stage, micro_batch] = actions[i];
    words.push_back(fmt::format("{}{}{}", "FBIW"[static_cast<int>(kind)], micro_batch,
                                shape.chunks > 1 ? fmt::format("@{}", stage) : ""));
  }
  return fmt::format("{}", fmt::join(words, " "));
}

std::string schedules_of(const plan::PlanRequest& request, const engine::Layout& layout,
                         std::optional<int> only_rank) {
  const parallel::PipelineShape& shape = layout.decoder.pipeline;
  const int64_t micro_batches = plan::micro_batches_of(layout, request.options.train.global_batch);
  const int64_t listed = std::min(micro_batches, kMostMicroBatchesListed);
  std::string text = fmt::format(
      "Schedules{}. F is forward and B backward, or I for its input and W for its weights; then the "
      "micro-batch{}.\n",
      listed < micro_batches ? fmt::format(", as if there were only {} micro-batches", listed) : "",
      shape.chunks > 1 ? ", and @ the stage" : "");
  const parallel::Actions actions = parallel::training_actions(shape, static_cast<int>(listed));
  const int64_t per_stage = layout.mesh.ranks() / shape.ranks;
  for (int rank = 0; rank < shape.ranks; ++rank) {
    const Range ranks = Range{0, per_stage}.shifted(rank * per_stage);
    if (only_rank && !ranks.contains(*only_rank)) continue;
    text += fmt::format("  rank{} {}: {}\n", per_stage == 1 ? "" : "s", format_span(ranks),
                        format_actions(actions[rank], shape, !only_rank));
  }
  return text;
}

}  // namespace

std::string explain(const plan::PlanRequest& request, const plan::Plan& plan, std::optional<int> only_rank) {
  const parallel::MeshShape& mesh = plan.layout.mesh;
  const std::vector<int> ranks = only_rank ? std::vector{*only_rank} : ranks_to_show(mesh);
  std::vector<std::vector<std::string>> rows(1);
  for (const int rank : ranks) {
    rows.emplace_back();
    for (const auto& [heading, cell] : shards_of(request, plan.layout, rank)) {
      if (rows.size() == 2) rows.front().push_back(heading);
      rows.back().push_back(cell);
    }
  }
  const bool is_abridged = !only_rank && std::ssize(ranks) < mesh.ranks();
  return fmt::format("Places and shards, where rank = ((pp*{} + dp)*{} + sp)*{} + tp.{}\n{}\n{}", mesh.dp,
                     mesh.cp, mesh.tp, is_abridged ? " --explain-rank shows any that is left out." : "",
                     format_columns(rows), schedules_of(request, plan.layout, only_rank));
}

}  // namespace weft::cli
