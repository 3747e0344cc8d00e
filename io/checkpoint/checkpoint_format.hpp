// The records and checksums that a checkpoint's writers and its reader share. Private to io.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/checkpoint/checkpoint.hpp"
#include "io/checkpoint/hdf5.hpp"
#include "io/files.hpp"

namespace weft::io::checkpoint {

static_assert(std::endian::native == std::endian::little, "pieces are read as little-endian bytes");

constexpr std::string_view kIndexFile = "index.h5";

// A row of /layout/pieces. The piece is the dataset named `number` in its shard.
struct Piece {
  int64_t section = 0;
  int64_t tensor = 0;
  Box box;
  int64_t shard = 0;
  int64_t number = 0;
  int64_t offset = 0;  // Of its dense fp32 elements in the file.
  int64_t checksum = 0;

  Range bytes() const { return {offset, offset + box.size() * int64_t{sizeof(float)}}; }
};

// A row of /layout/shards.
struct Shard {
  int64_t rank = 0;
  int64_t bytes = 0;
  int64_t frame_checksum = 0;  // Of all the bytes that belong to no piece: HDF5's own structures.
};

struct Index {
  int64_t step = 0;
  Contents contents;
  std::vector<Shard> shards;
  std::vector<Piece> pieces;  // Sorted.
  Documents documents;
};

// Of any format up to the present one. Checks the tables and documents, but not the seal.
Index read_index(const std::filesystem::path& folder);
std::string pack_index(const Index& index);
Index unpack_index(std::string_view packed);
void check_seal(const std::filesystem::path& folder);

[[noreturn]] void report_damage(const std::filesystem::path& file, std::string_view what);
// A missing file is damage. One that may not be read is not, so that nobody falls back past it.
std::unique_ptr<InputFile> open_or_report(const std::filesystem::path& path);

// The JSON of /layout/tensors and /layout/sections.
std::string tensors_text(const Contents& contents);
std::string sections_text(const Contents& contents);

// A shard's table travels to rank 0 as one Shard followed by its Pieces.
std::string pack_table(const Shard& shard, const std::vector<Piece>& pieces);
Shard unpack_table(std::string_view table, std::vector<Piece>& append_to);

hdf5::Object piece_type();
hdf5::Object shard_type();
std::string shard_name(int64_t rank);

// Sorts by section, tensor and position.
void sort_pieces(std::vector<Piece>& pieces);
std::span<const Piece> pieces_of(std::span<const Piece> sorted, int64_t section, int64_t tensor);
// Empty if the pieces are exactly the elements of the sections' tensors, once each; otherwise what is wrong.
std::string find_coverage_fault(std::span<const Piece> sorted, const Contents& contents);

// XXH3, 64 bits.
int64_t checksum(const void* data, int64_t bytes);
// Of the whole file without the `skipped` ranges, which must not overlap.
int64_t checksum_around(const InputFile& file, std::vector<Range> skipped);

// The last bytes of index.h5, after the end of HDF5's own data, where its readers do not look.
struct Seal {
  std::array<char, 8> label{'w', 'e', 'f', 't', 's', 'e', 'a', 'l'};
  int64_t checksum = 0;  // Of everything before the seal.

  bool operator==(const Seal&) const = default;
};

}  // namespace weft::io::checkpoint
