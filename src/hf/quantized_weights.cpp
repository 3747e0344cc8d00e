#include "hf/quantized_weights.hpp"

#include <fmt/ranges.h>

#include <array>
#include <cmath>
#include <set>

#include "base/error.hpp"
#include "io/safetensors/safetensors.hpp"

namespace weft::hf {
namespace {

constexpr const char* kQuantization = "quantization_config";
constexpr int64_t kMxBlock = 32;  // The values that share a scale.

struct BlockSize {
  int64_t rows = 128, cols = 128;
};

BlockSize block_size_in(const Json& settings) {
  const Json given = settings["weight_block_size"];
  if (given.is_null() && !settings.has_null("weight_block_size")) return {};
  const std::vector<Json> sides = given.items();
  if (sides.size() != 2 || std::ranges::any_of(sides, [](const Json& side) {
        return side.as_int() < 1 || side.as_int() > INT32_MAX;
      }))
    refuse("{} is {}; weft decodes FP8 in blocks, such as [128, 128]", given.where(), given.dump());
  return {sides[0].as_int(), sides[1].as_int()};
}

class DecodedTensors final : public io::TensorSource {
 public:
  DecodedTensors(std::unique_ptr<io::TensorSource> stored, BlockSize block, std::string origin)
      : stored_(std::move(stored)), block_(block), origin_(std::move(origin)) {
    std::vector<std::pair<io::TensorInfo, Source>> all;
    std::set<const io::TensorInfo*> scales;
    for (const io::TensorInfo& tensor : stored_->tensors())
      scales.insert(all.emplace_back(plain_form_of(tensor)).second.scales);
    for (auto& [plain, source] : all) {
      if (scales.contains(source.codes)) continue;
      tensors_.push_back(std::move(plain));
      sources_.push_back(source);
    }
  }

  const std::vector<io::TensorInfo>& tensors() const override { return tensors_; }

  void read(std::string_view name, const Box& box, float* dense_out) const override {
    const io::TensorInfo& plain = locate(name, box);
    const Source& source = sources_[&plain - tensors_.data()];
    if (!plain.readable())
      refuse("{}: {} is stored as {}, but has no scales beside it", origin_, name, plain.unreadable_type);
    if (source.scales == nullptr || box.size() == 0)
      return stored_->read(source.codes->name, source.scales == nullptr ? box : Box{}, dense_out);
    // A stack is decoded a matrix at a time.
    const int64_t height = plain.shape[plain.shape.size() - 2];
    for (int64_t matrix = box.rows.begin / height; matrix * height < box.rows.end; ++matrix) {
      const Box own{box.rows.shifted(-matrix * height).overlap({0, height}), box.cols};
      source.codes->unreadable_type == io::kSafetensorsE4m3
          ? read_fp8(source, matrix, height, own, dense_out)
          : read_mxfp4(source, matrix * plain.cols(), own, dense_out);
      dense_out += own.size();
    }
  }

 private:
  struct Source {
    const io::TensorInfo *codes = nullptr, *scales = nullptr;
  };

  std::pair<io::TensorInfo, Source> plain_form_of(const io::TensorInfo& tensor) const {
    constexpr std::string_view kBlocks = "_blocks";
    const bool is_fp8 = tensor.unreadable_type == io::kSafetensorsE4m3 && tensor.shape.size() >= 2;
    const bool is_mx = tensor.unreadable_type == io::kSafetensorsBytes && tensor.name.ends_with(kBlocks) &&
                       tensor.shape.size() == 4;
    io::TensorInfo plain{tensor.name.substr(0, tensor.name.size() - (is_mx ? kBlocks.size() : 0)),
                         tensor.shape};
    const io::TensorInfo* scales =
        is_fp8 || is_mx ? stored_->find(plain.name + (is_mx ? "_scales" : "_scale_inv")) : nullptr;
    if (scales == nullptr) return {tensor, {&tensor}};
    std::vector<int64_t> wanted = tensor.shape;
    if (is_mx) {
      wanted.pop_back();
      plain.shape = {wanted[0], wanted[2] * kMxBlock, wanted[1]};
    } else {
      wanted.back() = ceil_div(wanted.back(), block_.cols);
      wanted[wanted.size() - 2] = ceil_div(wanted[wanted.size() - 2], block_.rows);
    }
    if (scales->shape != wanted || scales->unreadable_type != (is_mx ? io::kSafetensorsBytes : "") ||
        (is_mx && tensor.cols() != kMxBlock / 2)) {
      refuse("{}: {} is {}, so {} must be {} of {}, but it is {}{}", origin_, tensor.name, tensor.shape,
             scales->name, is_mx ? "bytes" : "floats", wanted, scales->shape,
             is_mx ? "" : "; is weight_block_size right?");
    }
    return {plain, {&tensor, scales}};
  }

  std::vector<float> values_of(const io::TensorInfo& tensor, const Box& box) const {
    std::vector<float> values(box.size());
    stored_->read(tensor.name, box, values.data());
    return values;
  }

  void read_fp8(const Source& source, int64_t matrix, int64_t height, const Box& box, float* out) const {
    stored_->read(source.codes->name, {box.rows.shifted(matrix * height), box.cols}, out);
    const Range blocks{box.rows.begin / block_.rows, ceil_div(box.rows.end, block_.rows)};
    const int64_t width = source.scales->cols();
    const std::vector<float> scales =
        values_of(*source.scales, {blocks.shifted(matrix * ceil_div(height, block_.rows)), {0, width}});
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
      const float* own = &scales[(row / block_.rows - blocks.begin) * width];
      for (int64_t block = box.cols.begin / block_.cols; block * block_.cols < box.cols.end; ++block) {
        const int64_t count = box.cols.overlap({block * block_.cols, (block + 1) * block_.cols}).size();
        out = std::transform(out, out + count, out,
                             [scale = own[block]](float value) { return value * scale; });
      }
    }
  }

  // The plain matrix is [in, out], and the codes run along `in`, two to a byte from the low bits.
  void read_mxfp4(const Source& source, int64_t first_output, const Box& box, float* out) const {
    constexpr std::array<float, 16> kValues{0,     0.5F,  1,  1.5F,  2,  3,  4,  6,
                                            -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    constexpr int64_t kOutputs = 64;  // At a time, so that the transposition stays in the cache.
    const int64_t blocks = source.scales->cols();
    for (int64_t first = 0; first < box.cols.size(); first += kOutputs) {
      const Range outputs =
          Range{first, std::min(first + kOutputs, box.cols.size())}.shifted(first_output + box.cols.begin);
      const std::vector<float> bytes =
          values_of(*source.codes, {{outputs.begin * blocks, outputs.end * blocks}, {0, kMxBlock / 2}});
      std::vector<float> scales = values_of(*source.scales, {outputs, {0, blocks}});
      for (float& scale : scales) scale = std::ldexp(1.0F, static_cast<int>(scale) - 127);
      for (int64_t input = box.rows.begin; input < box.rows.end; ++input) {
        float* row = out + (input - box.rows.begin) * box.cols.size() + first;
        for (int64_t i = 0; i < outputs.size(); ++i) {
          const auto byte = static_cast<unsigned>(bytes[i * blocks * (kMxBlock / 2) + input / 2]);
          row[i] = kValues[byte >> input % 2 * 4 & 15] * scales[i * blocks + input / kMxBlock];
        }
      }
    }
  }

  std::unique_ptr<io::TensorSource> stored_;
  BlockSize block_;
  std::string origin_;
  std::vector<io::TensorInfo> tensors_;
  std::vector<Source> sources_;
};

}  // namespace

Json without_quantization(Json config) {
  const Json settings = config[kQuantization];
  if (settings.is_null()) return config;
  const std::string method = settings.get_string("quant_method", "");
  if (method != "fp8" && method != "mxfp4") {
    refuse(
        "{}: quantized models are not implemented, but for the methods fp8 and mxfp4; use the model's fp32, "
        "bf16 or fp16 release",
        settings.where());
  }
  if (settings.get_string("fmt", "e4m3") != "e4m3")
    refuse("{} is not implemented; weft decodes e4m3", settings["fmt"].where());
  block_size_in(settings);
  return config.erase(kQuantization);
}

std::unique_ptr<io::TensorSource> open_decoded(const std::filesystem::path& folder, const Json& config) {
  if (!config.has(kQuantization)) return io::open_safetensors(folder);
  return std::make_unique<DecodedTensors>(io::open_safetensors(folder, true),
                                          block_size_in(config[kQuantization]), folder.string());
}

}  // namespace weft::hf
