// The steps from which the tensor-core attention kernels are written. Each warp owns whole rows of its
// block's tile, so softmax statistics stay within four lanes and probabilities never leave the registers.
#pragma once

#include "cuda/kernels/sm80/attention.cuh"

namespace weft::cuda::sm80::flash {

// Calls action(T{}, head size) with the 16-bit type, and the padded head size as an integral_constant.
template <class Action>
void with_tile_types(const AttentionInputs& in, const Action& action) {
  const auto with_size = [&](auto element) {
    if (in.head_dim <= 64) return action(element, std::integral_constant<int, 64>{});
    if (in.head_dim <= 128) return action(element, std::integral_constant<int, 128>{});
    action(element, std::integral_constant<int, 256>{});
  };
  if (in.q.dtype == DType::bf16) return with_size(bf16{});
  with_size(fp16{});
}

// The warp's rows of a tile that stays for the whole sweep. Holding their fragments in registers, where there
// is room, spares shared memory, whose bandwidth is scarcer than the tensor cores'.
template <class T, int BlockRows, int Depth, bool Held = false>
class WarpRows {
 public:
  static constexpr int kRows = BlockRows / kWarps;

  // To be held, the tile must have arrived.
  WEFT_DEVICE explicit WarpRows(SharedTile<T, BlockRows, Depth> tile) : tile_(tile) {
    if constexpr (Held) {
#pragma unroll
      for (int m = 0; m < kRows; m += kFragment) {
#pragma unroll
        for (int k = 0; k < Depth; k += kFragment) held_[m / kFragment][k / kFragment] = load(m, k);
      }
    }
  }

  // rows·rightᵀ
  template <int Cols>
  WEFT_DEVICE Accumulator<kRows, Cols> dot(SharedTile<T, Cols, Depth> right) const {
    Accumulator<kRows, Cols> sums;
#pragma unroll
    for (int k = 0; k < Depth; k += kFragment) {
      FragmentA<T> a[kRows / kFragment];
#pragma unroll
      for (int m = 0; m < kRows; m += kFragment) {
        a[m / kFragment] = Held ? held_[m / kFragment][k / kFragment] : load(m, k);
      }
#pragma unroll
      for (int n = 0; n < Cols; n += kFragment) {
        const FragmentB<T> b = load_b<true>(right, k, n);
#pragma unroll
        for (int m = 0; m < kRows; m += kFragment) mma(sums, m, n, a[m / kFragment], b);
      }
    }
    return sums;
  }

 private:
  WEFT_DEVICE FragmentA<T> load(int m, int k) const { return load_a(tile_, warp_index() * kRows + m, k); }

  SharedTile<T, BlockRows, Depth> tile_;
  FragmentA<T> held_[kRows / kFragment][Depth / kFragment];
};

// sums += weights·values, with the weights rounded to T. The sums may cover just some columns of `values`.
template <class T, int Rows, int Cols, int Depth, int Width>
WEFT_DEVICE void add_product(Accumulator<Rows, Cols>& sums, const Accumulator<Rows, Depth>& weights,
                             SharedTile<T, Depth, Width> values, int first_col = 0) {
#pragma unroll
  for (int k = 0; k < Depth; k += kFragment) {
    FragmentA<T> a[Rows / kFragment];
#pragma unroll
    for (int m = 0; m < Rows; m += kFragment) a[m / kFragment] = as_a<T>(weights, m, k);
#pragma unroll
    for (int n = 0; n < Cols; n += kFragment) {
      const FragmentB<T> b = load_b(values, k, first_col + n);
#pragma unroll
      for (int m = 0; m < Rows; m += kFragment) mma(sums, m, n, a[m / kFragment], b);
    }
  }
}

// Which of the block's rows the lane's row `i` of `tile` is.
template <int Rows, int Cols>
WEFT_DEVICE int block_row(const Accumulator<Rows, Cols>& tile, int i) {
  return warp_index() * Rows + tile.row(i);
}

// Sets to `hidden` the elements whose row does not meet their column. Only tiles on an edge have any.
template <int Rows, int Cols>
WEFT_DEVICE void mask(Accumulator<Rows, Cols>& tile, const Visibility<Rows * kWarps>& visibility,
                      int first_col, float hidden) {
  const Span* spans = visibility.of_row + warp_index() * Rows;
  if (spans[Rows - 1].begin <= first_col && first_col + Cols <= spans[0].end) return;
  __syncwarp();  // Keeps this a branch: as predicated instructions, the mask would slow every tile.
  const int lane_col = first_col + tile.col(0);
  tile.for_each([&](float& element, int i, int j) {
    const Span span = spans[tile.row(i)];
    if (!Span{span.begin - lane_col, span.end - lane_col}.contains(tile.col(j) - tile.col(0)))
      element = hidden;
  });
}

// A running softmax over each of a lane's rows, in base 2.
template <int Rows>
struct OnlineSoftmax {
  static constexpr int kLaneRows = Rows / 8;
  // The largest scaled score so far, rounded up. Another whole number changes only the weights' exponents, so
  // they round to 16 bits alike however the keys are cut into tiles or ring blocks.
  float peak[kLaneRows];
  float sum[kLaneRows];  // Of 2^(scaled score − peak), over this lane's columns alone.

  WEFT_DEVICE OnlineSoftmax() {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) peak[i] = -kInfinity, sum[i] = 0;
  }

  // Turns scores into weights relative to the new peak, and brings `out` to that peak too.
  template <class Scores, class Out>
  WEFT_DEVICE void advance(Scores& scores, float scale, Out& out) {
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      float largest = scores.at[i][0];
#pragma unroll
      for (const float score : scores.at[i]) largest = fmaxf(largest, score);
      const float new_peak = fmaxf(peak[i], ceilf(warp_max<Scores::kLanesPerRow>(largest) * scale));
      const float shift = new_peak == -kInfinity ? 0 : new_peak;  // Avoids ∞ − ∞ until a key is seen.
      const float decay = fast_exp2(peak[i] - shift);
      peak[i] = new_peak;
      sum[i] *= decay;
#pragma unroll
      for (float& element : out.at[i]) element *= decay;
#pragma unroll
      for (float& score : scores.at[i]) {
        score = fast_exp2(fmaf(score, scale, -shift));
        sum[i] += score;
      }
    }
  }

  struct Totals {
    float lse;
    float weight;          // Normalises `out`.
    float earlier_weight;  // The share of the earlier key blocks.
  };
  WEFT_DEVICE Totals finish(int i, float earlier_lse) const {
    const float own_sum = warp_sum<4>(sum[i]);
    const float own_peak = peak[i] * kLn2, top = fmaxf(own_peak, earlier_lse);
    if (top == -kInfinity && own_sum == 0) return {-kInfinity, 0, 0};
    const float own = expf(own_peak - top), earlier = expf(earlier_lse - top);
    const float total = own * own_sum + earlier;
    return {top + logf(total), __fdividef(own, total), __fdividef(earlier, total)};
  }
};

// Dropout's choices for a lane's elements of a tile, one bit each. Hashing in a loop of its own keeps it from
// taking registers or code from the runs that have no dropout.
template <int Rows, int Cols>
class Kept {
 public:
  // keeps(row of the block, column of the tile)
  template <class Keeps>
  WEFT_DEVICE Kept(const Accumulator<Rows, Cols>& tile, const Keeps& keeps) {
#pragma unroll 1
    for (int j = 0; j < Cols / 4; ++j) {
#pragma unroll
      for (int i = 0; i < Rows / 8; ++i) bits_[i] |= uint32_t{keeps(block_row(tile, i), tile.col(j))} << j;
    }
  }
  WEFT_DEVICE bool operator()(int i, int j) const { return (bits_[i] & 1U << j) != 0; }

 private:
  static_assert(Cols / 4 <= 32);
  uint32_t bits_[Rows / 8] = {};
};

// Starts to copy one value of 4 or 8 bytes into shared memory.
template <class Word>
WEFT_DEVICE void load_async(Word& to, const Word& from) {
  copy_async<sizeof(Word)>(static_cast<uint32_t>(__cvta_generic_to_shared(&to)), &from);
}

// The places of a tile's keys, in shared memory. Dropout needs only their second words, but whole pairs lie
// in the same sectors and are one contiguous read.
template <int Keys>
struct KeyPlaces {
  static_assert(2 * Keys <= kThreads);
  int32_t words[2 * Keys];

  template <class T>
  WEFT_DEVICE void start_loading(const Inputs<T>& in, int first_key) {
    const int i = static_cast<int>(threadIdx.x);
    if (in.drops() && i < 2 * Keys) load_async(words[i], in.key_place_word(first_key, i));
  }
  WEFT_DEVICE int32_t dropout_column(int key) const { return words[2 * key + 1]; }
};

// A result shaped as q or k, whose type, T or fp32, is chosen at run time.
template <class T>
struct Output {
  View<T> narrow;
  View<float> wide;
  bool extend;

  Output(const Tensor& tensor, bool extend_earlier) : extend(extend_earlier) {
    if (tensor.dtype == DType::fp32) {
      wide = View<float>(tensor);
    } else {
      narrow = View<T>(tensor);
    }
  }

  // Stores the block's sums in its share, from column `first_col` of the head. When extending, it adds the
  // earlier result times earlier_weight(row of the block). All dynamic shared memory must be idle.
  template <int Rows, int Cols, class Weight>
  WEFT_DEVICE void store(const Accumulator<Rows, Cols>& sums, Share share, int head_dim, int first_col,
                         const Weight& earlier_weight) const {
    const int64_t rows = wide ? wide.rows : narrow.rows;
    sums.for_each_run(shared_memory(), [&](int warp_row, int tile_col, Run run) {
      const int row_in_block = warp_index() * Rows + warp_row, count = head_dim - first_col - tile_col;
      const int64_t row = share.first_row + row_in_block;
      const int64_t col = int64_t{share.head} * head_dim + first_col + tile_col;
      if (row >= rows || count <= 0) return;
      if (!wide) return narrow.store(row, col, run, count);
      if (extend) {
        const Run earlier = wide.load(row, col, count);
#pragma unroll
        for (int i = 0; i < kRun; ++i) run.at[i] += earlier_weight(row_in_block) * earlier.at[i];
      }
      wide.store(row, col, run, count);
    });
  }
};

}  // namespace weft::cuda::sm80::flash
