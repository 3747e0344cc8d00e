// Reading safetensors files: an 8-byte length, a JSON header of that length, then the tensors' bytes.
#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/strings.hpp"
#include "core/e4m3.hpp"
#include "io/files.hpp"
#include "io/safetensors/safetensors.hpp"

namespace weft::io {
namespace {

constexpr int64_t kHeaderLimitBytes = 100'000'000;  // The format's own limit.
constexpr int64_t kLengthBytes = 8;
// A gap between the wanted parts of two rows is read along with them if that is cheaper than another call.
constexpr int64_t kLargestGapBytes = 4096;

struct StoredTensor {
  TensorInfo info;
  fs::path file;
  Range bytes;  // In the file.
};

bool holds_codes(const TensorInfo& info) {
  return info.unreadable_type == kSafetensorsBytes || info.unreadable_type == kSafetensorsE4m3;
}

int64_t element_bytes_of(const TensorInfo& info) { return holds_codes(info) ? 1 : size_of(info.dtype); }

void widen_stored(const char* from, const TensorInfo& info, float* to, int64_t count) {
  const auto* codes = reinterpret_cast<const uint8_t*>(from);
  if (info.readable()) {
    widen(from, info.dtype, to, count);
  } else if (info.unreadable_type == kSafetensorsE4m3) {
    std::transform(codes, codes + count, to, from_e4m3);
  } else {
    std::copy_n(codes, count, to);
  }
}

void refuse_impostor(const InputFile& file) {
  const std::string start = file.read_up_to(0, 64);
  if (start.starts_with("version ") && contains(start, "git-lfs")) {
    refuse("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder",
           file.path().string());
  }
  if (file.size() < kLengthBytes) {
    refuse("{} is truncated: it has only {}; download it again", file.path().string(),
           count_of(file.size(), "byte"));
  }
}

std::string read_header_text(const InputFile& file) {
  refuse_impostor(file);
  uint64_t length = 0;
  file.read(0, &length, kLengthBytes);
  if (length > kHeaderLimitBytes) {
    refuse("{} is not a safetensors file: its header would be {} bytes long, and the limit is {}",
           file.path().string(), length, format_count(kHeaderLimitBytes));
  }
  if (static_cast<int64_t>(length) > file.size() - kLengthBytes) {
    refuse("{} is truncated: it ends inside its header of {} bytes; download it again", file.path().string(),
           length);
  }
  return file.read_up_to(kLengthBytes, static_cast<int64_t>(length));
}

std::vector<int64_t> parse_shape(const Json& list) {
  constexpr int64_t kMostElements = int64_t{1} << 56;
  std::vector<int64_t> shape;
  int64_t elements = 1;
  for (const Json& item : list.items()) {
    const int64_t extent = item.as_int();
    if (extent < 0 || extent > kMostElements / elements) {
      refuse("{} is {:.80}, which no tensor can have", list.where(), list.dump());
    }
    elements *= std::max<int64_t>(extent, 1);
    shape.push_back(extent);
  }
  return shape;
}

StoredTensor parse_tensor(const std::string& name, const Json& entry, const InputFile& file,
                          int64_t data_start) {
  const std::string type = entry.get_string("dtype");
  TensorInfo info{.name = name, .shape = parse_shape(entry.at("shape"))};
  const auto* known = std::ranges::find(kSafetensorsFloats, type, &SafetensorsFloat::name);
  if (known != kSafetensorsFloats.end()) {
    info.dtype = known->dtype;
  } else {
    info.unreadable_type = type.empty() ? "an unnamed type" : type;
  }

  const std::vector<Json> offsets = entry.at("data_offsets").items();
  if (offsets.size() != 2 || offsets[0].as_int() < 0 || offsets[1].as_int() < offsets[0].as_int()) {
    refuse("{}.data_offsets must be a start and an end, in that order", entry.where());
  }
  const Range bytes{offsets[0].as_int(), offsets[1].as_int()};
  if ((info.readable() || holds_codes(info)) && bytes.size() != info.size() * element_bytes_of(info)) {
    refuse("{} has {} bytes, but shape {} in {} needs {}", entry.where(), bytes.size(), entry["shape"].dump(),
           type, info.size() * element_bytes_of(info));
  }
  if (bytes.end > file.size() - data_start) {
    refuse("{} is truncated: {} ends {} past the end of the file; download it again", file.path().string(),
           name, count_of(bytes.end - (file.size() - data_start), "byte"));
  }
  return {std::move(info), file.path(), bytes.shifted(data_start)};
}

// In the order of their data.
std::vector<StoredTensor> read_header(const fs::path& path) {
  const InputFile file(path);
  const std::string text = read_header_text(file);
  if (!text.starts_with('{')) refuse("{} is not a safetensors file: it has no JSON header", path.string());
  const Json header = Json::parse(text, path.string());
  std::vector<StoredTensor> stored;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    stored.push_back(parse_tensor(name, header[name], file, kLengthBytes + std::ssize(text)));
  }
  std::ranges::sort(stored, {},
                    [](const StoredTensor& one) { return std::pair(one.bytes.begin, one.bytes.end); });
  for (size_t next = 1; next < stored.size(); ++next) {
    if (stored[next].bytes.begin < stored[next - 1].bytes.end) {
      refuse("{} is inconsistent: {} and {} share bytes", path.string(), stored[next - 1].info.name,
             stored[next].info.name);
    }
  }
  return stored;
}

// A tensor that a shard holds but the index does not assign to it is passed over.
std::vector<StoredTensor> follow_index(const fs::path& index) {
  const Json weight_map = read_json(index).at("weight_map");
  std::map<std::string, std::set<std::string>> names_by_shard;
  for (const std::string& name : weight_map.keys()) names_by_shard[weight_map.get_string(name)].insert(name);

  std::vector<std::string> missing;
  for (const auto& [shard, names] : names_by_shard) {
    if (fs::path(shard).has_parent_path()) {
      refuse("{} names the shard {}; shards must lie beside their index", index.string(), shard);
    }
    std::error_code error;
    const fs::file_type type = fs::status(index.parent_path() / shard, error).type();
    if (type == fs::file_type::not_found) missing.push_back(shard);
  }
  if (!missing.empty()) {
    refuse("{} is missing {} of the {} shards that {} lists: there is no {}", index.parent_path().string(),
           missing.size(), names_by_shard.size(), kSafetensorsIndex, list_choices(missing));
  }

  std::vector<StoredTensor> stored;
  for (auto& [shard, names] : names_by_shard) {
    for (StoredTensor& tensor : read_header(index.parent_path() / shard)) {
      if (names.erase(tensor.info.name) > 0) stored.push_back(std::move(tensor));
    }
    if (!names.empty()) {
      refuse("{} places {} in {}, which does not hold it", index.string(), *names.begin(), shard);
    }
  }
  return stored;
}

std::vector<StoredTensor> find_weights(const fs::path& path) {
  if (!fs::is_directory(path)) return read_header(path);
  // The same order of preference as transformers.
  if (fs::exists(fs::symlink_status(path / kSafetensorsFile))) return read_header(path / kSafetensorsFile);
  if (fs::exists(fs::symlink_status(path / kSafetensorsIndex))) return follow_index(path / kSafetensorsIndex);
  for (const char* pickled : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (!fs::exists(path / pickled)) continue;
    refuse(
        "{} has {} but no {}, and weft does not read PyTorch pickles; load the model in transformers and "
        "call save_pretrained to convert it",
        path.string(), pickled, kSafetensorsFile);
  }
  refuse("{} holds no weights: it has neither {} nor {}", path.string(), kSafetensorsFile, kSafetensorsIndex);
}

class SafetensorsSource final : public TensorSource {
 public:
  SafetensorsSource(std::vector<StoredTensor> stored, bool reads_codes)
      : stored_(std::move(stored)), reads_codes_(reads_codes) {
    for (const StoredTensor& tensor : stored_) tensors_.push_back(tensor.info);
  }

  const std::vector<TensorInfo>& tensors() const override { return tensors_; }

  void read(std::string_view name, const Box& box, float* dense_out) const override {
    const TensorInfo& info = locate(name, box);
    const StoredTensor& stored = stored_[&info - tensors_.data()];
    if (!info.readable() && !(reads_codes_ && holds_codes(info))) {
      refuse("{}: {} is stored as {}; weft reads F32, BF16 and F16", stored.file.string(), name,
             info.unreadable_type);
    }
    if (box.size() == 0) return;
    if (!file_ || file_->path() != stored.file) file_ = std::make_unique<InputFile>(stored.file);

    const int64_t element_bytes = element_bytes_of(info);
    const int64_t row_bytes = info.cols() * element_bytes;
    const bool small_gaps = row_bytes - box.cols.size() * element_bytes <= kLargestGapBytes;
    const int64_t rows_per_read = small_gaps ? std::max<int64_t>(1, kPieceElements / info.cols()) : 1;
    std::vector<char> buffer;
    for (const Box& piece : cut_into_pieces(box, std::min(kPieceElements, rows_per_read * box.cols.size()))) {
      const int64_t width = piece.cols.size();
      buffer.resize((piece.rows.size() - 1) * row_bytes + width * element_bytes);
      file_->read(stored.bytes.begin + piece.rows.begin * row_bytes + piece.cols.begin * element_bytes,
                  buffer.data(), std::ssize(buffer));
      for (int64_t row = 0; row < piece.rows.size(); ++row, dense_out += width) {
        widen_stored(buffer.data() + row * row_bytes, info, dense_out, width);
      }
    }
  }

 private:
  std::vector<StoredTensor> stored_;
  bool reads_codes_;
  std::vector<TensorInfo> tensors_;
  mutable std::unique_ptr<InputFile> file_;  // The one last read.
};

}  // namespace

std::unique_ptr<TensorSource> open_safetensors(const fs::path& path, bool reads_codes) {
  return std::make_unique<SafetensorsSource>(find_weights(path), reads_codes);
}

}  // namespace weft::io
