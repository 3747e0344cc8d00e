// Piece tables: their HDF5 types, their order, the proof that they cover a tensor, and checksums.
#include "io/checkpoint/checkpoint_format.hpp"

#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <tuple>

#include "base/json.hpp"

namespace weft::io::checkpoint {
namespace {

template <class Record>
hdf5::Object record_type(std::initializer_list<const char*> fields) {
  WEFT_ASSERT(fields.size() * sizeof(int64_t) == sizeof(Record));
  hdf5::Object type(H5Tcreate(H5T_COMPOUND, sizeof(Record)));
  size_t offset = 0;
  for (const char* field : fields) {
    hdf5::check(H5Tinsert(type, field, offset, H5T_STD_I64LE));
    offset += sizeof(int64_t);
  }
  return type;
}

// A box is the running sum, along both axes, of +1 and -1 at its four corners. So the pieces add up to
// exactly one copy of the tensor if and only if their corners cancel the tensor's. The first corner left
// over is the first element that is covered wrongly.
std::string find_tiling_fault(std::span<const Piece> pieces, const TensorInfo& tensor) {
  std::map<std::pair<int64_t, int64_t>, int64_t> corners;
  const auto add = [&](const Box& box, int64_t sign) {
    corners[{box.rows.begin, box.cols.begin}] += sign;
    corners[{box.rows.begin, box.cols.end}] -= sign;
    corners[{box.rows.end, box.cols.begin}] -= sign;
    corners[{box.rows.end, box.cols.end}] += sign;
  };
  add(tensor.whole(), -1);
  for (const Piece& piece : pieces) {
    if (piece.box.overlap(tensor.whole()) != piece.box) {
      return fmt::format("a piece of rank {} lies outside it", piece.shard);
    }
    add(piece.box, 1);
  }
  for (const auto& [corner, excess] : corners) {
    if (excess == 0) continue;
    return fmt::format("row {}, column {} is written {} times", corner.first, corner.second, excess + 1);
  }
  return {};
}

}  // namespace

std::string tensors_text(const Contents& contents) {
  Json list = Json::array();
  for (const TensorInfo& tensor : contents.tensors)
    list.push(Json::object().set("name", tensor.name).set("shape", Json::array_of(tensor.shape)));
  return list.dump();
}

std::string sections_text(const Contents& contents) {
  Json list = Json::array();
  for (const Section& section : contents.sections)
    list.push(Json::object().set("name", section.name).set("tensors", Json::array_of(section.tensors)));
  return list.dump();
}

std::string pack_table(const Shard& shard, const std::vector<Piece>& pieces) {
  std::string table(reinterpret_cast<const char*>(&shard), sizeof shard);
  return table.append(reinterpret_cast<const char*>(pieces.data()), pieces.size() * sizeof(Piece));
}

Shard unpack_table(std::string_view table, std::vector<Piece>& append_to) {
  WEFT_ASSERT(table.size() >= sizeof(Shard) && (table.size() - sizeof(Shard)) % sizeof(Piece) == 0);
  Shard shard;
  std::memcpy(&shard, table.data(), sizeof shard);
  for (size_t at = sizeof shard; at < table.size(); at += sizeof(Piece)) {
    std::memcpy(&append_to.emplace_back(), table.data() + at, sizeof(Piece));
  }
  return shard;
}

hdf5::Object piece_type() {
  return record_type<Piece>({"section", "tensor", "row_begin", "row_end", "col_begin", "col_end", "shard",
                             "number", "offset", "checksum"});
}

hdf5::Object shard_type() { return record_type<Shard>({"rank", "bytes", "frame_checksum"}); }

std::string shard_name(int64_t rank) { return fmt::format("shard-{:05}.h5", rank); }

void sort_pieces(std::vector<Piece>& pieces) {
  std::ranges::sort(pieces, {}, [](const Piece& piece) {
    return std::tuple(piece.section, piece.tensor, piece.box.rows.begin, piece.box.cols.begin);
  });
}

std::span<const Piece> pieces_of(std::span<const Piece> sorted, int64_t section, int64_t tensor) {
  const auto key = [](const Piece& piece) { return std::pair(piece.section, piece.tensor); };
  return {std::ranges::lower_bound(sorted, std::pair(section, tensor), {}, key),
          std::ranges::upper_bound(sorted, std::pair(section, tensor), {}, key)};
}

std::string find_coverage_fault(std::span<const Piece> sorted, const Contents& contents) {
  size_t placed = 0;
  for (int64_t section = 0; section < std::ssize(contents.sections); ++section) {
    const auto& [name, tensors] = contents.sections[section];
    Range allowed{0, std::ssize(contents.tensors)};
    for (const int64_t tensor : tensors) {
      if (!allowed.contains(tensor))
        return fmt::format("/{} lists a tensor that is unknown or out of order", name);
      allowed.begin = tensor + 1;
      const std::span<const Piece> pieces = pieces_of(sorted, section, tensor);
      placed += pieces.size();
      const std::string fault = find_tiling_fault(pieces, contents.tensors[tensor]);
      if (!fault.empty()) return fmt::format("/{}/{}: {}", name, contents.tensors[tensor].name, fault);
    }
  }
  return placed == sorted.size() ? "" : "a piece belongs to no tensor of its section";
}

int64_t checksum(const void* data, int64_t bytes) { return static_cast<int64_t>(XXH3_64bits(data, bytes)); }

int64_t checksum_around(const InputFile& file, std::vector<Range> skipped) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  WEFT_ASSERT(state && XXH3_64bits_reset(state.get()) == XXH_OK);
  std::ranges::sort(skipped, {}, &Range::begin);
  skipped.push_back({file.size(), file.size()});
  std::vector<char> block(std::min<int64_t>(file.size(), 1 << 20));
  int64_t at = 0;
  for (const Range& next : skipped) {
    for (; at < next.begin; at += std::ssize(block)) {
      const int64_t bytes = std::min(std::ssize(block), next.begin - at);
      file.read(at, block.data(), bytes);
      XXH3_64bits_update(state.get(), block.data(), bytes);
    }
    at = next.end;
  }
  return static_cast<int64_t>(XXH3_64bits_digest(state.get()));
}

}  // namespace weft::io::checkpoint
