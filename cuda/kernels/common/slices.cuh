// One launch for any number of flat slices of memory. They are listed in a table on the device, and their
// tiles, of one run for each of a block's threads, are numbered through.
#pragma once

#include <vector>

#include "cuda/kernels/common/grid.cuh"

namespace weft::cuda {

template <class Slice>
struct SliceTable {
  struct Entry {
    Slice slice;
    int64_t size, first_tile, end_tile;
  };

  const Entry* entries;
  int count;
  int64_t tiles;

  // Calls body(slice, col) at the start of each of this thread's runs.
  template <class Body>
  WEFT_DEVICE void for_each_run(const Body& body) const {
    int index = 0;
    for (int64_t tile = blockIdx.x; tile < tiles;) {
      for (int high = count - 1; index < high;) {
        const int middle = (index + high) / 2;
        entries[middle].end_tile <= tile ? index = middle + 1 : high = middle;
      }
      const Entry entry = entries[index];
      for (; tile < entry.end_tile; tile += gridDim.x) {
        const int64_t col = ((tile - entry.first_tile) * kBlockThreads + threadIdx.x) * kRun;
        if (col < entry.size) body(entry.slice, col);
      }
    }
  }
};

template <class Slice>
class SliceList {
  using Entry = typename SliceTable<Slice>::Entry;

 public:
  void add(const Slice& slice, int64_t size) {
    entries_.push_back({slice, size, tiles(), tiles() + blocks_for_runs(1, size)});
  }
  int64_t tiles() const { return entries_.empty() ? 0 : entries_.back().end_tile; }

  // The list must outlive the launch.
  SliceTable<Slice> upload(const Queue& queue) {
    on_device_ = queue.workspace(entries_.size() * sizeof(Entry));
    queue.device.upload(entries_.data(), on_device_);
    return {on_device_.as<Entry>(), static_cast<int>(entries_.size()), tiles()};
  }

 private:
  std::vector<Entry> entries_;
  Tensor on_device_;
};

}  // namespace weft::cuda
