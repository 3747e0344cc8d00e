// Writing a rank's shard, and the index that joins the shards into whole tensors.
#include <limits>

#include "base/activity.hpp"
#include "base/json.hpp"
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

// Adds `box`, of the tensor seen as a matrix, to the selection of `space`, which has the tensor's own
// shape. With three dimensions or more, a run of rows may take several blocks.
void select_box(hid_t space, const std::vector<int64_t>& shape, const Box& box) {
  if (shape.empty()) return;
  hdf5::check(H5Sselect_none(space));
  const int64_t last = std::ssize(shape) - 1;
  for (int64_t row = box.rows.begin; row < box.rows.end;) {
    std::vector<hsize_t> start(shape.size(), 0);
    std::vector<hsize_t> count(shape.size(), 1);
    start[last] = box.cols.begin;
    count[last] = box.cols.size();
    // A block grows along an axis only if it spans all the leading axes inside that one.
    int64_t block_rows = 1;
    for (int64_t axis = last - 1, stride = 1; axis >= 0; stride *= shape[axis--]) {
      const int64_t position = row / stride % shape[axis];
      start[axis] = position;
      if (block_rows != stride) continue;
      count[axis] = std::min(shape[axis] - position, (box.rows.end - row) / stride);
      block_rows *= static_cast<int64_t>(count[axis]);
    }
    const H5S_seloper_t operation = row == box.rows.begin ? H5S_SELECT_SET : H5S_SELECT_OR;
    hdf5::check(H5Sselect_hyperslab(space, operation, start.data(), nullptr, count.data(), nullptr));
    row += block_rows;
  }
}

void write_view(hid_t group, const TensorInfo& tensor, std::span<const Piece> pieces) {
  const Object properties = hdf5::dataset_properties();
  // HDF5 reads a missing shard as the fill value, silently. Zeros would look like weights.
  const float fill = std::numeric_limits<float>::quiet_NaN();
  hdf5::check(H5Pset_fill_value(properties, H5T_NATIVE_FLOAT, &fill));
  const Object space = hdf5::create_space(tensor.shape);
  for (const Piece& piece : pieces) {
    select_box(space, tensor.shape, piece.box);
    const Object source = hdf5::create_space({piece.box.rows.size(), piece.box.cols.size()});
    hdf5::check(H5Pset_virtual(properties, space, checkpoint::shard_name(piece.shard).c_str(),
                               std::to_string(piece.number).c_str(), source));
  }
  hdf5::check(H5Sselect_all(space));
  Object(H5Dcreate2(group, tensor.name.c_str(), H5T_IEEE_F32LE, space, H5P_DEFAULT, properties, H5P_DEFAULT))
      .close();
}

void write_views(hid_t file, const std::vector<TensorInfo>& tensors, const std::vector<Piece>& pieces) {
  hdf5::create_group(file, "optimizer");
  for (int64_t section = 0; section < checkpoint::kSectionCount; ++section) {
    if (!checkpoint::has_section(pieces, section)) continue;
    const Object group = hdf5::create_group(file, checkpoint::kSectionGroups[section]);
    for (int64_t tensor = 0; tensor < std::ssize(tensors); ++tensor) {
      write_view(group, tensors[tensor], checkpoint::pieces_of(pieces, section, tensor));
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

std::string describe(const std::vector<TensorInfo>& tensors) {
  Json list = Json::array();
  for (const TensorInfo& tensor : tensors) {
    list.push(Json::object().set("name", tensor.name).set("shape", Json::array_of(tensor.shape)));
  }
  return list.dump();
}

void append_seal(const fs::path& path) {
  const checkpoint::Seal seal{.checksum = checkpoint::checksum_around(InputFile(path), {})};
  OutputFile file(path, OutputFile::Mode::append);
  file.write({reinterpret_cast<const char*>(&seal), sizeof seal});
  file.close();
}

}  // namespace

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

void ShardWriter::write(int64_t tensor, const Box& box, Section section, const float* dense) {
  for (const Box& part : cut_into_pieces(box)) {
    Piece piece{.section = static_cast<int64_t>(section),
                .tensor = tensor,
                .box = part,
                .shard = state_->rank,
                .number = std::ssize(state_->pieces)};
    piece.checksum = checkpoint::checksum(dense, piece.bytes().size());
    writing(state_->path, [&] {
      Object dataset = hdf5::write_dataset(state_->file, std::to_string(piece.number), H5T_IEEE_F32LE,
                                           {part.rows.size(), part.cols.size()}, dense);
      piece.offset = hdf5::check(static_cast<int64_t>(H5Dget_offset(dataset)));
      dataset.close();
    });
    state_->pieces.push_back(piece);
    dense += part.size();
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

void write_checkpoint_index(const fs::path& folder, const std::vector<TensorInfo>& tensors,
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
  if (const std::string fault = checkpoint::find_coverage_fault(pieces, tensors); !fault.empty()) {
    fail("cannot write {}: {}", path.string(), fault);
  }

  writing(path, [&] {
    Object file = hdf5::create_file(path);
    hdf5::write_attribute(file, "format_version", kCheckpointFormatVersion);
    hdf5::write_attribute(file, "step", step);
    hdf5::create_group(file, "layout");
    write_checksummed(file, "layout/tensors", H5T_STD_U8LE, describe(tensors));
    write_checksummed(file, "layout/shards", checkpoint::shard_type(), shards);
    write_checksummed(file, "layout/pieces", checkpoint::piece_type(), pieces);
    hdf5::create_group(file, "documents");
    for (const auto& [name, content] : documents) {
      write_checksummed(file, "documents/" + name, H5T_STD_U8LE, content);
    }
    write_views(file, tensors, pieces);
    file.close();
  });
  append_seal(path);
}

}  // namespace weft::io
