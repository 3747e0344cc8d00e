// Streaming tensors into a Hugging Face model folder.
#include <algorithm>
#include <cmath>
#include <deque>
#include <span>

#include "base/error.hpp"
#include "base/json.hpp"
#include "io/files.hpp"
#include "io/safetensors/safetensors.hpp"

namespace weft::io {
namespace {

using Shard = std::vector<TensorInfo>;  // With the types to write.

std::vector<Shard> group_into_shards(const std::vector<TensorInfo>& tensors, int64_t shard_bytes) {
  std::vector<Shard> shards(1);
  int64_t filled = 0;
  for (const TensorInfo& tensor : tensors) {
    const int64_t bytes = tensor.size() * size_of(tensor.dtype);
    if (!shards.back().empty() && filled + bytes > shard_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(tensor);
    filled += bytes;
  }
  return shards;
}

void write_header(AtomicFile& file, const Shard& shard) {
  Json header = Json::object().set("__metadata__", Json::object().set("format", "pt"));
  int64_t offset = 0;
  for (const TensorInfo& tensor : shard) {
    const auto* type = std::ranges::find(kSafetensorsFloats, tensor.dtype, &SafetensorsFloat::dtype);
    WEFT_ASSERT(type != kSafetensorsFloats.end());
    WEFT_ASSERT(!header.has(tensor.name));
    const int64_t end = offset + tensor.size() * size_of(tensor.dtype);
    header.set(tensor.name, Json::object()
                                .set("dtype", type->name)
                                .set("shape", Json::array_of(tensor.shape))
                                .set("data_offsets", Json::array().push(offset).push(end)));
    offset = end;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');  // Readers that map the file want aligned data.
  const uint64_t length = text.size();
  file.write(&length, sizeof length);
  file.write(text);
}

void refuse_fp16_overflow(std::span<const float> values, const std::string& name) {
  constexpr float kRoundsToInfinity = 65520;
  for (const float value : values) {
    if (std::abs(value) >= kRoundsToInfinity && std::isfinite(value)) {
      refuse("{} holds {}, and fp16 ends at 65504; export as bf16 or fp32", name, value);
    }
  }
}

void write_data(AtomicFile& file, const Shard& shard, const TensorSource& source) {
  std::vector<float> values;
  std::vector<char> bytes;
  for (const TensorInfo& tensor : shard) {
    for (const Box& piece : cut_into_pieces(tensor.whole())) {
      values.resize(piece.size());
      bytes.resize(piece.size() * size_of(tensor.dtype));
      source.read(tensor.name, piece, values.data());
      if (tensor.dtype == DType::fp16) refuse_fp16_overflow(values, tensor.name);
      narrow(values.data(), bytes.data(), tensor.dtype, piece.size());
      file.write(bytes.data(), std::ssize(bytes));
    }
  }
}

std::string index_text(const std::vector<Shard>& shards, const std::vector<fs::path>& paths) {
  Json weight_map = Json::object();
  int64_t elements = 0, bytes = 0;
  for (size_t number = 0; number < shards.size(); ++number) {
    for (const TensorInfo& tensor : shards[number]) {
      weight_map.set(tensor.name, paths[number].filename().string());
      elements += tensor.size();
      bytes += tensor.size() * size_of(tensor.dtype);
    }
  }
  const Json metadata = Json::object().set("total_parameters", elements).set("total_size", bytes);
  return Json::object().set("metadata", metadata).set("weight_map", weight_map).dump(2) + '\n';
}

// Whether an export writes such a file, finished or under AtomicFile's temporary name.
bool is_weight_file(std::string name) {
  if (const size_t suffix = name.rfind(".partial-"); name.starts_with('.') && suffix != std::string::npos) {
    name = name.substr(1, suffix - 1);
  }
  if (name == kSafetensorsFile || name == kSafetensorsIndex) return true;
  std::ranges::replace_if(name, [](char letter) { return letter >= '0' && letter <= '9'; }, '0');
  return name == "model-00000-of-00000.safetensors";
}

void remove_other_weights(const fs::path& folder, const std::vector<fs::path>& written) {
  std::vector<fs::path> stale;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const bool fresh = std::ranges::find(written, entry.path()) != written.end();
    if (!fresh && is_weight_file(entry.path().filename().string())) stale.push_back(entry.path());
  }
  for (const fs::path& path : stale) fs::remove(path);
  sync_path(folder);
}

}  // namespace

std::vector<fs::path> write_safetensors(const fs::path& folder, const TensorSource& source,
                                        const std::vector<TensorInfo>& tensors, DType dtype,
                                        int64_t shard_bytes,
                                        const std::function<bool(std::string_view name)>& stays_fp32) {
  make_folders(folder);
  Shard typed = tensors;
  for (TensorInfo& tensor : typed) tensor.dtype = stays_fp32 && stays_fp32(tensor.name) ? DType::fp32 : dtype;
  const std::vector<Shard> shards = group_into_shards(typed, shard_bytes);
  const bool sharded = shards.size() > 1;
  std::vector<fs::path> paths;
  std::deque<AtomicFile> files;
  for (const Shard& shard : shards) {
    const std::string numbered =
        fmt::format("model-{:05}-of-{:05}.safetensors", paths.size() + 1, shards.size());
    paths.push_back(folder / (sharded ? numbered : kSafetensorsFile));
    AtomicFile& file = files.emplace_back(paths.back());
    write_header(file, shard);
    write_data(file, shard, source);
    file.close();
  }
  if (sharded) {
    paths.push_back(folder / kSafetensorsIndex);
    files.emplace_back(paths.back()).write(index_text(shards, paths));
    files.back().close();
    // The old index goes first and the new one comes last, so no reader meets a mix of old and new shards.
    fs::remove(folder / kSafetensorsIndex);
  }
  for (AtomicFile& file : files) file.commit();
  remove_other_weights(folder, paths);
  return paths;
}

}  // namespace weft::io
