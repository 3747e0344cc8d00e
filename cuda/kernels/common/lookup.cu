// Rows of a table by id, and their gradient without atomics.
#include "core/device_traits.hpp"
#include "cuda/kernels/common/grid.cuh"

namespace weft::cuda {
namespace {

template <class T>
__global__ void lookup_kernel(View<T> table, View<int32_t> ids, int64_t first_id, View<T> y,
                              bool accumulate) {
  for_each_run(y.rows, y.cols, [&](int64_t token, int64_t col) {
    const int64_t row = ids(token, 0) - first_id;
    Run run = row >= 0 && row < table.rows ? table.load(row, col) : Run{};
    if (accumulate) {
      const Run earlier = y.load(token, col);
      each([&](int i) { run.at[i] += earlier.at[i]; });
    }
    y.store(token, col, run);
  });
}

constexpr int kChunk = kGpuLookupChunk;

// Rows of dy with their ids, in an order that keeps equal ids together.
template <class T>
struct SortedRows {
  View<T> values;
  const int32_t* ids;
  const int32_t* order;  // Without it, they are in order as they stand.

  WEFT_DEVICE int64_t row_at(int64_t place) const { return order ? order[place] : place; }
};

// A thread takes one run of columns in a chunk of rows, so its work is bounded however often an id repeats.
// It adds each id that starts in its chunk to the table. The rows of an id that started earlier become the
// chunk's carry, for the next pass; a chunk without any gives its carry a negative id.
template <class T>
__global__ void lookup_backward_kernel(SortedRows<T> rows, int64_t first_id, View<float> dtable,
                                       View<float> carries, int32_t* carried_ids) {
  const int64_t count = rows.values.rows;
  for_each_run(ceil_div(count, kChunk), dtable.cols, [&](int64_t chunk, int64_t col) {
    const int64_t first = chunk * kChunk, end = min(first + kChunk, count);
    const auto id_at = [&](int64_t place) { return rows.ids[rows.row_at(place)]; };
    int32_t id = id_at(first);
    bool carried = first > 0 && id_at(first - 1) == id;
    if (carries && col == 0) carried_ids[chunk] = carried ? id : -1;
    Run sum{};
    for (int64_t place = first; place < end; ++place) {
      const int32_t next_id = place + 1 < end ? id_at(place + 1) : ~id;
      const int64_t row = id - first_id;
      if (row >= 0 && row < dtable.rows) {
        const bool lands = next_id != id && !carried;
        const Run term = rows.values.load(rows.row_at(place), col);
        const Run earlier = lands ? dtable.load(row, col) : Run{};
        each([&](int i) { sum.at[i] += term.at[i] + earlier.at[i]; });
        if (lands) dtable.store(row, col, sum);
        if (next_id != id && carried) carries.store(chunk, col, sum);
      }
      if (next_id != id) sum = {}, carried = false;
      id = next_id;
    }
  });
}

// `carries` has room for this pass and all later ones, and `carried_ids` for as many ids.
template <class T>
void add_sorted_rows(const Queue& queue, const LookupBackward& call, const SortedRows<T>& rows,
                     const Tensor& carries, int32_t* carried_ids) {
  const int64_t chunks = ceil_div(rows.values.rows, kChunk);
  const Tensor own = chunks > 1 ? carries.slice_rows({0, chunks}) : Tensor{};
  launch(queue, lookup_backward_kernel<T>, blocks_for_runs(chunks, call.dy.cols), rows, call.first_id,
         call.dtable, own, carried_ids);
  if (!own) return;
  add_sorted_rows<float>(queue, call, {View<float>(own), carried_ids},
                         carries.slice_rows({chunks, carries.rows}), carried_ids + chunks);
}

}  // namespace

void lookup(const Queue& queue, const Lookup& call) {
  with_type(call.y.dtype, [&]<class T>(T) {
    launch(queue, lookup_kernel<T>, blocks_for_runs(call.y.rows, call.y.cols), call.table, call.ids,
           call.first_id, call.y, call.accumulate);
  });
}

void lookup_backward(const Queue& queue, const LookupBackward& call) {
  if (call.dy.size() == 0) return;
  const int64_t count = gpu_lookup_carries(call.dy.rows), stride = round_up(call.dy.cols, 4);
  const Tensor workspace = queue.workspace(call.workspace(queue.device.model()));
  const Tensor carries = workspace.slice_cols({0, count * stride}).reshape(count, stride);
  with_type(call.dy.dtype, [&]<class T>(T) {
    add_sorted_rows<T>(queue, call, {View<T>(call.dy), call.ids.as<int32_t>(), call.order.as<int32_t>()},
                       carries.slice_cols({0, call.dy.cols}), workspace.as<int32_t>() + count * stride);
  });
}

}  // namespace weft::cuda
