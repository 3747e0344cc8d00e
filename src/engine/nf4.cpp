#include "engine/nf4.hpp"

#include <algorithm>
#include <cmath>

#include "base/activity.hpp"
#include "base/error.hpp"

namespace weft::engine {
namespace {

void read_finite(const io::TensorSource& source, const std::string& name, const Box& box,
                 const std::string& origin, float* out) {
  source.read(name, box, out);
  const float* bad =
      std::find_if_not(out, out + box.size(), [](float value) { return std::isfinite(value); });
  if (bad == out + box.size()) return;
  refuse("{}: the tensor {} holds {}; these weights are damaged, so get them again or take earlier ones",
         origin, name, std::isnan(*bad) ? "NaN" : "infinity");
}

// From a box of the stored matrix to one of [out, in], or back.
Box as_out_by_in(const parallel::ParameterSpec& spec, const Box& box) {
  return spec.input_major ? Box{box.cols, box.rows} : box;
}

// All the blocks that some outputs' rows touch.
class Nf4Blocks {
 public:
  Nf4Blocks(const io::TensorSource& source, const parallel::ParameterSpec& spec, Range outputs,
            const std::string& origin)
      : inputs_(spec.input_major ? spec.rows() : spec.cols()),
        first_(outputs.begin * inputs_ / kNf4Block * kNf4Block) {
    const int64_t end = std::min(spec.rows() * spec.cols(), round_up(outputs.end * inputs_, kNf4Block));
    const Range rows{first_ / inputs_, ceil_div(end, inputs_)};
    std::vector<float> values(rows.size() * inputs_);
    read_finite(source, spec.name, as_out_by_in(spec, {rows, {0, inputs_}}), origin, values.data());
    if (spec.input_major) {
      const std::vector<float> stored = values;
      for (int64_t i = 0; i < std::ssize(values); ++i)
        values[i] = stored[i % inputs_ * rows.size() + i / inputs_];
    }
    values.erase(values.begin(), values.begin() + first_ % inputs_);
    values.resize(end - first_);
    values.resize(round_up(end - first_, kNf4Block));
    codes_.resize(values.size());
    for (size_t at = 0; at < values.size(); at += kNf4Block) add_block(&values[at], &codes_[at]);
  }

  int64_t place(int64_t output, int64_t input) const { return output * inputs_ + input - first_; }
  float scale_at(int64_t place) const { return scales_[place / kNf4Block]; }
  uint32_t code_at(int64_t place) const { return codes_[place]; }

 private:
  // Its loops have fixed lengths, and become vector code.
  void add_block(const float* values, uint8_t* codes) {
    int32_t largest = 0;
    for (int i = 0; i < kNf4Block; ++i)
      largest = std::max(largest, std::bit_cast<int32_t>(values[i]) & INT32_MAX);
    const float divisor = largest == 0 ? 1 : std::bit_cast<float>(largest);
    scales_.push_back(std::bit_cast<float>(largest));
    std::array<float, kNf4Block> shares{};
    std::array<int32_t, kNf4Block> below{};
    for (int i = 0; i < kNf4Block; ++i) shares[i] = values[i] / divisor;
    for (size_t code = 1; code < kNf4Values.size(); ++code) {
      const float middle = (kNf4Values[code - 1] + kNf4Values[code]) / 2;
      for (int i = 0; i < kNf4Block; ++i) below[i] += shares[i] > middle ? 1 : 0;
    }
    std::ranges::copy(below, codes);
  }

  int64_t inputs_, first_;
  std::vector<float> scales_;
  std::vector<uint8_t> codes_;
};

// The packed rows of a box of [out, in].
std::vector<uint32_t> packed_rows(const Nf4Blocks& blocks, const Box& box) {
  const int64_t cols = box.cols.size(), words = nf4_row_words(cols);
  std::vector<uint32_t> packed(box.rows.size() * words);
  for (int64_t row = 0; row < box.rows.size(); ++row) {
    uint32_t *own = &packed[row * words], *codes = own + nf4_first_code_word(cols);
    const int64_t first = blocks.place(box.rows.begin + row, box.cols.begin);
    own[0] = first % kNf4Block;
    for (int64_t block = 0; block * kNf4Block - own[0] < cols; ++block)
      own[1 + block] = std::bit_cast<uint32_t>(blocks.scale_at(first + block * kNf4Block));
    for (int64_t col = 0; col < cols; ++col) codes[col / 8] |= blocks.code_at(first + col) << col % 8 * 4;
  }
  return packed;
}

}  // namespace

void read_as_used(const io::TensorSource& source, const parallel::ParameterSpec& spec, const Box& box,
                  const std::string& origin, float* dense_out) {
  if (!spec.nf4) return read_finite(source, spec.name, box, origin, dense_out);
  const Nf4Blocks blocks(source, spec, as_out_by_in(spec, box).rows, origin);
  for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
    for (int64_t col = box.cols.begin; col < box.cols.end; ++col) {
      const int64_t place = spec.input_major ? blocks.place(col, row) : blocks.place(row, col);
      *dense_out++ = blocks.scale_at(place) * kNf4Values[blocks.code_at(place)];
    }
  }
}

void pack_nf4_weights(parallel::ParameterStore& store, const io::TensorSource& source,
                      const std::string& origin) {
  for (int index = 0; index < store.buckets().size(); ++index) {
    const parallel::Bucket& bucket = store.buckets()[index];
    if (!bucket.packed) continue;
    for (const parallel::ParameterId id : bucket.parameters) {
      const parallel::ParameterSpec& spec = store.spec(id);
      const int64_t rows_at_once = ceil_div(kPieceElements, spec.input_major ? spec.rows() : spec.cols());
      Range words{0, store.buckets().place_of(id).begin};
      for (const Box& stored : store.local_shape(id).boxes) {
        const Box shard = as_out_by_in(spec, stored);
        for (int64_t first = shard.rows.begin; first < shard.rows.end; first += rows_at_once) {
          const Range rows = shard.rows.overlap({first, first + rows_at_once});
          words = Range{0, rows.size() * store.entry(id).stored_cols()}.shifted(words.end);
          const Range own = words.overlap(bucket.held);
          if (own.empty()) continue;
          const std::vector<uint32_t> packed = packed_rows({source, spec, rows, origin}, {rows, shard.cols});
          store.device().upload(&packed[own.begin - words.begin],
                                store.weights().held()[index].slice_cols(own.shifted(-bucket.held.begin)));
          note_progress();
        }
      }
    }
  }
}

}  // namespace weft::engine
