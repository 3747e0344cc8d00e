// Writing a rank's shard, and the index that joins the shards into whole tensors.
#include <array>
#include <limits>

#include "base/activity.hpp"
#include "io/checkpoint/checkpoint.hpp"
#include "io/checkpoint/checkpoint_format.hpp"

namespace weft::io {
namespace fs = std::filesystem;
using checkpoint::Piece;
using hdf5::Object;

namespace {

// One sync of a whole shard could take so long that the job would seem to hang.
constexpr int64_t kSyncEveryBytes = int64_t{512} << 20;

template <class Action>
void writing(const fs::path& path, const Action& action) {
  const auto lock = hdf5::lock_library();
  try {
    action();
  } catch (const hdf5::Error& error) {
    fail("cannot write {}: {}", path.string(), error.what());
  }
}

// `space` is a matrix, or a vector, whose boxes have one row.
void select_box(hid_t space, bool is_matrix, const Box& box) {
  const auto pair = [](int64_t rows, int64_t cols) { return std::array{hsize_t(rows), hsize_t(cols)}; };
  const auto start = pair(box.rows.begin, box.cols.begin), count = pair(box.rows.size(), box.cols.size());
  const size_t axis = is_matrix ? 0 : 1;
  hdf5::check(H5Sselect_hyperslab(space, H5S_SELECT_SET, &start[axis], nullptr, &count[axis], nullptr));
}

void write_view(hid_t group, const TensorInfo& tensor, std::span<const Piece> pieces) {
  // A tensor of any other rank is shown as the matrix that boxes address.
  const bool is_matrix = tensor.shape.size() != 1;
  const Object properties = hdf5::dataset_properties();
  // HDF5 reads a missing shard as the fill value, silently. Zeros would look like weights.
  const float fill = std::numeric_limits<float>::quiet_NaN();
  hdf5::check(H5Pset_fill_value(properties, H5T_NATIVE_FLOAT, &fill));
  const Object space =
      hdf5::create_space(is_matrix ? std::vector{tensor.rows(), tensor.cols()} : tensor.shape);
  for (const Piece& piece : pieces) {
    select_box(space, is_matrix, piece.box);
    const Object source = hdf5::create_space({piece.box.rows.size(), piece.box.cols.size()});
    hdf5::check(H5Pset_virtual(properties, space, checkpoint::shard_name(piece.shard).c_str(),
                               std::to_string(piece.number).c_str(), source));
  }
  hdf5::check(H5Sselect_all(space));
  Object(H5Dcreate2(group, tensor.name.c_str(), H5T_IEEE_F32LE, space, H5P_DEFAULT, properties, H5P_DEFAULT))
      .close();
}

void write_views(hid_t file, const Contents& contents, const std::vector<Piece>& pieces) {
  for (int64_t section = 0; section < std::ssize(contents.sections); ++section) {
    const auto& [name, tensors] = contents.sections[section];
    const std::string parent = fs::path(name).parent_path();
    if (!parent.empty() && H5Lexists(file, parent.c_str(), H5P_DEFAULT) <= 0)
      hdf5::create_group(file, parent);
    const Object group = hdf5::create_group(file, name);
    for (const int64_t tensor : tensors) {
      write_view(group, contents.tensors[tensor], checkpoint::pieces_of(pieces, section, tensor));
      note_progress();
    }
  }
}

template <class Records>
void write_checksummed(hid_t group, const std::string& name, hid_t type, const Records& records) {
  Object dataset = hdf5::write_dataset(group, name, type, {std::ssize(records)}, records.data());
  const int64_t bytes = std::ssize(std::as_bytes(std::span(records)));
  hdf5::write_attribute(dataset, "checksum", checkpoint::checksum(records.data(), bytes));
  dataset.close();
}

void append_seal(const fs::path& path) {
  const checkpoint::Seal seal{.checksum = checkpoint::checksum_around(InputFile(path), {})};
  OutputFile file(path, OutputFile::Mode::append);
  file.write({reinterpret_cast<const char*>(&seal), sizeof seal});
  file.close();
}

}  // namespace

std::string shard_file_name(int64_t number) { return checkpoint::shard_name(number); }

struct ShardWriter::State {
  fs::path path;
  int64_t rank = 0;
  Object file;
  std::vector<Piece> pieces;
  int64_t unsynced_bytes = 0;
};

ShardWriter::ShardWriter(const fs::path& folder, int64_t rank) : state_(std::make_unique<State>()) {
  state_->path = folder / checkpoint::shard_name(rank);
  state_->rank = rank;
  writing(state_->path, [&] { state_->file = hdf5::create_file(state_->path); });
}

ShardWriter::~ShardWriter() {
  const auto lock = hdf5::lock_library();
  state_.reset();
}

void ShardWriter::write(const PiecePlace& place, const float* dense) {
  for (const Box& box : cut_into_pieces(place.box)) {
    Piece piece{.section = place.section,
                .tensor = place.tensor,
                .box = box,
                .shard = state_->rank,
                .number = std::ssize(state_->pieces)};
    piece.checksum = checkpoint::checksum(dense, piece.bytes().size());
    writing(state_->path, [&] {
      Object dataset = hdf5::write_dataset(state_->file, std::to_string(piece.number), H5T_IEEE_F32LE,
                                           {box.rows.size(), box.cols.size()}, dense);
      piece.offset = hdf5::check(static_cast<int64_t>(H5Dget_offset(dataset)));
      dataset.close();
    });
    state_->pieces.push_back(piece);
    dense += box.size();
    note_progress();
    state_->unsynced_bytes += piece.bytes().size();
    if (state_->unsynced_bytes >= kSyncEveryBytes) {
      sync_path(state_->path);
      state_->unsynced_bytes = 0;
    }
  }
}

std::string ShardWriter::finish() {
  writing(state_->path, [&] { state_->file.close(); });
  sync_path(state_->path);
  std::vector<Range> data;
  data.reserve(state_->pieces.size());
  for (const Piece& piece : state_->pieces) data.push_back(piece.bytes());
  const InputFile written(state_->path);
  return checkpoint::pack_table(
      {state_->rank, written.size(), checkpoint::checksum_around(written, std::move(data))}, state_->pieces);
}

void write_checkpoint_index(const fs::path& folder, const Contents& contents,
                            const std::vector<std::string>& shard_tables, int64_t step,
                            const Documents& documents) {
  const fs::path path = folder / checkpoint::kIndexFile;
  std::vector<Piece> pieces;
  std::vector<checkpoint::Shard> shards;
  for (const std::string& table : shard_tables) {
    shards.push_back(checkpoint::unpack_table(table, pieces));
    WEFT_ASSERT(shards.back().rank == std::ssize(shards) - 1);
  }
  checkpoint::sort_pieces(pieces);
  if (const std::string fault = checkpoint::find_coverage_fault(pieces, contents); !fault.empty()) {
    fail("cannot write {}: {}", path.string(), fault);
  }

  writing(path, [&] {
    Object file = hdf5::create_file(path);
    hdf5::write_attribute(file, "format_version", kCheckpointFormatVersion);
    hdf5::write_attribute(file, "step", step);
    hdf5::create_group(file, "layout");
    write_checksummed(file, "layout/tensors", H5T_STD_U8LE, checkpoint::tensors_text(contents));
    write_checksummed(file, "layout/sections", H5T_STD_U8LE, checkpoint::sections_text(contents));
    write_checksummed(file, "layout/shards", checkpoint::shard_type(), shards);
    write_checksummed(file, "layout/pieces", checkpoint::piece_type(), pieces);
    hdf5::create_group(file, "documents");
    for (const auto& [name, content] : documents) {
      write_checksummed(file, "documents/" + name, H5T_STD_U8LE, content);
    }
    write_views(file, contents, pieces);
    file.close();
  });
  append_seal(path);
}

}  // namespace weft::io
