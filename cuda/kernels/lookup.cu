// Rows of a table by id, and their gradient without atomics.
#include "cuda/kernels/grid.cuh"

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

// In the sorted order, the threads at the first token of each id add up all of its tokens.
template <class T>
__global__ void lookup_backward_kernel(View<T> dy, View<int32_t> ids, View<int32_t> order, int64_t first_id,
                                       View<float> dtable) {
  for_each_run(dy.rows, dy.cols, [&](int64_t first, int64_t col) {
    const auto id_at = [&](int64_t place) { return ids(order(place, 0), 0); };
    const int32_t id = id_at(first);
    const int64_t row = id - first_id;
    if (row < 0 || row >= dtable.rows || (first > 0 && id_at(first - 1) == id)) return;
    Run sum = dtable.load(row, col);
    for (int64_t place = first; place < dy.rows && id_at(place) == id; ++place) {
      const Run term = dy.load(order(place, 0), col);
      each([&](int i) { sum.at[i] += term.at[i]; });
    }
    dtable.store(row, col, sum);
  });
}

}  // namespace

void lookup(const Queue& queue, const Lookup& call) {
  with_type(call.y.dtype, [&]<class T>(T) {
    launch(queue, lookup_kernel<T>, blocks_for_runs(call.y.rows, call.y.cols), call.table, call.ids,
           call.first_id, call.y, call.accumulate);
  });
}

void lookup_backward(const Queue& queue, const LookupBackward& call) {
  with_type(call.dy.dtype, [&]<class T>(T) {
    launch(queue, lookup_backward_kernel<T>, blocks_for_runs(call.dy.rows, call.dy.cols), call.dy, call.ids,
           call.order, call.first_id, call.dtable);
  });
}

}  // namespace weft::cuda
