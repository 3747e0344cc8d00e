// Reading index.h5, in either format, and the packed form in which one rank hands it to the others.
#include <numeric>

#include "base/json.hpp"
#include "io/checkpoint/checkpoint_format.hpp"

namespace weft::io::checkpoint {
namespace fs = std::filesystem;

namespace {

Contents parse_contents(const std::string& tensors, const std::string& sections, const std::string& origin) {
  Contents contents;
  const auto parse = [&](const std::string& text, const char* numbers, auto& entries) {
    const Json list = Json::parse(text, origin);
    for (const Json& entry : list.items()) {
      std::vector<int64_t> values;
      for (const Json& value : entry.at(numbers).items()) values.push_back(value.as_int());
      entries.push_back({entry.get_string("name"), std::move(values)});
    }
  };
  parse(tensors, "shape", contents.tensors);
  parse(sections, "tensors", contents.sections);
  return contents;
}

// Format 1 lists no sections. It has these three, and each covers all tensors or, without a piece, none.
void add_sections_of_format_1(Index& index) {
  std::vector<Section>& sections = index.contents.sections;
  for (const char* name : {kModelSection, "optimizer/exp_avg", "optimizer/exp_avg_sq"}) {
    const bool saved =
        sections.empty() || std::ranges::count(index.pieces, std::ssize(sections), &Piece::section) > 0;
    sections.push_back({name, std::vector<int64_t>(saved ? index.contents.tensors.size() : 0)});
    std::iota(sections.back().tensors.begin(), sections.back().tensors.end(), 0);
  }
}

// After this, no sum or product of the index's numbers overflows.
void check_magnitudes(const Index& index, const fs::path& path) {
  constexpr int64_t kMost = int64_t{1} << 56;
  for (const TensorInfo& tensor : index.contents.tensors) {
    int64_t elements = 1;
    for (const int64_t extent : tensor.shape) {
      if (extent < 0 || extent > kMost / elements) report_damage(path, "a tensor has an impossible shape");
      elements *= std::max<int64_t>(extent, 1);
    }
  }
  int64_t bytes = 0;
  for (const Shard& shard : index.shards) {
    if (shard.bytes < 0 || shard.bytes > kMost - bytes) report_damage(path, "a shard has an impossible size");
    bytes += shard.bytes;
  }
  for (const Piece& piece : index.pieces) {
    if (piece.offset < 0 || piece.offset > bytes) report_damage(path, "a piece lies outside the shards");
  }
}

void check_pieces(const Index& index, const fs::path& path) {
  const std::string fault = find_coverage_fault(index.pieces, index.contents);
  if (!fault.empty()) report_damage(path, fault);
  for (const Piece& piece : index.pieces) {
    const bool in_a_shard = Range{0, std::ssize(index.shards)}.contains(piece.shard) &&
                            piece.box.size() <= kPieceElements &&
                            piece.bytes().overlap({0, index.shards[piece.shard].bytes}) == piece.bytes();
    if (!in_a_shard) report_damage(path, "a piece lies outside the shards");
  }
}

Index parse_index(const fs::path& path) {
  const int64_t file_bytes = open_or_report(path)->size();
  const hdf5::Object file = hdf5::open_file(path);
  const auto read = [&](const std::string& name, hid_t type, auto records) {
    constexpr int64_t kRecordBytes = sizeof(records[0]);
    const hdf5::Object dataset(H5Dopen2(file, name.c_str(), H5P_DEFAULT));
    const int64_t count = hdf5::check(H5Sget_simple_extent_npoints(hdf5::Object(H5Dget_space(dataset))));
    if (count > file_bytes / kRecordBytes) report_damage(path, name + " is larger than the file");
    records.resize(count);
    hdf5::check(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, records.data()));
    if (checksum(records.data(), count * kRecordBytes) != hdf5::read_attribute(dataset, "checksum"))
      report_damage(path, name + " does not match its checksum");
    return records;
  };
  const auto text = [&](const std::string& name) { return read(name, H5T_STD_U8LE, std::string()); };

  // First, and a refusal: whatever else a newer format changes must not look like damage.
  const int64_t version = hdf5::read_attribute(file, "format_version");
  if (version > kCheckpointFormatVersion) {
    refuse("{} has format_version {}, and this weft reads up to {}; use a newer weft", path.string(), version,
           kCheckpointFormatVersion);
  }
  Index index{.step = hdf5::read_attribute(file, "step"),
              .contents = parse_contents(text("/layout/tensors"),
                                         version < 2 ? "[]" : text("/layout/sections"), path),
              .shards = read("/layout/shards", shard_type(), std::vector<Shard>()),
              .pieces = read("/layout/pieces", piece_type(), std::vector<Piece>())};
  if (version < 2) add_sections_of_format_1(index);
  for (const std::string& name : hdf5::list_group(hdf5::Object(H5Gopen2(file, "documents", H5P_DEFAULT))))
    index.documents[name] = text("/documents/" + name);
  check_magnitudes(index, path);
  sort_pieces(index.pieces);
  check_pieces(index, path);
  return index;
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

}  // namespace

void report_damage(const fs::path& file, std::string_view what) {
  throw DamagedCheckpoint(fmt::format("{} is damaged: {}", file.string(), what));
}

std::unique_ptr<InputFile> open_or_report(const fs::path& path) {
  std::error_code error;
  if (fs::status(path, error).type() == fs::file_type::not_found)
    throw DamagedCheckpoint(fmt::format("{} is missing, so its checkpoint is damaged", path.string()));
  return std::make_unique<InputFile>(path);
}

Index read_index(const fs::path& folder) {
  const auto lock = hdf5::lock_library();
  try {
    return parse_index(folder / kIndexFile);
  } catch (const hdf5::Error& error) {
    report_damage(folder / kIndexFile, error.what());
  }
}

void check_seal(const fs::path& folder) {
  const std::unique_ptr<InputFile> file = open_or_report(folder / kIndexFile);
  Seal seal;
  const Range tail{file->size() - int64_t{sizeof seal}, file->size()};
  file->read(tail.begin, &seal, tail.size());
  if (seal != Seal{.checksum = checksum_around(*file, {tail})})
    report_damage(file->path(), "it does not match its checksum");
}

std::string pack_index(const Index& index) {
  std::string packed;
  pack_list(tensors_text(index.contents), packed);
  pack_list(sections_text(index.contents), packed);
  pack_list(std::vector{index.step}, packed);
  pack_list(index.shards, packed);
  pack_list(index.pieces, packed);
  for (const auto& [name, content] : index.documents) {
    pack_list(name, packed);
    pack_list(content, packed);
  }
  return packed;
}

Index unpack_index(std::string_view packed) {
  const auto tensors = unpack_list<std::string>(packed), sections = unpack_list<std::string>(packed);
  Index index{.step = unpack_list<std::vector<int64_t>>(packed).front(),
              .contents = parse_contents(tensors, sections, std::string(kIndexFile)),
              .shards = unpack_list<std::vector<Shard>>(packed),
              .pieces = unpack_list<std::vector<Piece>>(packed)};
  while (!packed.empty()) {
    const auto name = unpack_list<std::string>(packed);
    index.documents[name] = unpack_list<std::string>(packed);
  }
  return index;
}

}  // namespace weft::io::checkpoint
