// One checkpoint: a shard file from each rank, and index.h5, which lists their pieces. It holds global
// tensors, so any layout can read it. docs/reference/formats.md describes the format.
//
// To save: every rank fills a ShardWriter in the staging folder of io/checkpoint/checkpoint_folder.hpp; rank
// 0 gathers their tables, calls write_checkpoint_index, and commits the folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "io/tensor_source.hpp"

namespace weft::io {

constexpr int64_t kCheckpointFormatVersion = 2;
constexpr const char* kModelSection = "model";

// An fp32 value for each element of some tensors: their weights, or one state of the optimiser.
struct Section {
  std::string name;              // Its group in index.h5, without the first slash.
  std::vector<int64_t> tensors;  // Positions in `Contents::tensors`, rising.
};

struct Contents {
  std::vector<TensorInfo> tensors;
  std::vector<Section> sections;
};

struct PiecePlace {
  int64_t section = 0, tensor = 0;  // Positions in `Contents`.
  Box box;
};

// File name ("config.json") to text or binary content.
using Documents = std::map<std::string, std::string>;

// A file of a checkpoint is missing, cut short or altered. An older checkpoint may still be whole.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

std::string shard_file_name(int64_t number);

// Writes shard-RRRRR.h5 in an existing folder.
class ShardWriter {
 public:
  ShardWriter(const std::filesystem::path& folder, int64_t rank);
  ~ShardWriter();
  ShardWriter(const ShardWriter&) = delete;
  ShardWriter& operator=(const ShardWriter&) = delete;

  // dense: [box.rows.size(), box.cols.size()], fp32, on the host. A box of any size will do.
  void write(const PiecePlace& place, const float* dense);
  // Puts the file on disk and returns the table of its pieces, as bytes that only the index understands.
  std::string finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// `shard_tables` has what finish() returned, in rank order. Fails unless they have each element of each
// section's tensors exactly once, and nothing else.
void write_checkpoint_index(const std::filesystem::path& folder, const Contents& contents,
                            const std::vector<std::string>& shard_tables, int64_t step,
                            const Documents& documents);

// Reads and checks a checkpoint's index, in a form in which one rank can hand it to the others.
std::string pack_index(const std::filesystem::path& folder);

// A reader checks each piece as it reads it, so whoever will read them all need check only the rest
// beforehand.
enum class CheckDepth : uint8_t { all_but_pieces, everything };

// Opening reads and verifies the index alone. Data is verified as it is read. Either can throw
// DamagedCheckpoint. For one thread at a time.
class CheckpointReader {
 public:
  explicit CheckpointReader(const std::filesystem::path& folder);
  CheckpointReader(const std::filesystem::path& folder, std::string_view packed_index);
  ~CheckpointReader();
  CheckpointReader(CheckpointReader&&) noexcept;
  CheckpointReader& operator=(CheckpointReader&&) noexcept;

  const std::filesystem::path& folder() const;
  int64_t step() const;
  int64_t shard_count() const;
  const Contents& contents() const;
  const Documents& documents() const;
  // Refuses a name that is not there.
  const std::string& document(const std::string& name) const;

  // The tensors that a section covers. Lives as long as the reader. Refuses a section that was not saved.
  const TensorSource& source(std::string_view section = kModelSection) const;

  // The tables of the first shards, if those hold the weights of these tensors and nothing else. Another
  // checkpoint with the same list of tensors can then begin with the same files. Otherwise empty.
  std::vector<std::string> leading_shards_of(const std::vector<int64_t>& rising_tensors) const;

  // Reading leaves shards open, which keeps their disk space in use once the checkpoint is removed.
  void close_shards() const;

  // Looks for missing and truncated shards, and reads none.
  void check_sizes() const;
  // Reads every byte of every file.
  void check() const;
  // What is wrong with the shards, or nothing. The parts 0 to `parts` - 1 are of equal size, and together
  // cover them all. Refuses a file that cannot be read, which is not damage.
  std::string find_damage(int64_t part, int64_t parts, CheckDepth depth) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::io
