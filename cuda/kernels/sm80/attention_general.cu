// Attention on tensor cores for any call: with a soft cap, with values of another size than the keys, or with
// heads too large for the other kernels' registers and shared memory.
//
// The sweeps are theirs, but heads go through a panel of 64 features at a time. A launch makes up to 256
// features of one result, so the scores are made again for dK and dV, and for each further 256.
#include "cuda/kernels/sm80/attention_tiles.cuh"

namespace weft::cuda::sm80 {
namespace flash {
namespace general {
namespace {

constexpr int kSide = 64;  // A block's rows, a tile's columns, and a panel's features.
constexpr int kResultPanels = 4;
constexpr int kStages = 3;
constexpr int kMostResidentPanels = 8;  // With the stages, 88 KiB, which every card has.
constexpr int kPanelBytes = SharedTile<bf16, kSide, kSide>::kBytes;

using Scores = Accumulator<kSide / kWarps, kSide>;
using Sums = Accumulator<kSide / kWarps, kResultPanels * kSide>;

enum class Result : uint8_t { out, dq, dk, dv };

template <class T>
struct Sweep {
  Inputs<T> in;
  View<T> dout;
  float* lse;
  const float* delta;
  NotesByHead by_head;
  Output<T> output;
  // For each tile a block takes the panels of the scores, then those of dP, then those of the result.
  int score_panels, dp_panels, result_panels;
  int first_feature;
  bool writes_lse;  // Only the last launch, since all need the earlier one.

  __host__ __device__ int row_panels() const { return score_panels + dp_panels; }
  // Otherwise the rows' panels come again with every tile.
  __host__ __device__ bool rows_stay() const { return row_panels() <= kMostResidentPanels; }
  __host__ __device__ int panel_count() const { return rows_stay() ? kStages + row_panels() : 2 * kStages; }
};

// A tile's queries' lse and delta, for a block whose rows are keys.
struct ColumnNotes {
  float lse[kSide], delta[kSide];
};

// The stream of panels through the stages, which runs ahead of the arithmetic and through all of a group's
// heads.
template <class T, Result Kind>
class Stream {
 public:
  static constexpr bool kRowsAreKeys = Kind == Result::dk || Kind == Result::dv;
  using Panel = SharedTile<T, kSide, kSide>;

  WEFT_DEVICE Stream(const Sweep<T>& sweep, Share share, Span heads, Span cols, ColumnNotes* notes)
      : sweep_(sweep),
        share_(share),
        cols_(cols),
        notes_(notes),
        head_(heads.begin),
        end_head_(heads.end),
        col_(cols.begin) {
#pragma unroll 1
    for (int step = 0; sweep.rows_stay() && step < sweep.row_panels(); ++step)
      load_rows(step, kStages + step);
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) start_loading(stage);
  }

  // Waits for the next panel of the columns.
  WEFT_DEVICE Panel next() {
    await_loads<kStages - 2>();
    start_loading(stage_);
    stage_ = stage_ + 1 == kStages ? 0 : stage_ + 1;
    return panel(stage_);
  }

  // sums += rows·columnsᵀ over some steps.
  WEFT_DEVICE void add_dots(Scores& sums, int first_step, int count) {
#pragma unroll 1
    for (int step = first_step; step < first_step + count; ++step) {
      const Panel right = next(), left = panel(kStages + (sweep_.rows_stay() ? step : stage_));
#pragma unroll
      for (int k = 0; k < kSide; k += kFragment) {
        const FragmentA<T> a = load_a(left, warp_index() * kFragment, k);
#pragma unroll
        for (int n = 0; n < kSide; n += kFragment) mma(sums, 0, n, a, load_b<true>(right, k, n));
      }
    }
  }

 private:
  static WEFT_DEVICE Panel panel(int index) { return Panel(shared_memory() + index * kPanelBytes); }

  WEFT_DEVICE void load(int index, bool of_keys, bool of_values, int head, Span tokens, int feature) const {
    const Inputs<T>& in = sweep_.in;
    const int dim = of_values ? in.value_dim : in.head_dim;
    View<T> view = of_keys ? (of_values ? in.v : in.k) : (of_values ? sweep_.dout : in.q);
    view.rows = tokens.end;
    load_async<kThreads>(panel(index), columns(view, int64_t{head} * dim, dim), tokens.begin, feature);
  }

  WEFT_DEVICE void load_rows(int step, int index) const {
    const bool is_dp = step >= sweep_.score_panels;
    load(index, kRowsAreKeys, is_dp, share_.head,
         {share_.first_row, kRowsAreKeys ? sweep_.in.keys : sweep_.in.queries},
         (is_dp ? step - sweep_.score_panels : step) * kSide);
  }

  WEFT_DEVICE void start_loading(int stage) {
    if (head_ < end_head_) {
      const int result_step = step_ - sweep_.row_panels(), dp_step = step_ - sweep_.score_panels;
      load(stage, !kRowsAreKeys, result_step >= 0 ? Kind == Result::out || Kind == Result::dv : dp_step >= 0,
           head_, {col_, cols_.end},
           result_step >= 0 ? sweep_.first_feature + result_step * kSide
                            : (dp_step >= 0 ? dp_step : step_) * kSide);
      if (result_step < 0 && !sweep_.rows_stay()) load_rows(step_, kStages + stage);
      if (const int i = static_cast<int>(threadIdx.x); kRowsAreKeys && step_ == 0 && i < kSide) {
        const int64_t index = sweep_.by_head.index(col_ + i, head_);
        load_async(notes_[parity_].lse[i], sweep_.by_head.lse[index]);
        load_async(notes_[parity_].delta[i], sweep_.by_head.delta[index]);
      }
      ++step_;
      if (result_step + 1 == sweep_.result_panels) step_ = 0, col_ += kSide, parity_ ^= 1;
      if (col_ >= cols_.end) col_ = cols_.begin, ++head_;
    }
    commit_loads();
  }

  const Sweep<T>& sweep_;
  Share share_;
  Span cols_;
  ColumnNotes* notes_;
  int head_, end_head_, col_, step_ = 0, parity_ = 0;
  int stage_ = kStages - 1;  // The last to be handed out.
};

template <class T, Result Kind>
__global__ void __launch_bounds__(kThreads) attention_general_kernel(const __grid_constant__ Sweep<T> sweep) {
  constexpr bool kRowsAreKeys = Stream<T, Kind>::kRowsAreKeys;
  __shared__ Visibility<kSide> visibility;
  __shared__ ColumnNotes notes[2];  // By the tile's parity. Where the rows are queries, the first has theirs.
  const Inputs<T>& in = sweep.in;
  const Share share = kRowsAreKeys ? share_of_keys(kSide, in.kv_heads) : share_of_queries(kSide, in.heads);
  if (const int i = static_cast<int>(threadIdx.x); Kind == Result::dq && i < kSide) {
    const QueryNote note = read_note(in, sweep.lse, sweep.delta, share.first_row + i, share.head);
    sweep.by_head.write(note, share.first_row + i, share.head);
    notes[0].lse[i] = note.lse;
    notes[0].delta[i] = note.delta;
  }
  const Span cols = visibility.fill([&](int row) {
    return kRowsAreKeys ? in.queries_of(share.first_row + row) : in.keys_of(share.first_row + row);
  });
  Span heads = kRowsAreKeys ? in.heads_reading(share.head)
                            : Span{in.kv_head_of(share.head), in.kv_head_of(share.head) + 1};
  if (cols.begin >= cols.end) heads = {0, 0};

  Stream<T, Kind> stream(sweep, share, heads, cols, notes);
  Sums sums;
  OnlineSoftmax<kSide / kWarps> softmax;
  for (int head = heads.begin, col = cols.begin, parity = 0; head < heads.end; parity ^= kRowsAreKeys) {
    Scores p;
    stream.add_dots(p, 0, sweep.score_panels);
    const auto note_of = [&](int i, int j) { return kRowsAreKeys ? p.col(j) : block_row(p, i); };
    if constexpr (Kind == Result::out) {
      p.for_each([&](float& x, int, int) { x = in.score_of(x).x; });
      mask(p, visibility, col, -kInfinity);
      softmax.advance(p, kLog2E, sums);
    } else {
      p.for_each([&](float& x, int i, int j) {
        const float2 score = in.score_of(x);
        x = fast_exp2(kLog2E * (score.x - notes[parity].lse[note_of(i, j)])) *
            (Kind == Result::dv ? 1 : score.y);
      });
      mask(p, visibility, col, 0);
    }
    const auto drop = [&](Scores& tile) {
      if (!in.drops()) return;
      const Kept kept(tile, [&](int row, int column) {
        return kRowsAreKeys ? in.dropout.keeps(in.dropout_row(col + column, head),
                                               in.dropout_column(share.first_row + row))
                            : in.dropout.keeps(in.dropout_row(share.first_row + row, share.head),
                                               in.dropout_column(col + column));
      });
      tile.for_each([&](float& x, int i, int j) { x = kept(i, j) ? x : 0; });
    };
    if constexpr (Kind == Result::dq || Kind == Result::dk) {
      Scores dp;
      stream.add_dots(dp, sweep.score_panels, sweep.dp_panels);
      drop(dp);
      p.for_each([&](float& x, int i, int j) {
        x *= dp.at[i][j] * in.dropout_gain - notes[parity].delta[note_of(i, j)];
      });
    } else {
      drop(p);
    }
    FragmentA<T> weights[kSide / kFragment];
    each<kSide / kFragment>([&](int k) { weights[k] = as_a<T>(p, 0, k * kFragment); });
    each<kResultPanels>([&](int panel) {
      if (panel >= sweep.result_panels) return;
      const auto values = stream.next();
      each<kSide / kFragment>([&](int k) {
        each<kSide / kFragment>([&](int n) {
          mma(sums, 0, panel * kSide + n * kFragment, weights[k],
              load_b(values, k * kFragment, n * kFragment));
        });
      });
    });
    col += kSide;
    if (col >= cols.end) col = cols.begin, ++head;
  }

  float* const earlier_weights = notes[0].lse;
  each<Sums::kLaneRows>([&](int i) {
    float weight = Kind == Result::out || Kind == Result::dv ? in.dropout_gain : in.scale;
    if constexpr (Kind == Result::out) {
      const int row = block_row(sums, i), query = share.first_row + row;
      float& lse = sweep.lse[in.statistic_index(query, share.head)];
      const auto totals = softmax.finish(i, sweep.output.extend && query < in.queries ? lse : -kInfinity);
      __syncwarp();  // The row's other lanes have read the earlier lse.
      if (sums.col(0) == 0 && query < in.queries && sweep.writes_lse) lse = totals.lse;
      if (sums.col(0) == 0) earlier_weights[row] = totals.earlier_weight;
      weight *= totals.weight;
    }
    each<Sums::kLaneCols>([&](int j) { sums.at[i][j] *= weight; });
  });
  await_loads();  // The store reuses the panels' memory.
  sweep.output.store(sums, share, Kind == Result::out || Kind == Result::dv ? in.value_dim : in.head_dim,
                     sweep.first_feature,
                     [&](int row) { return Kind == Result::out ? earlier_weights[row] : 1.0F; });
}

// For the forward pass, `call` has only the inputs, lse and `accumulate`.
template <Result Kind>
void sweep_for(const Queue& queue, const AttentionBackward& call, const Tensor& result,
               const Tensor& notes = {}) {
  with_16_bit_type(call.in.q.dtype, [&]<class T>(T) {
    const Inputs<T> in(call.in);
    const bool takes_dp = Kind == Result::dq || Kind == Result::dk;
    const int dim = takes_dp ? in.head_dim : in.value_dim;
    for (int first = 0; first < dim; first += kResultPanels * kSide) {
      const Sweep<T> sweep{.in = in,
                           .dout = View<T>(call.dout),
                           .lse = call.lse.as<float>(),
                           .delta = call.delta.as<float>(),
                           .by_head = NotesByHead(notes, call.in),
                           .output = Output<T>(result, call.accumulate),
                           .score_panels = ceil_div(in.head_dim, kSide),
                           .dp_panels = takes_dp ? ceil_div(in.value_dim, kSide) : 0,
                           .result_panels = std::min(kResultPanels, ceil_div(dim - first, kSide)),
                           .first_feature = first,
                           .writes_lse = first + kResultPanels * kSide >= dim};
      launch_shares(queue,
                    Stream<T, Kind>::kRowsAreKeys ? Grid{in.keys, kSide, in.kv_heads}
                                                  : Grid{in.queries, kSide, in.heads},
                    std::max(sweep.panel_count() * kPanelBytes, kWarps * Sums::kStagingBytes),
                    attention_general_kernel<T, Kind>, sweep);
    }
  });
}

}  // namespace
}  // namespace general
}  // namespace flash

void attention_general(const Queue& queue, const Attention& call) {
  using namespace flash::general;
  sweep_for<Result::out>(queue, {.in = call.in, .lse = call.lse, .accumulate = call.merge}, call.out);
}

void attention_backward_general(const Queue& queue, const AttentionBackward& call) {
  using namespace flash::general;
  const Tensor notes = flash::NotesByHead::allocate(queue, call);
  sweep_for<Result::dq>(queue, call, call.dq, notes);
  sweep_for<Result::dk>(queue, call, call.dk, notes);
  sweep_for<Result::dv>(queue, call, call.dv, notes);
}

}  // namespace weft::cuda::sm80
