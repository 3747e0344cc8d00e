// Reading a checkpoint. HDF5 opens the index alone. Pieces are read straight from their offsets in the
// shards, because a virtual dataset would hide a missing shard and verify nothing.
#include <algorithm>

#include "base/json.hpp"
#include "base/strings.hpp"
#include "io/checkpoint/checkpoint.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/checkpoint/checkpoint_format.hpp"

namespace weft::io {
namespace fs = std::filesystem;
using checkpoint::Piece;
using hdf5::Object;

namespace {

[[noreturn]] void report_damage(const fs::path& file, std::string_view what) {
  throw DamagedCheckpoint(fmt::format("{} is damaged: {}", file.string(), what));
}

// A file that is there but may not be read is not damage, so that nobody falls back past it.
std::unique_ptr<InputFile> open_part(const fs::path& path) {
  std::error_code error;
  if (fs::status(path, error).type() == fs::file_type::not_found) {
    throw DamagedCheckpoint(fmt::format("{} is missing, so its checkpoint is damaged", path.string()));
  }
  return std::make_unique<InputFile>(path);
}

struct Index {
  int64_t step = 0;
  std::vector<TensorInfo> tensors;
  std::vector<checkpoint::Shard> shards;
  std::vector<Piece> pieces;
  Documents documents;

  int64_t shard_bytes() const {
    int64_t total = 0;
    for (const checkpoint::Shard& shard : shards) total += shard.bytes;
    return total;
  }
};

class IndexParser {
 public:
  IndexParser(fs::path path, int64_t file_bytes)
      : path_(std::move(path)), file_bytes_(file_bytes), file_(hdf5::open_file(path_)) {}

  Index parse() const {
    const int64_t version = hdf5::read_attribute(file_, "format_version");
    if (version > kCheckpointFormatVersion) {
      refuse("{} has format_version {}, and this weft reads up to {}; use a newer weft", path_.string(),
             version, kCheckpointFormatVersion);
    }
    Index index{.step = hdf5::read_attribute(file_, "step"),
                .tensors = read_tensors(),
                .shards = read<std::vector<checkpoint::Shard>>("/layout/shards", checkpoint::shard_type()),
                .pieces = read<std::vector<Piece>>("/layout/pieces", checkpoint::piece_type())};
    for (const std::string& name : hdf5::list_group(Object(H5Gopen2(file_, "documents", H5P_DEFAULT)))) {
      index.documents[name] = read<std::string>("/documents/" + name, H5T_STD_U8LE);
    }
    validate(index);
    return index;
  }

 private:
  template <class Records>
  Records read(const std::string& name, hid_t type) const {
    constexpr int64_t kRecordBytes = sizeof(typename Records::value_type);
    const Object dataset(H5Dopen2(file_, name.c_str(), H5P_DEFAULT));
    const int64_t count = hdf5::check(H5Sget_simple_extent_npoints(Object(H5Dget_space(dataset))));
    if (count > file_bytes_ / kRecordBytes) report_damage(path_, name + " is larger than the file");
    Records records(count, typename Records::value_type{});
    hdf5::check(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, records.data()));
    if (checkpoint::checksum(records.data(), count * kRecordBytes) !=
        hdf5::read_attribute(dataset, "checksum")) {
      report_damage(path_, name + " does not match its checksum");
    }
    return records;
  }

  std::vector<TensorInfo> read_tensors() const {
    std::vector<TensorInfo> tensors;
    const Json list = Json::parse(read<std::string>("/layout/tensors", H5T_STD_U8LE), path_.string());
    for (const Json& entry : list.items()) {
      TensorInfo& tensor = tensors.emplace_back(TensorInfo{.name = entry.get_string("name")});
      for (const Json& extent : entry.at("shape").items()) tensor.shape.push_back(extent.as_int());
    }
    return tensors;
  }

  // After this, no sum or product of the index's numbers overflows.
  void check_magnitudes(const Index& index) const {
    constexpr int64_t kMost = int64_t{1} << 56;
    for (const TensorInfo& tensor : index.tensors) {
      int64_t elements = 1;
      for (const int64_t extent : tensor.shape) {
        if (extent < 0 || extent > kMost / elements) report_damage(path_, "a tensor has an impossible shape");
        elements *= std::max<int64_t>(extent, 1);
      }
    }
    int64_t bytes = 0;
    for (const checkpoint::Shard& shard : index.shards) {
      if (shard.bytes < 0 || shard.bytes > kMost - bytes)
        report_damage(path_, "a shard has an impossible size");
      bytes += shard.bytes;
    }
    for (const Piece& piece : index.pieces) {
      if (piece.offset < 0 || piece.offset > bytes) report_damage(path_, "a piece lies outside the shards");
    }
  }

  void validate(Index& index) const {
    check_magnitudes(index);
    checkpoint::sort_pieces(index.pieces);
    const std::string fault = checkpoint::find_coverage_fault(index.pieces, index.tensors);
    if (!fault.empty()) report_damage(path_, fault);
    for (const Piece& piece : index.pieces) {
      const bool in_a_shard = Range{0, std::ssize(index.shards)}.contains(piece.shard) &&
                              piece.box.size() <= kPieceElements &&
                              piece.bytes().overlap({0, index.shards[piece.shard].bytes}) == piece.bytes();
      if (!in_a_shard) report_damage(path_, "a piece lies outside the shards");
    }
  }

  fs::path path_;
  int64_t file_bytes_;
  Object file_;
};

Index read_index(const fs::path& path) {
  const auto lock = hdf5::lock_library();
  try {
    return IndexParser(path, open_part(path)->size()).parse();
  } catch (const hdf5::Error& error) {
    report_damage(path, error.what());
  }
}

// The records of `pack_index`: each list is its length in bytes, and then its elements.
template <class List>
void pack_list(const List& list, std::string& packed) {
  const size_t bytes = list.size() * sizeof(typename List::value_type);
  packed.append(reinterpret_cast<const char*>(&bytes), sizeof bytes);
  packed.append(reinterpret_cast<const char*>(list.data()), bytes);
}

template <class List>
List unpack_list(std::string_view& packed) {
  size_t bytes = 0;
  packed.remove_prefix(packed.copy(reinterpret_cast<char*>(&bytes), sizeof bytes));
  List list(bytes / sizeof(typename List::value_type), typename List::value_type{});
  packed.remove_prefix(packed.copy(reinterpret_cast<char*>(list.data()), bytes));
  return list;
}

Index unpack_index(std::string_view packed) {
  const auto step_and_tensors = unpack_list<std::vector<int64_t>>(packed);
  Index index{.step = step_and_tensors[0],
              .shards = unpack_list<std::vector<checkpoint::Shard>>(packed),
              .pieces = unpack_list<std::vector<Piece>>(packed)};
  while (std::ssize(index.tensors) < step_and_tensors[1]) {
    index.tensors.push_back(
        {.name = unpack_list<std::string>(packed), .shape = unpack_list<std::vector<int64_t>>(packed)});
  }
  while (!packed.empty()) {
    const auto name = unpack_list<std::string>(packed);
    index.documents[name] = unpack_list<std::string>(packed);
  }
  return index;
}

class PieceStore {
 public:
  PieceStore(fs::path folder, Index index)
      : folder_(std::move(folder)), index_(std::move(index)), verified_(index_.pieces.size()) {}
  explicit PieceStore(const fs::path& folder)
      : PieceStore(folder, read_index(folder / checkpoint::kIndexFile)) {}

  const fs::path& folder() const { return folder_; }
  const Index& index() const { return index_; }
  void close_shards() { open_shards_.clear(); }

  std::unique_ptr<InputFile> open_shard(int64_t shard) const {
    std::unique_ptr<InputFile> file = open_part(folder_ / checkpoint::shard_name(shard));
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
    report_damage(file.path(),
                  fmt::format("a piece of {}/{} does not match its checksum",
                              checkpoint::kSectionGroups[piece.section], index_.tensors[piece.tensor].name));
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

void check_seal(const fs::path& path) {
  const std::unique_ptr<InputFile> file = open_part(path);
  checkpoint::Seal seal;
  const Range tail{file->size() - int64_t{sizeof seal}, file->size()};
  file->read(tail.begin, &seal, tail.size());
  if (seal != checkpoint::Seal{.checksum = checkpoint::checksum_around(*file, {tail})}) {
    report_damage(path, "it does not match its checksum");
  }
}

void check_sizes_of(const PieceStore& store) {
  for (int64_t shard = 0; shard < std::ssize(store.index().shards); ++shard) store.open_shard(shard);
}

// The shards, laid end to end, are cut into equal parts. A part has the pieces and frames that start in it.
void check_part(const PieceStore& store, int64_t part, int64_t parts, CheckDepth depth) {
  const Index& index = store.index();
  std::vector<std::vector<const Piece*>> by_shard(index.shards.size());
  for (const Piece& piece : index.pieces) by_shard[piece.shard].push_back(&piece);
  Range own = part_of(index.shard_bytes(), parts, part);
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
  check_seal(store.folder() / checkpoint::kIndexFile);
  check_part(store, 0, 1, CheckDepth::everything);
}

// Words that recommend the checkpoint, or nothing. An error message cannot wait for terabytes to be read.
std::string recommend(const fs::path& folder) {
  constexpr int64_t kLargestCheckBytes = int64_t{16} << 30;
  try {
    const PieceStore store(folder);
    check_sizes_of(store);
    if (store.index().shard_bytes() > kLargestCheckBytes) {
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
  SectionSource(PieceStore& store, int64_t section) : store_(store), section_(section) {}

  const std::vector<TensorInfo>& tensors() const override { return store_.index().tensors; }

  void read(std::string_view name, const Box& box, float* dense_out) const override {
    const int64_t tensor = &locate(name, box) - tensors().data();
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
  PieceStore& store_;
  int64_t section_;
};

}  // namespace

struct CheckpointReader::State {
  explicit State(PieceStore pieces) : store(std::move(pieces)) {}

  PieceStore store;
  std::array<SectionSource, checkpoint::kSectionCount> sources{{{store, 0}, {store, 1}, {store, 2}}};
};

CheckpointReader::CheckpointReader(const fs::path& folder)
    : state_(advising(folder, [&] { return std::make_unique<State>(PieceStore(folder)); })) {}
CheckpointReader::CheckpointReader(const fs::path& folder, std::string_view packed_index)
    : state_(std::make_unique<State>(PieceStore(folder, unpack_index(packed_index)))) {}
CheckpointReader::~CheckpointReader() = default;
CheckpointReader::CheckpointReader(CheckpointReader&&) noexcept = default;
CheckpointReader& CheckpointReader::operator=(CheckpointReader&&) noexcept = default;

const fs::path& CheckpointReader::folder() const { return state_->store.folder(); }
int64_t CheckpointReader::step() const { return state_->store.index().step; }
int64_t CheckpointReader::shard_count() const { return std::ssize(state_->store.index().shards); }
const std::vector<TensorInfo>& CheckpointReader::tensors() const { return state_->store.index().tensors; }
const Documents& CheckpointReader::documents() const { return state_->store.index().documents; }

const std::string& CheckpointReader::document(const std::string& name) const {
  if (!documents().contains(name)) refuse("the checkpoint {} holds no {}", folder().string(), name);
  return documents().at(name);
}

bool CheckpointReader::has(Section section) const {
  return checkpoint::has_section(state_->store.index().pieces, static_cast<int64_t>(section));
}

const TensorSource& CheckpointReader::source(Section section) const {
  const auto number = static_cast<size_t>(section);
  if (!has(section)) {
    refuse("the checkpoint {} holds no {}", folder().string(), checkpoint::kSectionGroups[number]);
  }
  return state_->sources[number];
}

void CheckpointReader::close_shards() const { state_->store.close_shards(); }

void CheckpointReader::check_sizes() const {
  advising(folder(), [&] { check_sizes_of(state_->store); });
}

void CheckpointReader::check() const {
  check_sizes();
  advising(folder(), [&] { check_everything(state_->store); });
}

std::string pack_index(const fs::path& folder) {
  const Index index = read_index(folder / checkpoint::kIndexFile);
  check_seal(folder / checkpoint::kIndexFile);
  std::string packed;
  pack_list(std::vector{index.step, int64_t{std::ssize(index.tensors)}}, packed);
  pack_list(index.shards, packed);
  pack_list(index.pieces, packed);
  for (const TensorInfo& tensor : index.tensors) {
    pack_list(tensor.name, packed);
    pack_list(tensor.shape, packed);
  }
  for (const auto& [name, content] : index.documents) {
    pack_list(name, packed);
    pack_list(content, packed);
  }
  return packed;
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
