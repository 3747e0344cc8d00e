// The sums are built from sends and receives rather than MPI's reductions. Those know no 16-bit floats, do
// not promise an order of summation, and in Open MPI's non-blocking form allocate copies of the whole buffer.
#include "mpi/mpi_group.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.hpp"

namespace weft::mpi {
namespace {

// Small enough to be added while it is still in cache.
constexpr int64_t kChunkBytes = 1 << 20;

// A tensor's memory without its ownership, which only the main thread may touch.
struct Buffer {
  std::byte* data;
  DType dtype;
  int64_t count;

  explicit Buffer(const Tensor& tensor) : data(tensor.data), dtype(tensor.dtype), count(tensor.size()) {
    WEFT_ASSERT(tensor.dense() || count == 0);
  }
  int64_t bytes() const { return count * size_of(dtype); }
  // The part of `range` that exists.
  Buffer slice(Range range) const {
    range = range.overlap({0, count});
    Buffer part = *this;
    if (!range.empty()) part.data += range.begin * size_of(dtype);
    part.count = range.size();
    return part;
  }
  Buffer part(int parts, int index) const { return slice(part_of(count, parts, index)); }
};

template <class T>
void add_as(T* __restrict sum, const T* __restrict term, int64_t count) {
  constexpr int64_t kUnroll = 16;  // A fixed inner count is vectorised at every optimisation level.
  int64_t i = 0;
  for (; i + kUnroll <= count; i += kUnroll) {
    for (int64_t j = 0; j < kUnroll; ++j) sum[i + j] += term[i + j];
  }
  for (; i < count; ++i) sum[i] += term[i];
}

void add(const Buffer& sum, const std::byte* term) {
  const auto add_all = [&]<class T>(T /*type*/) {
    add_as(reinterpret_cast<T*>(sum.data), reinterpret_cast<const T*>(term), sum.count);
  };
  if (sum.dtype == DType::fp32) return add_all(float{});
  if (sum.dtype == DType::fp64) return add_all(double{});
  if (sum.dtype == DType::i32) return add_all(int32_t{});
  if (sum.dtype == DType::i64) return add_all(uint64_t{});  // Which may wrap.
  std::array<float, 1024> left{};
  std::array<float, 1024> right{};
  for (int64_t at = 0; at < sum.count; at += std::ssize(left)) {
    const Buffer piece = sum.slice({at, at + std::ssize(left)});
    widen(piece.data, sum.dtype, left.data(), piece.count);
    widen(term + 2 * at, sum.dtype, right.data(), piece.count);
    add_as(left.data(), right.data(), piece.count);
    narrow(left.data(), piece.data, sum.dtype, piece.count);
  }
}

std::byte* scratch(Channel& channel, int64_t bytes) {
  if (std::ssize(channel.scratch) < bytes) channel.scratch.resize(bytes);
  return channel.scratch.data();
}

// Rank r adds the copies of its part from ranks r−1, r−2 and so on.
Operation reduce_parts(Channel& channel, Buffer x) {
  const int64_t chunk = kChunkBytes / size_of(x.dtype);
  const Buffer own = x.part(channel.size, channel.rank);
  for (int distance = 1; distance < channel.size; ++distance) {
    const int to = (channel.rank + distance) % channel.size;
    const int from = (channel.rank - distance + channel.size) % channel.size;
    for (int64_t at = 0; at < ceil_div(x.count, channel.size); at += chunk) {
      const Buffer outgoing = x.part(channel.size, to).slice({at, at + chunk});
      const Buffer sum = own.slice({at, at + chunk});
      channel.receive(scratch(channel, sum.bytes()), sum.bytes(), from);
      channel.send(outgoing.data, outgoing.bytes(), to);
      co_await posted();
      add(sum, channel.scratch.data());
    }
  }
}

Operation gather_parts(Channel& channel, Buffer x) {
  const Buffer own = x.part(channel.size, channel.rank);
  for (int distance = 1; distance < channel.size; ++distance) {
    const int from = (channel.rank - distance + channel.size) % channel.size;
    const Buffer incoming = x.part(channel.size, from);
    channel.receive(incoming.data, incoming.bytes(), from);
    channel.send(own.data, own.bytes(), (channel.rank + distance) % channel.size);
    co_await posted();
  }
}

// Few rounds, for small tensors: every rank gets all copies and adds them in rank order.
Operation reduce_copies(Channel& channel, Buffer x) {
  const auto bytes = static_cast<int>(x.bytes());
  std::byte* copies = scratch(channel, x.bytes() * channel.size);
  MPI_Iallgather(x.data, bytes, MPI_BYTE, copies, bytes, MPI_BYTE, channel.comm, channel.new_request());
  co_await posted();
  std::memcpy(x.data, copies, bytes);
  for (int rank = 1; rank < channel.size; ++rank) add(x, copies + rank * x.bytes());
}

using Messages = std::vector<std::pair<Buffer, int>>;

Operation transfer(Channel& channel, Messages sends, Messages receives) {
  for (const auto& [buffer, peer] : receives) channel.receive(buffer.data, buffer.bytes(), peer);
  for (const auto& [buffer, peer] : sends) channel.send(buffer.data, buffer.bytes(), peer);
  co_await posted();
}

class Ticket final : public Handle::Pending {
 public:
  Ticket(Engine& engine, Channel& channel, int64_t number, const char* call, const char* group)
      : engine_(engine), channel_(channel), number_(number), call_(call), group_(group) {}
  void wait() override { engine_.wait(channel_, number_, call_, group_); }

 private:
  Engine& engine_;
  Channel& channel_;
  int64_t number_;
  const char* call_;
  const char* group_;
};

class MpiGroup final : public Group {
 public:
  MpiGroup(Engine& engine, Channel& channel)
      : Group(channel.rank, channel.size), engine_(engine), channel_(channel) {}
  ~MpiGroup() override { engine_.close(channel_); }

  Handle all_reduce(const Tensor& x) override {
    if (x.size() == 0) return {};
    if (x.bytes() * size() <= kChunkBytes / 4)
      return start("all_reduce", reduce_copies(channel_, Buffer(x)), {x});
    engine_.submit(channel_, reduce_parts(channel_, Buffer(x)));
    return start("all_reduce", gather_parts(channel_, Buffer(x)), {x});
  }
  Handle reduce_scatter(const Tensor& x) override {
    WEFT_ASSERT(x.size() % size() == 0);
    return start("reduce_scatter", reduce_parts(channel_, Buffer(x)), {x});
  }
  Handle all_gather(const Tensor& x) override {
    WEFT_ASSERT(x.size() % size() == 0);
    return start("all_gather", gather_parts(channel_, Buffer(x)), {x});
  }
  Handle exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) override {
    return start("a transfer", transfer(channel_, messages(sends), messages(receives)),
                 tensors_of(sends, receives));
  }

 private:
  static Messages messages(const std::vector<Transfer>& transfers) {
    Messages list;
    for (const Transfer& one : transfers) list.emplace_back(Buffer(one.tensor), one.peer);
    return list;
  }
  Handle start(const char* call, Operation operation, std::vector<Tensor> tensors) {
    const int64_t number = engine_.submit(channel_, std::move(operation));
    return {std::make_unique<Ticket>(engine_, channel_, number, call, name()), std::move(tensors)};
  }

  Engine& engine_;
  Channel& channel_;
};

}  // namespace

std::unique_ptr<Group> make_group(Engine& engine, Channel& channel) {
  return std::make_unique<MpiGroup>(engine, channel);
}

}  // namespace weft::mpi
