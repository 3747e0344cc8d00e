// Checkpoints: any layout in and out, what other HDF5 readers see, damage, and the folder of a run.
#include "io/checkpoint/checkpoint.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "fixtures.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/checkpoint/checkpoint_format.hpp"
#include "io/checkpoint/hdf5.hpp"
#include "io/files.hpp"
#include "support/hdf5_leaks.hpp"
#include "support/scratch.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Steps = std::vector<int64_t>;

const std::vector<io::TensorInfo> kTensors{
    {"matrix", {5, 7}}, {"bias", {2}}, {"experts", {12, 4}}, {"scalar", {1}}};
const io::Documents kDocuments{{"config.json", "{\"hidden_size\": 7}"}, {"binary", "\0\xff"s}, {"empty", ""}};

constexpr const char* kMoments = "optimizer/exp_avg";

io::Contents weights_of(const io::TensorInfo& tensor) { return {{tensor}, {{io::kModelSection, {0}}}}; }

// Splits the weights by rows and the first moments, which are 0.5 greater, by columns.
void save(const fs::path& folder, int64_t ranks, const std::vector<io::TensorInfo>& tensors = kTensors) {
  io::make_folders(folder);
  std::vector<int64_t> all(tensors.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<std::string> tables;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    io::ShardWriter writer(folder, rank);
    for (int64_t number = 0; number < std::ssize(tensors); ++number) {
      const io::TensorInfo& tensor = tensors[number];
      const Box by_rows{part_of(tensor.rows(), ranks, rank), tensor.whole().cols};
      const Box by_cols{tensor.whole().rows, part_of(tensor.cols(), ranks, rank)};
      writer.write({0, number, by_rows}, values_of(CountingSource(tensors), tensor.name, by_rows).data());
      writer.write({1, number, by_cols},
                   values_of(CountingSource(tensors, 0.5), tensor.name, by_cols).data());
    }
    tables.push_back(writer.finish());
  }
  io::write_checkpoint_index(folder, {tensors, {{io::kModelSection, all}, {kMoments, all}}}, tables, 100,
                             kDocuments);
}

void flip_byte(const fs::path& path, size_t offset) {
  std::string bytes = io::read_file(path);
  bytes.at(offset) ^= 1;
  io::OutputFile(path, io::OutputFile::Mode::replace).write(bytes);
}

void expect_damage(const std::function<void()>& action, std::string_view expected) {
  EXPECT_THROW(action(), io::DamagedCheckpoint);
  expect_refusal(action, expected);
}

std::vector<float> read_view(const fs::path& folder, const std::string& group, const io::TensorInfo& tensor) {
  const io::hdf5::Object file = io::hdf5::open_file(folder / "index.h5");
  const io::hdf5::Object dataset(H5Dopen2(file, (group + tensor.name).c_str(), H5P_DEFAULT));
  EXPECT_GT(H5Sextent_equal(io::hdf5::Object(H5Dget_space(dataset)), io::hdf5::create_space(tensor.shape)),
            0);
  std::vector<float> values(tensor.size());
  io::hdf5::check(H5Dread(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
  return values;
}

TEST(Checkpoint, any_box_reads_back_whatever_layout_saved_it) {
  for (const int64_t ranks : {1, 3, 8}) {
    const Scratch scratch;
    save(scratch.path(), ranks);
    const io::CheckpointReader reader(scratch.path());
    reader.check();
    EXPECT_EQ(reader.step(), 100);
    EXPECT_EQ(reader.shard_count(), ranks);
    EXPECT_EQ(reader.contents().tensors, kTensors);
    EXPECT_EQ(reader.documents(), kDocuments);
    for (const io::TensorInfo& tensor : kTensors) {
      const Box corner{part_of(tensor.rows(), 2, 1), part_of(tensor.cols(), 2, 1)};
      for (const Box& box : {corner, tensor.whole(), corner}) {
        EXPECT_EQ(values_of(reader.source(), tensor.name, box),
                  values_of(CountingSource(kTensors), tensor.name, box));
        EXPECT_EQ(values_of(reader.source(kMoments), tensor.name, box),
                  values_of(CountingSource(kTensors, 0.5), tensor.name, box));
      }
    }
    expect_refusal([&] { reader.source("optimizer/exp_avg_sq"); }, "holds no /optimizer/exp_avg_sq");
    expect_refusal([&] { reader.document("run.toml"); }, "holds no run.toml");
  }
}

TEST(Checkpoint, box_larger_than_a_piece_is_cut) {
  const Scratch scratch;
  const CountingSource model({{"wide", {1, kPieceElements + 5}}});
  save(scratch.path(), 1, model.tensors());
  const Box across{{0, 1}, {kPieceElements - 2, kPieceElements + 5}};
  EXPECT_EQ(values_of(io::CheckpointReader(scratch.path()).source(), "wide", across),
            values_of(model, "wide", across));
}

TEST(Checkpoint, hdf5_shows_whole_tensors_after_a_move_and_nan_for_a_lost_shard) {
  for (const int64_t ranks : {2, 3, 5}) {
    const Scratch scratch;
    save(scratch / "first", ranks);
    fs::rename(scratch / "first", scratch / "moved");
    for (const io::TensorInfo& tensor : kTensors) {
      EXPECT_EQ(read_view(scratch / "moved", "/model/", tensor),
                values_of(CountingSource(kTensors), tensor.name, tensor.whole()));
      EXPECT_EQ(read_view(scratch / "moved", "/optimizer/exp_avg/", tensor),
                values_of(CountingSource(kTensors, 0.5), tensor.name, tensor.whole()));
    }
    fs::remove(scratch / "moved/shard-00000.h5");
    EXPECT_TRUE(std::isnan(read_view(scratch / "moved", "/model/", kTensors[0]).front()));
  }
}

TEST(Checkpoint, index_needs_each_element_exactly_once) {
  const auto failure_with = [](const std::vector<Box>& boxes) -> std::string {
    const Scratch scratch;
    io::ShardWriter writer(scratch.path(), 0);
    for (const Box& box : boxes) writer.write({.box = box}, std::vector<float>(box.size()).data());
    try {
      io::write_checkpoint_index(scratch.path(), weights_of({"w", {2, 2}}), {writer.finish()}, 1, {});
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return "";
  };
  const Box top{{0, 1}, {0, 2}};
  EXPECT_EQ(failure_with({top, {{1, 2}, {0, 2}}}), "");
  EXPECT_TRUE(failure_with({top}).ends_with("/model/w: row 1, column 0 is written 0 times"));
  EXPECT_TRUE(failure_with({top, {{0, 2}, {1, 2}}}).ends_with("row 0, column 1 is written 2 times"));
  EXPECT_TRUE(failure_with({top, {{1, 3}, {0, 2}}}).ends_with("lies outside it"));
}

// Whole tensors, of which the section "optimizer/momentum" lists some and is given some.
void save_some(const fs::path& folder, const std::vector<int64_t>& listed,
               const std::vector<int64_t>& written) {
  io::ShardWriter writer(folder, 0);
  const auto write = [&](int64_t section, int64_t number) {
    const io::TensorInfo& tensor = kTensors[number];
    writer.write(
        {section, number, tensor.whole()},
        values_of(CountingSource(kTensors, section == 0 ? 0 : 0.5), tensor.name, tensor.whole()).data());
  };
  for (const int64_t number : {0, 1, 2, 3}) write(0, number);
  for (const int64_t number : written) write(1, number);
  io::write_checkpoint_index(folder,
                             {kTensors, {{io::kModelSection, {0, 1, 2, 3}}, {"optimizer/momentum", listed}}},
                             {writer.finish()}, 1, {});
}

// As a faulty writer might have left it: with a right checksum.
void replace_sections(const fs::path& folder, const std::string& text) {
  const io::hdf5::Object file(H5Fopen((folder / "index.h5").c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
  io::hdf5::check(H5Ldelete(file, "layout/sections", H5P_DEFAULT));
  io::hdf5::write_attribute(
      io::hdf5::write_dataset(file, "layout/sections", H5T_STD_U8LE, {std::ssize(text)}, text.data()),
      "checksum", io::checkpoint::checksum(text.data(), std::ssize(text)));
}

TEST(Checkpoint, section_may_cover_only_some_tensors) {
  const Scratch scratch;
  save_some(scratch.path(), {1, 2}, {1, 2});
  const std::vector<float> experts = values_of(CountingSource(kTensors, 0.5), "experts", kTensors[2].whole());
  const auto expect_some = [&](const io::CheckpointReader& reader) {
    reader.check();
    EXPECT_EQ(reader.source().tensors(), kTensors);
    const io::TensorSource& some = reader.source("optimizer/momentum");
    EXPECT_EQ(some.tensors(), (std::vector{kTensors[1], kTensors[2]}));
    EXPECT_EQ(values_of(some, "experts", kTensors[2].whole()), experts);
  };
  expect_some(io::CheckpointReader(scratch.path()));
  expect_some({scratch.path(), io::pack_index(scratch.path())});
  EXPECT_EQ(read_view(scratch.path(), "/optimizer/momentum/", kTensors[2]), experts);
  EXPECT_EQ(H5Lexists(io::hdf5::open_file(scratch / "index.h5"), "/optimizer/momentum/matrix", H5P_DEFAULT),
            0);
}

TEST(Checkpoint, pieces_that_differ_from_a_sections_list_are_not_written_and_are_damage) {
  const Scratch scratch;
  EXPECT_THROW(save_some(scratch.path(), {1, 2}, {1}), std::runtime_error);
  EXPECT_THROW(save_some(scratch.path(), {1}, {1, 2}), std::runtime_error);
  const std::map<std::string, std::string> faults{
      {"[0, 1, 2]", "/optimizer/momentum/matrix: row 0, column 0 is written 0 times"},
      {"[1]", "a piece belongs to no tensor of its section"},
      {"[1, 1]", "unknown or out of order"},
      {"[1, 2, 4]", "unknown or out of order"},
      {"[-1]", "unknown or out of order"}};
  for (const auto& [list, fault] : faults) {
    save_some(scratch.path(), {1, 2}, {1, 2});
    replace_sections(
        scratch.path(),
        R"([{"name": "model", "tensors": [0, 1, 2, 3]}, {"name": "optimizer/momentum", "tensors": )" + list +
            "}]");
    expect_damage([&] { io::CheckpointReader{scratch.path()}; }, fault);
  }
}

TEST(Checkpoint, lost_cut_or_altered_shard_is_damage) {
  const Scratch scratch;
  save(scratch.path(), 2);
  const fs::path shard = scratch / "shard-00001.h5";
  const auto restore = [&] {
    values_of(io::CheckpointReader(scratch.path()).source(), "matrix", {{3, 4}, {0, 1}});
  };
  const float last_weight = 34;
  flip_byte(shard, io::read_file(shard).find(reinterpret_cast<const char*>(&last_weight), 0, sizeof(float)));
  expect_damage(restore, "shard-00001.h5 is damaged: a piece of /model/matrix does not match");
  fs::resize_file(shard, 1000);
  expect_damage(restore, "shard-00001.h5 is damaged: it has 1,000 bytes");
  fs::remove(shard);
  expect_damage(restore, "shard-00001.h5 is missing");
  expect_damage([&] { io::CheckpointReader(scratch.path()).check_sizes(); }, "shard-00001.h5 is missing");
}

TEST(Checkpoint, lost_cut_or_altered_index_is_damage) {
  const Scratch scratch;
  save(scratch.path(), 2);
  const fs::path index = scratch / "index.h5";
  const auto open = [&] { io::CheckpointReader{scratch.path()}; };
  flip_byte(index, io::read_file(index).find("hidden_size"));
  expect_damage(open, "index.h5 is damaged: /documents/config.json does not match");
  fs::resize_file(index, 1000);
  expect_damage(open, "index.h5 is damaged");
  fs::remove(index);
  expect_damage(open, "index.h5 is missing");
}

TEST(Checkpoint, impossible_sizes_are_damage_despite_right_checksums) {
  const Scratch scratch;
  const auto open = [&] { io::CheckpointReader{scratch.path()}; };
  const auto table = [](int64_t rank, int64_t bytes) {
    return io::checkpoint::pack_table({rank, bytes}, {});
  };
  io::write_checkpoint_index(scratch.path(), {}, {table(0, INT64_MAX), table(1, INT64_MAX)}, 1, {});
  expect_damage(open, "a shard has an impossible size");
  const io::checkpoint::Piece far{.box = {{0, 1}, {0, 1}}, .offset = INT64_MAX};
  io::write_checkpoint_index(scratch.path(), weights_of({"a", {1}}),
                             {io::checkpoint::pack_table({0, 9}, {far})}, 1, {});
  expect_damage(open, "a piece lies outside the shards");
}

TEST(Checkpoint, check_finds_a_flipped_bit_anywhere_without_hdf5_noise) {
  const DamagedHdf5Scope damaged;
  const Scratch scratch;
  save(scratch.path(), 1);
  testing::internal::CaptureStderr();
  for (const char* name : {"index.h5", "shard-00000.h5"}) {
    for (size_t offset = 0; offset < fs::file_size(scratch / name); offset += 61) {
      flip_byte(scratch / name, offset);
      expect_damage([&] { io::CheckpointReader(scratch.path()).check(); }, name);
      flip_byte(scratch / name, offset);
    }
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  io::CheckpointReader(scratch.path()).check();
}

TEST(Checkpoint, parts_of_a_check_share_the_reading_and_miss_nothing) {
  const Scratch scratch;
  save(scratch.path(), 2);
  const io::CheckpointReader reader(scratch.path(), io::pack_index(scratch.path()));
  const auto parts_with_damage = [&](io::CheckDepth depth) {
    int count = 0;
    for (int64_t part = 0; part < 5; ++part) count += reader.find_damage(part, 5, depth).empty() ? 0 : 1;
    return count;
  };
  const auto loads = [&] {
    const io::CheckpointReader fresh(scratch.path(), io::pack_index(scratch.path()));
    try {
      for (const char* section : {io::kModelSection, kMoments}) {
        for (const io::TensorInfo& tensor : fresh.source(section).tensors())
          fresh.source(section).read(tensor.name, tensor.whole(), std::vector<float>(tensor.size()).data());
      }
    } catch (const io::DamagedCheckpoint&) {
      return false;
    }
    return true;
  };
  EXPECT_EQ(parts_with_damage(io::CheckDepth::everything), 0);
  EXPECT_TRUE(loads());
  for (const char* name : {"shard-00000.h5", "shard-00001.h5"}) {
    for (size_t offset = 0; offset < fs::file_size(scratch / name); offset += 149) {
      flip_byte(scratch / name, offset);
      EXPECT_EQ(parts_with_damage(io::CheckDepth::everything), 1) << name << " at " << offset;
      // Each byte is checked either beforehand or by the loading.
      EXPECT_EQ(parts_with_damage(io::CheckDepth::all_but_pieces), loads() ? 1 : 0)
          << name << " at " << offset;
      flip_byte(scratch / name, offset);
    }
  }
}

// It needs 2 GiB of memory and of disk. Run it with --gtest_also_run_disabled_tests.
TEST(Checkpoint, DISABLED_tensor_above_2_gib) {
  const Scratch scratch;
  const io::TensorInfo tensor{"huge", {(1 << 19) + 3, 1024}};
  std::vector<float> values(tensor.size());
  for (int64_t row = 0; row < tensor.rows(); ++row) values[row * 1024] = static_cast<float>(row);
  io::ShardWriter writer(scratch.path(), 0);
  writer.write({.box = tensor.whole()}, values.data());
  io::write_checkpoint_index(scratch.path(), weights_of(tensor), {writer.finish()}, 1, {});
  const io::CheckpointReader reader(scratch.path());
  reader.check();
  for (int64_t row = 0; row < tensor.rows(); ++row) values[row * 1024] = -1;
  reader.source().read("huge", tensor.whole(), values.data());
  for (int64_t row = 0; row < tensor.rows(); ++row) ASSERT_EQ(values[row * 1024], static_cast<float>(row));
}

TEST(Checkpoint, newer_format_is_refused_and_is_not_damage) {
  const Scratch scratch;
  io::hdf5::write_attribute(io::hdf5::create_file(scratch / "index.h5"), "format_version", 3);
  expect_refusal([&] { io::CheckpointReader{scratch.path()}; },
                 "has format_version 3, and this weft reads up to 2");
  expect_refusal([&] { io::pack_index(scratch.path()); }, "has format_version 3");
}

TEST(Checkpoint, full_disk_fails_clearly_and_leaves_the_last_checkpoint_loadable) {
  const DamagedHdf5Scope damaged;
  const Scratch scratch;
  const io::CheckpointFolder folder(scratch.path());
  save(folder.staging_of(1), 1);
  folder.commit(1);
  const auto index_bytes = static_cast<int64_t>(fs::file_size(folder.path_of(1) / "index.h5"));
  for (int64_t room = index_bytes - 1; room > 0; room -= 997) {
    folder.begin(2);
    const std::string failure = failure_on_full_disk(room, [&] { save(folder.staging_of(2), 1); });
    EXPECT_TRUE(failure.starts_with("cannot write " + folder.staging_of(2).string())) << failure;
    EXPECT_TRUE(failure.ends_with("File too large")) << failure;
  }
  ASSERT_EQ(io::resolve_checkpoint(scratch.path()), folder.path_of(1));
  io::CheckpointReader(folder.path_of(1)).check();
}

TEST(CheckpointFolder, lists_only_committed_steps_in_numeric_order) {
  const Scratch scratch;
  const io::CheckpointFolder folder(scratch.path());
  EXPECT_TRUE(folder.list().empty());
  for (const int64_t step : {1000000, 999999, 5, 6, 7}) folder.begin(step);
  folder.commit(1000000);
  folder.commit(999999, true);
  folder.commit(5);
  folder.commit(6);
  scratch.write("checkpoints/step-000005/pinned", "");
  folder.remove(6);
  scratch.write("checkpoints/step-000005.backup/index.h5", "");
  scratch.write("checkpoints/.removing-000004/index.h5", "");
  EXPECT_EQ(folder.list(), (std::vector<io::SavedStep>{{5, true}, {999999, true}, {1000000, false}}));
  folder.remove_leftovers();
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.root()), {}), 4);
}

TEST(CheckpointFolder, commit_replaces_a_checkpoint_of_the_same_step) {
  const Scratch scratch;
  const io::CheckpointFolder folder(scratch.path());
  scratch.write("checkpoints/step-000003/old", "");
  folder.begin(3);
  io::write_atomically(folder.staging_of(3) / "new", "");
  folder.commit(3);
  EXPECT_TRUE(fs::exists(folder.path_of(3) / "new"));
  EXPECT_FALSE(fs::exists(folder.path_of(3) / "old"));
}

TEST(CheckpointFolder, keeps_the_newest_the_pinned_and_the_first_of_each_span) {
  const std::vector<io::SavedStep> saved{{40}, {80}, {100}, {120, true}, {160}, {210}, {240}, {280}, {290}};
  EXPECT_EQ(io::expired_checkpoints(saved, 2, 100), (Steps{80, 160, 240}));
  EXPECT_EQ(io::expired_checkpoints(saved, 3, 0), (Steps{40, 80, 100, 160, 210}));
  EXPECT_EQ(io::expired_checkpoints({{2}, {1}}, 0, 0), (Steps{1}));
  EXPECT_EQ(io::expired_checkpoints(saved, 20, 0), Steps{});
}

TEST(CheckpointFolder, resolves_the_ways_to_name_a_checkpoint) {
  const Scratch scratch;
  const fs::path older = scratch.write("run/checkpoints/step-000009/index.h5", "").parent_path();
  const fs::path newer = scratch.write("run/checkpoints/step-000010/index.h5", "").parent_path();
  EXPECT_EQ(io::resolve_checkpoint(scratch / "run"), newer);
  EXPECT_EQ(io::resolve_checkpoint(scratch / "run/checkpoints/"), newer);
  EXPECT_EQ(io::resolve_checkpoint(older / ""), older);
  EXPECT_EQ(io::resolve_checkpoint(older / "index.h5"), older);
  EXPECT_FALSE(io::resolve_checkpoint(scratch.write("model/config.json", "{}")));
  EXPECT_FALSE(io::resolve_checkpoint(scratch / "model"));
  EXPECT_FALSE(io::resolve_checkpoint(scratch / "absent"));
}

}  // namespace
}  // namespace weft::test
