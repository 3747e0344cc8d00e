// Hugging Face weight files, in and out.
#include "io/safetensors/safetensors.hpp"

#include <gtest/gtest.h>

#include <set>

#include "base/json.hpp"
#include "fixtures.hpp"
#include "io/files.hpp"
#include "support/scratch.hpp"

namespace weft::test {
namespace {

using namespace std::string_literals;
using Names = std::set<std::string>;

CountingSource small_model(float first = 0) {
  return CountingSource({{"matrix", {5, 7}}, {"experts", {2, 3, 4}}, {"bias", {9}}}, first);
}

void export_to(const Scratch& scratch, const io::TensorSource& source, DType dtype,
               int64_t shard_bytes = io::kSafetensorsShardBytes) {
  io::write_safetensors(scratch.path(), source, source.tensors(), dtype, shard_bytes);
}

Names files_in(const Scratch& scratch) {
  Names names;
  for (const auto& entry : std::filesystem::directory_iterator(scratch.path())) {
    names.insert(entry.path().filename());
  }
  return names;
}

std::string file_bytes(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

TEST(Safetensors, reads_three_float_types_and_refuses_others_only_when_read) {
  const Scratch scratch;
  scratch.write("model.safetensors", file_bytes(R"({"__metadata__": {"format": "pt"},
      "single": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]},
      "mask": {"dtype": "BOOL", "shape": [1], "data_offsets": [4, 5]},
      "brain": {"dtype": "BF16", "shape": [1], "data_offsets": [5, 7]},
      "half": {"dtype": "F16", "shape": [1], "data_offsets": [7, 9]}})",
                                                "\0\0\xc0\x3f\1\0\xc0\0\x38"s));
  const auto source = io::open_safetensors(scratch.path());
  const Box first{{0, 1}, {0, 1}};
  EXPECT_EQ(values_of(*source, "single", first)[0], 1.5F);
  EXPECT_EQ(values_of(*source, "brain", first)[0], -2.0F);
  EXPECT_EQ(values_of(*source, "half", first)[0], 0.5F);
  EXPECT_FALSE(source->find("mask")->readable());
  expect_refusal([&] { values_of(*source, "mask", first); }, "mask is stored as BOOL");
  expect_refusal([&] { values_of(*source, "other", first); }, "no tensor named other");
  EXPECT_THROW(values_of(*source, "half", {{0, 1}, {0, 2}}), std::runtime_error);
}

TEST(Safetensors, export_reads_back_rounded_to_its_type) {
  const CountingSource model = small_model();
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    const Scratch scratch;
    export_to(scratch, model, dtype, 100);
    const auto source = io::open_safetensors(scratch.path());
    ASSERT_EQ(source->tensors().size(), 3);
    for (const io::TensorInfo& tensor : model.tensors()) {
      EXPECT_EQ(*source->find(tensor.name), (io::TensorInfo{tensor.name, tensor.shape, dtype}));
      const Box box{{tensor.rows() / 2, tensor.rows()}, {1, 3}};
      std::vector<float> expected = values_of(model, tensor.name, box);
      // fp16 holds whole numbers up to 2048 exactly.
      for (float& value : expected) value = dtype == DType::bf16 ? from_bf16(to_bf16(value)) : value;
      EXPECT_EQ(values_of(*source, tensor.name, box), expected);
    }
  }
}

TEST(Safetensors, boxes_are_right_in_tensors_larger_than_the_buffer) {
  const Scratch scratch;
  const CountingSource model({{"tall", {600, 2000}}, {"wide", {2, kPieceElements + 9}}});
  export_to(scratch, model, DType::fp32);
  const auto source = io::open_safetensors(scratch / "model.safetensors");
  const std::vector<std::pair<std::string, Box>> reads{{"tall", {{1, 600}, {3, 1999}}},
                                                       {"tall", {{7, 590}, {1000, 1003}}},
                                                       {"wide", {{0, 2}, {2, kPieceElements + 8}}}};
  for (const auto& [name, box] : reads)
    EXPECT_TRUE(values_of(*source, name, box) == values_of(model, name, box));
}

TEST(Safetensors, export_leaves_no_weights_of_an_earlier_one) {
  const Scratch scratch;
  scratch.write("model-notes.safetensors", "the user's own");
  export_to(scratch, small_model(), DType::fp32);
  export_to(scratch, small_model(), DType::fp32, 1);
  export_to(scratch, small_model(), DType::fp32, 140);
  EXPECT_EQ(files_in(scratch), (Names{"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors",
                                      "model.safetensors.index.json", "model-notes.safetensors"}));
  EXPECT_EQ(io::read_json(scratch / "model.safetensors.index.json")["metadata"].get_int("total_size"),
            68 * 4);
  export_to(scratch, small_model(), DType::fp32);
  EXPECT_EQ(files_in(scratch), (Names{"model.safetensors", "model-notes.safetensors"}));
}

TEST(Safetensors, fp16_overflow_is_refused_and_the_earlier_export_survives) {
  const Scratch scratch;
  export_to(scratch, small_model(), DType::fp16, 1);
  const Names before = files_in(scratch);
  expect_refusal([&] { export_to(scratch, small_model(63512), DType::fp16, 1); }, "bias holds 65520");
  EXPECT_EQ(files_in(scratch), before);
  EXPECT_EQ(values_of(*io::open_safetensors(scratch.path()), "matrix", {{0, 1}, {1, 2}})[0], 1.0F);
}

TEST(Safetensors, index_that_disagrees_with_its_files_names_what_is_missing) {
  const Scratch scratch;
  export_to(scratch, small_model(), DType::fp32, 140);
  const auto open = [&] { io::open_safetensors(scratch.path()); };
  std::filesystem::remove(scratch / "model-00002-of-00002.safetensors");
  expect_refusal(open, "there is no model-00002-of-00002.safetensors");
  scratch.write("model.safetensors.index.json",
                R"({"weight_map": {"bias": "model-00001-of-00002.safetensors"}})");
  expect_refusal(open, "places bias in model-00001-of-00002.safetensors, which does not hold it");
  scratch.write("model.safetensors.index.json", R"({"weight_map": {"bias": "../other.safetensors"}})");
  expect_refusal(open, "shards must lie beside their index");
  scratch.write("model.safetensors.index.json", R"({"weight_map": {"a": ")" + std::string(300, 'x') + "\"}}");
  expect_refusal(open, "name too long");
}

TEST(Safetensors, unusable_folders_and_files_say_what_is_wrong) {
  const Scratch scratch;
  const auto open = [&] { io::open_safetensors(scratch.path()); };
  expect_refusal(open, "holds no weights");
  scratch.write("pytorch_model.bin", "");
  expect_refusal(open, "does not read PyTorch pickles");

  const auto entry = [](const std::string& name, const std::string& shape) {
    return "\"" + name + R"(": {"dtype": "F32", "data_offsets": [0, 4], "shape": )" + shape + "}";
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "has only 0 bytes"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"<!DOCTYPE html>", "not a safetensors file"},
      {file_bytes("{}", "").substr(0, 9), "ends inside its header"},
      {file_bytes("{" + entry("w", "[1]") + "}", "12"), "w ends 2 bytes past the end"},
      {file_bytes("{" + entry("w", "[2]") + "}", "1234"), "w has 4 bytes, but shape [2] in F32 needs 8"},
      {file_bytes("{" + entry("w", "[4294967296, 4294967296]") + "}", "1234"), "no tensor can have"},
      {file_bytes("{" + entry("v", "[1]") + "," + entry("w", "[1]") + "}", "1234"), "v and w share bytes"}};
  for (const auto& [bytes, message] : cases) {
    scratch.write("model.safetensors", bytes);
    expect_refusal(open, message);
  }
}

}  // namespace
}  // namespace weft::test
