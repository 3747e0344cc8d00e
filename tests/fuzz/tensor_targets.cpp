// Safetensors and checkpoints.
#include "io/checkpoint/checkpoint_format.hpp"
#include "io/safetensors/safetensors.hpp"
#include "run/state/run_state.hpp"
#include "support/hdf5_leaks.hpp"
#include "support/scratch.hpp"
#include "target.hpp"

namespace weft::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTensorHeader = R"({"__metadata__": {"format": "pt"},
  "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
  "b": {"dtype": "BF16", "shape": [2, 1, 2], "data_offsets": [24, 32]},
  "c": {"dtype": "F16", "shape": [], "data_offsets": [32, 34]},
  "d": {"dtype": "BOOL", "shape": [6], "data_offsets": [34, 40]},
  "e": {"dtype": "F32", "shape": [0, 5], "data_offsets": [40, 40]}})";

// Two corners of each tensor: a reader's caller, not its input, decides how much memory is used.
void read_corners(const io::TensorSource& source) {
  for (const io::TensorInfo& tensor : source.tensors()) {
    if (!tensor.readable() || tensor.size() == 0) continue;
    std::array<float, 9> values{};
    const Box all = tensor.whole();
    source.read(tensor.name, all.overlap({{0, 3}, {0, 3}}), values.data());
    source.read(tensor.name, {{all.rows.end - 1, all.rows.end}, {all.cols.end - 1, all.cols.end}},
                values.data());
  }
}

std::string safetensors_file(std::string_view header) {
  return packed({std::ssize(header)}, 8).append(header).append(40, '\1');
}

void run_safetensors(const Input& input, const fs::path& folder) {
  if (input.contains("header"))
    write_bytes(folder / "model.safetensors", safetensors_file(input.at("header")));
  read_corners(*io::open_safetensors(folder));
}

void run_safetensors_index(const Input& /*input*/, const fs::path& folder) {
  write_bytes(folder / "one.safetensors", safetensors_file(kTensorHeader));
  write_bytes(folder / "two.safetensors",
              safetensors_file(R"({"z": {"dtype": "F32", "shape": [10], "data_offsets": [0, 40]}})"));
  read_corners(*io::open_safetensors(folder));
}

Input saved_checkpoint() {
  const test::Scratch folder;
  const std::array<float, 6> values{};
  io::ShardWriter shard(folder.path(), 0);
  shard.write({0, 0, {{0, 1}, {0, 3}}}, values.data());
  shard.write({0, 0, {{1, 2}, {0, 3}}}, values.data());
  shard.write({0, 1, {{0, 1}, {0, 2}}}, values.data());
  shard.write({1, 0, {{0, 2}, {0, 3}}}, values.data());
  const io::Contents contents{{{"a", {2, 3}}, {"frozen", {2}}},
                              {{io::kModelSection, {0, 1}}, {"optimizer/exp_avg", {0}}}};
  io::write_checkpoint_index(folder.path(), contents, {shard.finish()}, 7, {{"config.json", "{}"}});
  return input_in(folder.path());
}

const Input& good_checkpoint() {
  static const Input files = saved_checkpoint();
  return files;
}

void run_checkpoint(const Input& /*input*/, const fs::path& folder) {
  const io::CheckpointReader reader(folder);
  for (const io::Section& section : reader.contents().sections) read_corners(reader.source(section.name));
  reader.find_damage(1, 2, io::CheckDepth::everything);
}

void run_checkpoint_files(const Input& input, const fs::path& folder) {
  const test::DamagedHdf5Scope damaged;
  run_checkpoint(input, folder);
}

struct IndexTable {
  const char* file;
  const char* dataset;
  io::hdf5::Object type;
};

std::array<IndexTable, 5> index_tables() {
  return {{{"tensors", "layout/tensors", io::hdf5::Object(H5Tcopy(H5T_STD_U8LE))},
           {"sections", "layout/sections", io::hdf5::Object(H5Tcopy(H5T_STD_U8LE))},
           {"shards", "layout/shards", io::checkpoint::shard_type()},
           {"pieces", "layout/pieces", io::checkpoint::piece_type()},
           {run::kStateDocument, "documents/state.json", io::hdf5::Object(H5Tcopy(H5T_STD_U8LE))}}};
}

Input good_tables() {
  const test::Scratch folder;
  const io::hdf5::Object file =
      io::hdf5::open_file(folder.write("index.h5", good_checkpoint().at("index.h5")));
  Input tables;
  for (const IndexTable& table : index_tables()) {
    if (std::string_view(table.file) == run::kStateDocument) continue;
    const io::hdf5::Object dataset(H5Dopen2(file, table.dataset, H5P_DEFAULT));
    std::string& bytes = tables[table.file];
    bytes.resize(H5Dget_storage_size(dataset));
    io::hdf5::check(H5Dread(dataset, table.type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
  }
  return tables;
}

// An index with right checksums, whatever its tables hold. Those that `input` lacks are good ones.
// With an empty list of sections, it is of format 1.
void forge_index(Input input, const fs::path& folder) {
  static const Input good = good_tables();
  input.insert(good.begin(), good.end());
  const std::string shard = io::checkpoint::shard_name(0);
  write_bytes(folder / shard, good_checkpoint().at(shard));
  const io::hdf5::Object file = io::hdf5::create_file(folder / io::checkpoint::kIndexFile);
  io::hdf5::write_attribute(file, "format_version",
                            input["sections"].empty() ? 1 : io::kCheckpointFormatVersion);
  io::hdf5::write_attribute(file, "step", 7);
  io::hdf5::create_group(file, "layout");
  io::hdf5::create_group(file, "documents");
  for (const IndexTable& table : index_tables()) {
    const std::string& bytes = input[table.file];
    const auto width = static_cast<int64_t>(H5Tget_size(table.type));
    const int64_t rows = std::ssize(bytes) / width;
    io::hdf5::write_attribute(io::hdf5::write_dataset(file, table.dataset, table.type, {rows}, bytes.data()),
                              "checksum", io::checkpoint::checksum(bytes.data(), rows * width));
  }
}

void run_checkpoint_tables(const Input& input, const fs::path& folder) {
  forge_index(input, folder);
  run_checkpoint(input, folder);
}

void run_checkpoint_state(const Input& input, const fs::path& folder) {
  forge_index(input, folder);
  run::format_run_state(run::read_run_state(io::CheckpointReader(folder)));
}

Input tables_of_format_1() {
  Input tables = good_tables();
  tables["sections"].clear();
  tables["tensors"] = R"([{"name": "a", "shape": [2, 3]}])";
  constexpr size_t kRow = sizeof(io::checkpoint::Piece);
  tables["pieces"].erase(2 * kRow, kRow);  // That of the frozen tensor.
  return tables;
}

std::vector<Input> state_seeds() {
  run::RunState state{.precision = "fp32", .total_steps = 9, .settings = {{"data.train", {"\"a\"", "1f"}}}};
  const std::string without_blend = run::format_run_state(state);
  state.progress.blend = {3, {{"1f", "a", 2, 0, 1}}, {{"2e", "b", 1, 5, 0}}};
  return {{{run::kStateDocument, without_blend}}, {{run::kStateDocument, run::format_run_state(state)}}};
}

}  // namespace

std::vector<Target> tensor_targets() {
  return {
      {"safetensors",
       run_safetensors,
       {{{"header", std::string(kTensorHeader)}}, {{"model.safetensors", safetensors_file(kTensorHeader)}}}},
      {"safetensors_index", run_safetensors_index, {{{"model.safetensors.index.json", R"({
         "metadata": {"total_size": 80},
         "weight_map": {"a": "one.safetensors", "b": "one.safetensors", "z": "two.safetensors"}})"}}}},
      {"checkpoint_files", run_checkpoint_files, {good_checkpoint()}},
      {"checkpoint_tables", run_checkpoint_tables, {good_tables(), tables_of_format_1()}},
      {"checkpoint_state", run_checkpoint_state, state_seeds()},
  };
}

}  // namespace weft::fuzz
