#include "train/state/checkpoint_choice.hpp"

#include "core/log.hpp"
#include "io/weights/checkpoint_folder.hpp"

namespace weft {
namespace {

// Only rank 0 reads the index, which grows with the job. Without a reader, `damage` is the first that any
// rank found.
std::optional<CheckpointReader> open_together(const std::filesystem::path& checkpoint, Job& job,
                                              CheckDepth depth, std::string& damage) {
  std::string index;
  damage.clear();
  try {
    if (job.leads()) index = pack_index(checkpoint);
  } catch (const DamagedCheckpoint& error) {
    damage = error.what();
  }
  damage = job.first_message(damage);
  if (!damage.empty()) return {};
  CheckpointReader reader(checkpoint, job.broadcast(std::move(index)));
  damage = job.first_message(reader.find_damage(job.rank(), job.size(), depth));
  if (!damage.empty()) return {};
  return reader;
}

}  // namespace

std::optional<CheckpointReader> newest_whole_checkpoint(const Options& options, Job& job, CheckDepth depth) {
  const CheckpointFolder folder(options.train.out);
  if (job.leads()) folder.check_reachable();
  // Rank 0's list counts, since nodes may see a network file system differently.
  std::vector<SavedStep> left = job.leads() ? folder.list() : std::vector<SavedStep>();
  std::string damage;
  while (true) {
    const int64_t step = std::stoll(job.broadcast(std::to_string(left.empty() ? -1 : left.back().step)));
    if (step < 0) break;
    if (job.leads()) {
      left.pop_back();
      if (!damage.empty()) log_line(fmt::format("warning: {}; going back to step {}", damage, step));
    }
    if (auto reader = open_together(folder.path_of(step), job, depth, damage)) return reader;
  }
  if (damage.empty()) return {};
  refuse(
      "{}, and the run has no whole checkpoint; restore one from a copy, or give another train.out to start "
      "over",
      damage);
}

}  // namespace weft
