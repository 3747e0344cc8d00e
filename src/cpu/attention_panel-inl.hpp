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
#include <initializer_list>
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

// Cuts rows into the strips of the register tiles.
HWY_INLINE void for_strips(int64_t rows, const auto& visit) {
  for (int64_t row = 0, height = 0; row < rows; row += height) {
    // Two tiles of four rows keep the multipliers busier than one of six and one of two.
    height = rows - row == kTileRows + 2 ? 4 : std::min(kTileRows, rows - row);
    visit(Range{row, row + height});
  }
}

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
  int64_t kv_head = 0;
  int64_t previous = -1;  // The task with the next panels of this key/value head, if any.

  // Here and below, d is the size of the tensor's heads.
  Box tile_at(int64_t first_key, int64_t d) const {
    return {keys.overlap({first_key, first_key + kTileKeys}), {kv_head * d, (kv_head + 1) * d}};
  }

  PanelPlace place(int64_t index) const {
    const int64_t panel = panels.begin + index;
    const int64_t first = panel / heads.size() * kTileCols;
    return {{first, std::min(queries, first + kTileCols)}, heads.begin + panel % heads.size()};
  }

  // A panel's part of q.
  Box box_of(int64_t index, int64_t d) const {
    const auto [rows, head] = place(index);
    return {rows, {head * d, (head + 1) * d}};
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

  // Empty past the last.
  PanelTask operator[](int64_t index) const {
    if (index >= count()) return {};
    const int64_t kv_head = index % kv_heads_;
    const int64_t first_head = kv_head * in_.group - in_.head_offset;
    const int64_t first_panel = (rounds_ - 1 - index / kv_heads_) * most_panels_;
    PanelTask task{.heads = Range{first_head, first_head + in_.group}.overlap({0, in_.heads()}),
                   .queries = in_.q.rows,
                   .kv_head = kv_head};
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

// Short sequences do little arithmetic for each cache line. So this asks for lines faster than a GEMM's
// Prefetcher, and keeps its place between register tiles of any depth. The last box added comes first.
class RowPrefetcher {
 public:
  // Begins with the boxes that can wait: the task's `output`, and the first keys and the `inputs` of the task
  // that this thread will probably have `next`.
  RowPrefetcher(const AttentionInputs& in, const PanelTask& task, const Tensor& output, const PanelTask& next,
                std::initializer_list<const Tensor*> inputs) {
    const int64_t query_heads = std::max(1, in.heads());
    for (int64_t i = 0; i < task.panels.size(); ++i) add(output, task.box_of(i, output.cols / query_heads));
    add_keys(in, next, next.keys.begin, in.k, in.v);
    for (int64_t i = 0; i < next.panels.size(); ++i) {
      for (const Tensor* input : inputs) add(*input, next.box_of(i, input->cols / query_heads));
    }
    lasting_ = count_;
  }

  // Drops what is left of the boxes that were added for the previous tile of keys.
  void start_tile() { count_ = lasting_; }
  void add(const Tensor& tensor, const Box& box) {
    if (!box.rows.empty()) boxes_.at(count_++) = Lines::of(tensor, box);
  }

  // A tile of two tensors that are shaped as k and v.
  void add_keys(const AttentionInputs& in, const PanelTask& task, int64_t first_key, const Tensor& k,
                const Tensor& v) {
    add(v, task.tile_at(first_key, in.value_dim()));
    add(k, task.tile_at(first_key, in.head_dim));
  }

  // Multiplies a whole register tile, and asks for lines meanwhile.
  HWY_INLINE void multiply(const Product& product) {
    // One line in 48 multiply-adds. Zen 5 drops prefetches that come faster, or several at once.
    constexpr int kPace = 48 / (kTileRows * kTileVectors);
    if (count_ == 0) return multiply_prefetching<kTileRows, kTileVectors, kPace>(product, [] {});
    Lines box = boxes_[count_ - 1];
    int64_t offset = offset_bytes_;
    multiply_prefetching<kTileRows, kTileVectors, kPace>(product, [&]() WEFT_INLINE {
      __builtin_prefetch(reinterpret_cast<const void*>(box.first + offset));
      offset += kLineBytes;
      if (offset < box.row_bytes) return;
      offset = 0;
      box.first += box.stride_bytes;
      --box.rows;
    });
    boxes_[count_ - 1] = box;
    offset_bytes_ = box.rows > 0 ? offset : 0;
    if (box.rows <= 0) lasting_ = std::min(lasting_, --count_);
  }

 private:
  // Three for each panel, two for the next task's first keys, and four for a tile of keys.
  std::array<Lines, 3 * kMostPanels + 6> boxes_;
  size_t count_ = 0, lasting_ = 0;
  int64_t offset_bytes_ = 0;
};

// "Columns" are [d, kTileCols], "rows" are [queries or keys, padded d], and a "tile" is [keys, kTileCols]. A
// `lane` argument names the vector of queries that starts there.
class Panel {
 public:
  Range keys() const { return keys_seen_by(*in_, place_.queries); }

 protected:
  void locate(const AttentionInputs& in, PanelPlace place, RowPrefetcher& prefetcher) {
    prefetcher_ = &prefetcher;
    in_ = &in;
    place_ = place;
    value_dim_ = in.value_dim();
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
  int64_t value_dim() const { return value_dim_; }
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

  // Copies this panel's part of `from`, times `factor`, and fills the last vector of queries with zeros.
  void read(const Tensor& from, int64_t d, float factor, float* rows) const {
    const int64_t stride = padded(d);
    for (int64_t i = 0; i < count(); ++i) {
      const Row row(from, queries().begin + i, head() * d);
      for_lanes(d, [&](Lanes at)
                       WEFT_INLINE { store(hn::Mul(row[at], splat(factor)), rows + i * stride + at.first); });
    }
    std::fill(rows + count() * stride, rows + round_up(count(), kLanes) * stride, 0.0F);
  }

  void to_columns(const float* rows, int64_t d, float* columns) const {
    transpose(rows, padded(d), round_up(count(), kLanes), d, columns, kTileCols);
  }

  // The reverse of `read`, with a factor for each query.
  void write(const float* rows, const float* factors, const Tensor& to, int64_t d, bool accumulate) const {
    const int64_t stride = padded(d);
    for (int64_t i = 0; i < count(); ++i) {
      const Row row(to, queries().begin + i, head() * d);
      const Floats factor = splat(factors[i]);
      for_lanes(d, [&](Lanes at) WEFT_INLINE {
        row.set(at, hn::MulAdd(load(rows + i * stride + at.first), factor, accumulate ? row[at] : splat(0)));
      });
    }
  }

  // from: fp32 [queries, heads]
  void read_statistic(const Tensor& from, float* to) const {
    for (int64_t i = 0; i < count(); ++i)
      to[i] = from.as<float>()[(queries().begin + i) * from.cols + head()];
  }

  // tile = rows · columns, except in the vectors that see none of a strip's keys.
  HWY_NOINLINE void multiply_by_columns(const float* rows, Range keys, const float* columns, int64_t d,
                                        float* tile) const {
    for_strips(keys.size(), [&](Range strip) WEFT_INLINE {
      const Range seeing = queries_seeing(strip.shifted(keys.begin));
      const int64_t lane = seeing.begin / kLanes * kLanes;
      if (lane >= seeing.end) return;
      multiply({.a = rows + strip.begin * padded(d),
                .a_row_step = padded(d),
                .b = columns + lane,
                .depth = d,
                .c = tile + strip.begin * kTileCols + lane},
               strip.size(), seeing.end - lane);
    });
  }

  // sums [queries, padded d] += transposed tile · rows [keys, padded d]
  HWY_NOINLINE void add_weighted_keys(const float* tile, Range keys, const float* rows, int64_t d,
                                      float* sums) const {
    add_product(
        {.a = tile, .a_row_step = 1, .a_depth_step = kTileCols, .b = rows, .c = sums}, count(), d,
        [&](Range strip) WEFT_INLINE {
          return keys.overlap({first_key_[strip.begin], end_key_[strip.end - 1]}).shifted(-keys.begin);
        });
  }

  // sums [keys, padded d] += tile · rows [queries, padded d]
  HWY_NOINLINE void add_weighted_queries(const float* tile, Range keys, const float* rows, int64_t d,
                                         float* sums) const {
    add_product({.a = tile, .a_row_step = kTileCols, .b = rows, .c = sums}, keys.size(), d,
                [&](Range strip) WEFT_INLINE { return queries_seeing(strip.shifted(keys.begin)); });
  }

 private:
  // From the first of this panel's queries that sees any of the keys to the last.
  HWY_INLINE Range queries_seeing(Range keys) const {
    if (first_key_.back() < keys.end && keys.begin < end_key_.front()) return {0, count()};
    const auto count_below = [&](const std::array<int32_t, kTileCols>& bounds, int64_t key) WEFT_INLINE {
      const auto limit = hn::Set(kI32, static_cast<int32_t>(key));
      size_t below = 0;
      for (int64_t lane = 0; lane < kTileCols; lane += kLanes)
        below += hn::CountTrue(kI32, hn::Lt(hn::LoadU(kI32, &bounds[lane]), limit));
      return std::min(count(), static_cast<int64_t>(below));
    };
    return {count_below(end_key_, keys.begin + 1), count_below(first_key_, keys.end)};
  }

  // c += a · b, where c has `rows` rows. A strip of a is zero outside `depth_of(strip)`.
  HWY_INLINE void add_product(const Product& whole, int64_t rows, int64_t d, const auto& depth_of) const {
    const int64_t stride = padded(d);
    for (int64_t col = 0; col < d; col += kTileCols) {
      for_strips(rows, [&](Range strip) WEFT_INLINE {
        const Range depth = depth_of(strip);
        if (depth.empty()) return;
        float* const sums = whole.c + strip.begin * stride + col;
        multiply({.a = whole.a + strip.begin * whole.a_row_step + depth.begin * whole.a_depth_step,
                  .a_row_step = whole.a_row_step,
                  .a_depth_step = whole.a_depth_step,
                  .b = whole.b + depth.begin * stride + col,
                  .b_stride = stride,
                  .depth = depth.size(),
                  .c = sums,
                  .c_stride = stride,
                  .addend = sums,
                  .addend_stride = stride},
                 strip.size(), std::min(kTileCols, d - col));
      });
    }
  }

  HWY_INLINE void multiply(const Product& product, int64_t rows, int64_t cols) const {
    if (rows == kTileRows && cols > kTileCols - kLanes) return prefetcher_->multiply(product);
    // Only a copy escapes, so that the whole tiles keep their constant strides.
    multiply_tile(Product(product), rows, cols);
  }

  const AttentionInputs* in_;
  RowPrefetcher* prefetcher_;
  PanelPlace place_;
  int64_t value_dim_;
  std::array<int32_t, kTileCols> first_key_, end_key_;
  std::array<uint32_t, kTileCols> random_low_, random_high_;
};

}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
