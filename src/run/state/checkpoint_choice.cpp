#include "run/state/checkpoint_choice.hpp"

#include "base/log.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"

namespace weft::run {
namespace {

// Only rank 0 reads the index, which grows with the job. Without a reader, `damage` is the first that any
// rank found.
std::optional<io::CheckpointReader> open_together(const std::filesystem::path& checkpoint,
                                                  job::HostGroup& job, io::CheckDepth depth,
                                                  std::string& damage) {
  std::string index;
  damage.clear();
  try {
    if (job.leads()) index = io::pack_index(checkpoint);
  } catch (const io::DamagedCheckpoint& error) {
    damage = error.what();
  }
  damage = job.first_message(damage);
  if (!damage.empty()) return {};
  io::CheckpointReader reader(checkpoint, job.broadcast(std::move(index)));
  damage = job.first_message(reader.find_damage(job.rank(), job.size(), depth));
  if (!damage.empty()) return {};
  return reader;
}

}  // namespace

std::optional<io::CheckpointReader> newest_whole_checkpoint(const options::Options& options,
                                                            job::HostGroup& job, io::CheckDepth depth) {
  const io::CheckpointFolder folder(options.train.out);
  if (job.leads()) folder.check_reachable();
  // Rank 0's list counts, since nodes may see a network file system differently.
  std::vector<io::SavedStep> left = job.leads() ? folder.list() : std::vector<io::SavedStep>();
  std::string damage;
  while (true) {
    const int64_t step = job.sum(left.empty() ? 0 : left.back().step + 1) - 1;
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

}  // namespace weft::run
