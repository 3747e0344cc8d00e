// Reading a checkpoint. HDF5 opens the index alone. Pieces are read straight from their offsets in the
// shards, because a virtual dataset would hide a missing shard and verify nothing.
#include <algorithm>

#include "base/strings.hpp"
#include "io/checkpoint/checkpoint.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/checkpoint/checkpoint_format.hpp"

namespace weft::io {
namespace fs = std::filesystem;
using checkpoint::Index;
using checkpoint::Piece;
using checkpoint::report_damage;

namespace {

class PieceStore {
 public:
  PieceStore(fs::path folder, Index index)
      : folder_(std::move(folder)), index_(std::move(index)), verified_(index_.pieces.size()) {}
  explicit PieceStore(const fs::path& folder) : PieceStore(folder, checkpoint::read_index(folder)) {}

  const fs::path& folder() const { return folder_; }
  const Index& index() const { return index_; }
  void close_shards() { open_shards_.clear(); }

  int64_t shard_bytes() const {
    int64_t total = 0;
    for (const checkpoint::Shard& shard : index_.shards) total += shard.bytes;
    return total;
  }

  void check_sizes() const {
    for (int64_t shard = 0; shard < std::ssize(index_.shards); ++shard) open_shard(shard);
  }

  std::unique_ptr<InputFile> open_shard(int64_t shard) const {
    std::unique_ptr<InputFile> file = checkpoint::open_or_report(folder_ / checkpoint::shard_name(shard));
    const int64_t expected = index_.shards[shard].bytes;
    if (file->size() != expected) {
      report_damage(file->path(), fmt::format("it has {} bytes, and was written with {}",
                                              format_count(file->size()), format_count(expected)));
    }
    return file;
  }

  void read_verified(const InputFile& file, const Piece& piece, std::vector<float>& buffer) const {
    buffer.resize(piece.box.size());
    file.read(piece.offset, buffer.data(), piece.bytes().size());
    if (checkpoint::checksum(buffer.data(), piece.bytes().size()) == piece.checksum) return;
    report_damage(file.path(), fmt::format("a piece of /{}/{} does not match its checksum",
                                           index_.contents.sections[piece.section].name,
                                           index_.contents.tensors[piece.tensor].name));
  }

  // The given rows of a piece, in its full width, held in `buffer`. A piece is read whole only the first
  // time: a reader with another layout may come back to it for many small parts.
  const float* read_rows(const Piece& piece, Range rows, std::vector<float>& buffer) {
    constexpr size_t kMostOpenShards = 256;
    if (open_shards_.size() == kMostOpenShards && !open_shards_.contains(piece.shard)) open_shards_.clear();
    std::unique_ptr<InputFile>& file = open_shards_[piece.shard];
    if (!file) file = open_shard(piece.shard);
    const int64_t skipped = (rows.begin - piece.box.rows.begin) * piece.box.cols.size();
    const int64_t position = &piece - index_.pieces.data();
    if (!verified_[position]) {
      read_verified(*file, piece, buffer);
      verified_[position] = true;
      return buffer.data() + skipped;
    }
    constexpr int64_t kFloatBytes = sizeof(float);
    buffer.resize(rows.size() * piece.box.cols.size());
    file->read(piece.offset + skipped * kFloatBytes, buffer.data(), std::ssize(buffer) * kFloatBytes);
    return buffer.data();
  }

 private:
  fs::path folder_;
  Index index_;
  std::vector<bool> verified_;
  std::map<int64_t, std::unique_ptr<InputFile>> open_shards_;
};

// The shards, laid end to end, are cut into equal parts. A part has the pieces and frames that start in it.
void check_part(const PieceStore& store, int64_t part, int64_t parts, CheckDepth depth) {
  const Index& index = store.index();
  std::vector<std::vector<const Piece*>> by_shard(index.shards.size());
  for (const Piece& piece : index.pieces) by_shard[piece.shard].push_back(&piece);
  Range own = part_of(store.shard_bytes(), parts, part);
  std::vector<float> buffer;
  for (int64_t shard = 0; shard < std::ssize(index.shards); own = own.shifted(-index.shards[shard++].bytes)) {
    const bool reads_pieces = depth == CheckDepth::everything;
    if (own.overlap({0, reads_pieces ? index.shards[shard].bytes : 1}).empty()) continue;
    const std::unique_ptr<InputFile> file = store.open_shard(shard);
    std::ranges::sort(by_shard[shard], {}, &Piece::offset);
    std::vector<Range> data;
    for (const Piece* piece : by_shard[shard]) {
      if (reads_pieces && own.contains(piece->offset)) store.read_verified(*file, *piece, buffer);
      data.push_back(piece->bytes());
    }
    if (own.contains(0) &&
        checkpoint::checksum_around(*file, std::move(data)) != index.shards[shard].frame_checksum) {
      report_damage(file->path(), "its HDF5 structures do not match their checksum");
    }
  }
}

void check_everything(const PieceStore& store) {
  checkpoint::check_seal(store.folder());
  check_part(store, 0, 1, CheckDepth::everything);
}

// Words that recommend the checkpoint, or nothing. An error message cannot wait for terabytes to be read.
std::string recommend(const fs::path& folder) {
  constexpr int64_t kLargestCheckBytes = int64_t{16} << 30;
  try {
    const PieceStore store(folder);
    store.check_sizes();
    if (store.shard_bytes() > kLargestCheckBytes) {
      return fmt::format("the last checkpoint that has all of its files is {}", folder.string());
    }
    check_everything(store);
    return fmt::format("the last whole checkpoint is {}", folder.string());
  } catch (const InputError&) {
    return {};
  }
}

// Adds to a report of damage which earlier checkpoint of the same run would serve instead.
template <class Action>
auto advising(const fs::path& folder, const Action& action) {
  try {
    return action();
  } catch (const DamagedCheckpoint& damage) {
    for (const fs::path& earlier : checkpoints_before(folder)) {
      const std::string advice = recommend(earlier);
      if (!advice.empty()) throw DamagedCheckpoint(fmt::format("{}; {}", damage.what(), advice));
    }
    throw;
  }
}

class SectionSource final : public TensorSource {
 public:
  SectionSource(PieceStore& store, int64_t section) : store_(store), section_(section) {
    for (const int64_t tensor : covered()) tensors_.push_back(store.index().contents.tensors[tensor]);
  }

  const std::vector<TensorInfo>& tensors() const override { return tensors_; }

  void read(std::string_view name, const Box& box, float* dense_out) const override {
    const int64_t tensor = covered()[&locate(name, box) - tensors_.data()];
    std::vector<float> buffer;
    for (const Piece& piece : checkpoint::pieces_of(store_.index().pieces, section_, tensor)) {
      const Box common = piece.box.overlap(box);
      if (common.size() == 0) continue;
      const float* from =
          advising(store_.folder(), [&] { return store_.read_rows(piece, common.rows, buffer); });
      from += common.cols.begin - piece.box.cols.begin;
      float* to = dense_out + (common.rows.begin - box.rows.begin) * box.cols.size() +
                  (common.cols.begin - box.cols.begin);
      for (int64_t row = 0; row < common.rows.size(); ++row) {
        std::copy_n(from + row * piece.box.cols.size(), common.cols.size(), to + row * box.cols.size());
      }
    }
  }

 private:
  const std::vector<int64_t>& covered() const { return store_.index().contents.sections[section_].tensors; }

  PieceStore& store_;
  int64_t section_;
  std::vector<TensorInfo> tensors_;
};

}  // namespace

struct CheckpointReader::State {
  PieceStore store;
  std::map<int64_t, SectionSource> sources{};
};

CheckpointReader::CheckpointReader(const fs::path& folder)
    : state_(advising(folder, [&] { return std::make_unique<State>(State{PieceStore(folder)}); })) {}
CheckpointReader::CheckpointReader(const fs::path& folder, std::string_view packed_index)
    : state_(std::make_unique<State>(State{{folder, checkpoint::unpack_index(packed_index)}})) {}
CheckpointReader::~CheckpointReader() = default;
CheckpointReader::CheckpointReader(CheckpointReader&&) noexcept = default;
CheckpointReader& CheckpointReader::operator=(CheckpointReader&&) noexcept = default;

const fs::path& CheckpointReader::folder() const { return state_->store.folder(); }
int64_t CheckpointReader::step() const { return state_->store.index().step; }
int64_t CheckpointReader::shard_count() const { return std::ssize(state_->store.index().shards); }
const Contents& CheckpointReader::contents() const { return state_->store.index().contents; }
const Documents& CheckpointReader::documents() const { return state_->store.index().documents; }

const std::string& CheckpointReader::document(const std::string& name) const {
  if (!documents().contains(name)) refuse("the checkpoint {} holds no {}", folder().string(), name);
  return documents().at(name);
}

const TensorSource& CheckpointReader::source(std::string_view section) const {
  const std::vector<Section>& sections = contents().sections;
  const int64_t number = std::ranges::find(sections, section, &Section::name) - sections.begin();
  if (number == std::ssize(sections)) refuse("the checkpoint {} holds no /{}", folder().string(), section);
  return state_->sources.try_emplace(number, state_->store, number).first->second;
}

std::vector<std::string> CheckpointReader::leading_shards_of(
    const std::vector<int64_t>& rising_tensors) const {
  const Index& index = state_->store.index();
  const auto is_wanted = [&](const Piece& piece) {
    return piece.section == 0 && std::ranges::binary_search(rising_tensors, piece.tensor);
  };
  std::vector<std::vector<Piece>> by_shard;
  for (const Piece& piece : index.pieces) {
    if (!is_wanted(piece)) continue;
    by_shard.resize(std::max<size_t>(by_shard.size(), piece.shard + 1));
    by_shard[piece.shard].push_back(piece);
  }
  if (std::ranges::any_of(index.pieces, [&](const Piece& piece) {
        return piece.shard < std::ssize(by_shard) && !is_wanted(piece);
      }))
    return {};
  std::vector<std::string> tables(by_shard.size());
  for (size_t shard = 0; shard < tables.size(); ++shard)
    tables[shard] = checkpoint::pack_table(index.shards[shard], by_shard[shard]);
  return tables;
}

void CheckpointReader::close_shards() const { state_->store.close_shards(); }

void CheckpointReader::check_sizes() const {
  advising(folder(), [&] { state_->store.check_sizes(); });
}

void CheckpointReader::check() const {
  check_sizes();
  advising(folder(), [&] { check_everything(state_->store); });
}

std::string pack_index(const fs::path& folder) {
  const Index index = checkpoint::read_index(folder);
  checkpoint::check_seal(folder);
  return checkpoint::pack_index(index);
}

std::string CheckpointReader::find_damage(int64_t part, int64_t parts, CheckDepth depth) const {
  try {
    check_part(state_->store, part, parts, depth);
    return {};
  } catch (const DamagedCheckpoint& damage) {
    return damage.what();
  }
}

}  // namespace weft::io
