// What attention's forward and backward passes share: the cut into panels and tasks, and a panel's view of
// the masks, the dropout and the operands. attention.cpp explains the terms.
#if defined(WEFT_CPU_ATTENTION_PANEL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_CPU_ATTENTION_PANEL_INL
#undef WEFT_CPU_ATTENTION_PANEL_INL
#else
#define WEFT_CPU_ATTENTION_PANEL_INL
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/math-inl.hpp"
#include "cpu/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {

constexpr int64_t kTileKeys = 16 * kTileRows;
// Processors with AVX-512 have twice the L2 cache.
constexpr int64_t kMostPanels = (HWY_TARGET == HWY_AVX3 ? 512 : 256) / kTileCols;

// The stride of fp32 rows of one head.
constexpr int64_t padded(int64_t head_dim) { return round_up(head_dim, kLanes); }

// Takes `count` floats from the front of `memory`.
inline float* carve(float*& memory, int64_t count) { return std::exchange(memory, memory + count); }

// From the first key that any of the queries sees to the last.
inline Range keys_seen_by(const AttentionInputs& in, Range queries) {
  const int32_t* visible = in.visible.as<int32_t>();
  return {visible[2 * queries.begin], visible[2 * queries.end - 1]};
}

struct PanelPlace {
  Range queries;
  int64_t head = 0;
};

struct PanelTask {
  Range heads;   // The query heads that read this task's key/value head.
  Range panels;  // Their panels are numbered by queries first, then by head.
  int64_t queries = 0;
  Range keys;
  Range kv_cols;
  int64_t previous = -1;  // The task with the next panels of this key/value head, if any.

  Box tile_at(int64_t first_key) const { return {keys.overlap({first_key, first_key + kTileKeys}), kv_cols}; }

  PanelPlace place(int64_t index) const {
    const int64_t panel = panels.begin + index;
    const int64_t first = panel / heads.size() * kTileCols;
    return {{first, std::min(queries, first + kTileCols)}, heads.begin + panel % heads.size()};
  }
};

// Tasks alternate between the key/value heads. The last queries, which see the most keys, come first. The cut
// depends on the shapes alone, since it decides the order of sums.
class PanelTasks {
 public:
  explicit PanelTasks(const AttentionInputs& in)
      : in_(in), kv_heads_(in.kv_heads()), blocks_(ceil_div(in.q.rows, kTileCols)) {
    // Large tasks reuse each tile of keys more, but must fit the L2 cache and be enough for many threads.
    constexpr int64_t kLeastTasks = 64;
    most_panels_ = kMostPanels * 64 / std::clamp<int64_t>(round_up(in.head_dim, 64), 64, 128);
    while (most_panels_ * kTileCols > 128 && blocks_ * in.heads() < kLeastTasks * most_panels_)
      most_panels_ /= 2;
    rounds_ = ceil_div(blocks_ * std::min(in.group, in.heads()), most_panels_);
  }

  int64_t count() const { return rounds_ * kv_heads_; }
  int64_t most_panels() const { return most_panels_; }

  PanelTask operator[](int64_t index) const {
    const int64_t kv_head = index % kv_heads_;
    const int64_t first_head = kv_head * in_.group - in_.head_offset;
    const int64_t first_panel = (rounds_ - 1 - index / kv_heads_) * most_panels_;
    PanelTask task{.heads = Range{first_head, first_head + in_.group}.overlap({0, in_.heads()}),
                   .queries = in_.q.rows,
                   .kv_cols = {kv_head * in_.head_dim, (kv_head + 1) * in_.head_dim}};
    const int64_t panels = blocks_ * task.heads.size();
    task.panels = Range{first_panel, first_panel + most_panels_}.overlap({0, panels});
    if (task.panels.empty()) return task;
    task.keys =
        keys_seen_by(in_, {task.place(0).queries.begin, task.place(task.panels.size() - 1).queries.end});
    if (task.panels.end < panels) task.previous = index - kv_heads_;
    return task;
  }

 private:
  const AttentionInputs& in_;
  int64_t kv_heads_, blocks_, most_panels_, rounds_;
};

// "Columns" are [d, kTileCols], "rows" are [queries or keys, padded d], and a "tile" is [keys, kTileCols]. A
// `lane` argument names the vector of queries that starts there.
class Panel {
 public:
  Range keys() const { return keys_seen_by(*in_, place_.queries); }

 protected:
  void locate(const AttentionInputs& in, PanelPlace place, Prefetcher& prefetcher) {
    prefetcher_ = &prefetcher;
    in_ = &in;
    place_ = place;
    for (int64_t i = 0; i < kTileCols; ++i) {
      // Spare lanes repeat the last query's bounds. Their results are never used.
      const int64_t query = std::min(place.queries.begin + i, place.queries.end - 1);
      first_key_[i] = in.visible.as<int32_t>()[2 * query];
      end_key_[i] = in.visible.as<int32_t>()[2 * query + 1];
      if (!drops()) continue;
      const int32_t* token = in.query_places.as<int32_t>() + 2 * query;
      const uint64_t key =
          in.dropout.row_key(token[0], token[1], static_cast<int32_t>(in.first_global_head + place.head));
      random_low_[i] = static_cast<uint32_t>(key);
      random_high_[i] = static_cast<uint32_t>(key >> 32);
    }
  }

  const AttentionInputs& inputs() const { return *in_; }
  Range queries() const { return place_.queries; }
  int64_t count() const { return place_.queries.size(); }
  int64_t head() const { return place_.head; }
  int64_t head_dim() const { return in_->head_dim; }
  bool drops() const { return in_->dropout.rate > 0; }

  bool all_see(Range keys, int64_t lane) const {
    return first_key_[lane + kLanes - 1] <= keys.begin && keys.end <= end_key_[lane];
  }
  HWY_INLINE Mask sees(int64_t key, int64_t lane) const {
    const auto index = hn::Set(kI32, static_cast<int32_t>(key));
    return hn::RebindMask(kF32, hn::AndNot(hn::Lt(index, hn::LoadU(kI32, &first_key_[lane])),
                                           hn::Lt(index, hn::LoadU(kI32, &end_key_[lane]))));
  }
  HWY_INLINE Words random(int64_t key, int64_t lane) const {
    const auto offset = static_cast<uint32_t>(in_->key_places.as<int32_t>()[2 * key + 1]);
    return random_words(hn::LoadU(kU32, &random_low_[lane]), hn::LoadU(kU32, &random_high_[lane]),
                        hn::Set(kU32, offset));
  }

  // Zeroes a vector's part of the tile at the keys that none of its queries sees, and returns the other keys.
  Range clear_unseen(Range keys, int64_t lane, float* tile) const {
    Range seen = keys.overlap({first_key_[lane], end_key_[lane + kLanes - 1]});
    if (seen.empty()) seen = {keys.begin, keys.begin};
    for (const Range unseen : {Range{keys.begin, seen.begin}, Range{seen.end, keys.end}}) {
      for (int64_t key = unseen.begin; key < unseen.end; ++key)
        store(splat(0), tile + (key - keys.begin) * kTileCols + lane);
    }
    return seen;
  }

  // Copies this panel's part of `from`, times `factor`, both as rows and as columns.
  void read(const Tensor& from, float factor, float* rows, float* columns) const {
    const int64_t d = head_dim(), stride = padded(d), lanes = round_up(count(), kLanes);
    for (int64_t i = 0; i < count(); ++i) {
      const Row row(from, queries().begin + i, head() * d);
      for_lanes(d, [&](Lanes at)
                       WEFT_INLINE { store(hn::Mul(row[at], splat(factor)), rows + i * stride + at.first); });
    }
    std::fill(rows + count() * stride, rows + lanes * stride, 0.0F);
    transpose(rows, stride, lanes, d, columns, kTileCols);
  }

  // The way back. `rows` is scratch space.
  void write(const float* columns, float factor, float* rows, const Tensor& to, bool accumulate) const {
    const int64_t d = head_dim(), stride = padded(d);
    transpose(columns, kTileCols, d, count(), rows, stride);
    for (int64_t i = 0; i < count(); ++i) {
      const Row row(to, queries().begin + i, head() * d);
      for_lanes(d, [&](Lanes at) WEFT_INLINE {
        row.set(at, hn::MulAdd(load(rows + i * stride + at.first), splat(factor),
                               accumulate ? row[at] : splat(0)));
      });
    }
  }

  // from: fp32 [queries, heads]
  void read_statistic(const Tensor& from, float* to) const {
    for (int64_t i = 0; i < count(); ++i)
      to[i] = from.as<float>()[(queries().begin + i) * from.cols + head()];
  }

  // A GEMM of any size whose operands are in the cache. It has no bias.
  void multiply(const Product& whole, int64_t rows, int64_t cols) const {
    Product tile = whole;
    for (int64_t col = 0; col < cols; col += kTileCols) {
      tile.b = whole.b + col;
      for (int64_t row = 0, height = 0; row < rows; row += height) {
        // Two tiles of four rows keep the multipliers busier than one of six and one of two.
        height = rows - row == kTileRows + 2 ? 4 : std::min(kTileRows, rows - row);
        tile.a = whole.a + row * whole.a_row_step;
        tile.c = whole.c + row * whole.c_stride + col;
        if (whole.addend != nullptr) tile.addend = whole.addend + row * whole.addend_stride + col;
        tile.ahead = prefetcher_->next(whole.depth);
        multiply_tile(tile, height, std::min(kTileCols, cols - col));
      }
    }
  }

  // tile = rows · columns
  void multiply_by_columns(const float* rows, int64_t keys, const float* columns, float* tile) const {
    multiply({.a = rows, .a_row_step = padded(head_dim()), .b = columns, .depth = head_dim(), .c = tile},
             keys, count());
  }

  // columns += transposed rows · tile
  void add_weighted_rows(const float* rows, int64_t keys, const float* tile, float* columns) const {
    multiply({.a = rows,
              .a_row_step = 1,
              .a_depth_step = padded(head_dim()),
              .b = tile,
              .depth = keys,
              .c = columns,
              .addend = columns},
             head_dim(), count());
  }

 private:
  const AttentionInputs* in_;
  Prefetcher* prefetcher_;
  PanelPlace place_;
  std::array<int32_t, kTileCols> first_key_, end_key_;
  std::array<uint32_t, kTileCols> random_low_, random_high_;
};

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
