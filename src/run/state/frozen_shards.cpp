#include "run/state/frozen_shards.hpp"

#include "base/activity.hpp"
#include "engine/nf4.hpp"
#include "io/files.hpp"

namespace weft::run {
namespace {

// Each rank takes an equal run of the pieces, whatever the layout.
std::string write_own_part(const job::HostGroup& job, const fs::path& folder,
                           const parallel::ParameterStore& store, const std::vector<int64_t>& frozen,
                           const io::TensorSource& weights, const std::string& origin) {
  std::vector<io::PiecePlace> pieces;
  for (const int64_t id : frozen) {
    for (const Box& box : cut_into_pieces(weights.tensors()[id].whole()))
      pieces.push_back({.tensor = id, .box = box});
  }
  io::ShardWriter shard(folder, job.rank());
  std::vector<float> values;
  const Range own = part_of(std::ssize(pieces), job.size(), job.rank());
  for (const io::PiecePlace& place : std::span(pieces).subspan(own.begin, own.size())) {
    values.resize(place.box.size());
    if (place.tensor < store.parameter_count()) {
      engine::read_as_used(weights, store.spec(static_cast<parallel::ParameterId>(place.tensor)), place.box,
                           origin, values.data());
    } else {
      weights.read(weights.tensors()[place.tensor].name, place.box, values.data());
    }
    shard.write(place, values.data());
  }
  return shard.finish();
}

}  // namespace

FrozenShards::FrozenShards(job::HostGroup& job, const io::CheckpointFolder& checkpoints,
                           const parallel::ParameterStore& store, const io::TensorSource& weights,
                           const hf::ModelSource& model, bool resumes)
    : folder_(checkpoints.root() / ".frozen") {
  std::vector<int64_t> frozen;
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id) {
    if (store.spec(id).never_changes()) frozen.push_back(id);
  }
  carried_.assign(weights.tensors().begin() + store.parameter_count(), weights.tensors().end());
  for (int64_t i = 0; i < std::ssize(carried_); ++i) frozen.push_back(store.parameter_count() + i);
  if (job.leads()) remove();
  if (frozen.empty()) return;
  if (job.leads()) {
    io::make_folders(folder_);
    if (resumes && model.checkpoint()->contents().tensors == weights.tensors())
      tables_ = model.checkpoint()->leading_shards_of(frozen);
    count_ = std::ssize(tables_);
    link(model.path(), folder_);
  }
  count_ = job.sum(count_);
  if (count_ > 0) return;
  count_ = job.size();
  tables_ = job.gather(write_own_part(job, folder_, store, frozen, weights, model.path()));
  if (model.checkpoint() != nullptr) model.checkpoint()->close_shards();
}

io::Contents FrozenShards::with_carried(io::Contents contents) const {
  for (const io::TensorInfo& tensor : carried_) {
    contents.sections.front().tensors.push_back(std::ssize(contents.tensors));
    contents.tensors.push_back(tensor);
  }
  return contents;
}

// Some file systems have no hard links.
void FrozenShards::link(const fs::path& from, const fs::path& to) const {
  for (int64_t shard = 0; shard < count_; ++shard) {
    const std::string name = io::shard_file_name(shard);
    std::error_code error;
    fs::create_hard_link(from / name, to / name, error);
    if (!error) continue;
    if (!fs::copy_file(from / name, to / name, error))
      fail("cannot write {}: {}", (to / name).string(), error.message());
    io::sync_path(to / name);
    note_progress();
  }
}

std::vector<std::string> FrozenShards::put_before(const std::vector<std::string>& others,
                                                  const fs::path& folder) const {
  link(folder_, folder);
  std::vector<std::string> tables = tables_;
  tables.insert(tables.end(), others.begin(), others.end());
  return tables;
}

void FrozenShards::remove() const {
  std::error_code still_in_use;
  if (!folder_.empty()) fs::remove_all(folder_, still_in_use);
}

}  // namespace weft::run
