// Communication between ranks, in NCCL's shape. A group runs its calls one after another, each once the
// device has done the work that was queued before it. All members make the same collective calls in the same
// order. A call may hold up its whole GPU until the peers make theirs, so any two calls, also of different
// groups, must come in the same order on all ranks that make both.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/tensor.hpp"

namespace weft::inline core {

// A call in flight. It holds the call's tensors, so their memory cannot be reused too early. It must be
// waited for before it is dropped or replaced, unless an exception is on its way.
class [[nodiscard]] Handle {
 public:
  class Pending {
   public:
    virtual ~Pending() = default;
    virtual void wait() = 0;
  };

  Handle() = default;
  Handle(std::unique_ptr<Pending> pending, std::vector<Tensor> tensors);
  Handle(Handle&& other) noexcept = default;
  Handle& operator=(Handle&& other) noexcept;
  ~Handle() { drop(); }

  // Later work on the device sees the result. On a GPU it is the stream that waits, not the host.
  void wait();

 private:
  struct State {
    std::unique_ptr<Pending> pending;
    std::vector<Tensor> tensors;
  };
  void drop() noexcept;

  std::unique_ptr<State> state_;
};

struct Transfer {
  Tensor tensor;  // Dense. Empty ones are legal, and both sides must agree on the size.
  int peer = 0;   // Never this rank.
};

// The peers of a group's exchanges.
struct Peers {
  std::vector<int> send_to, receive_from;
};

// Collectives work in place on dense tensors. Over MPI they add in an order that is fixed for a given size;
// NCCL chooses its own.
class Group {
 public:
  Group(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~Group() = default;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }
  // For messages, as in "the tp group". A string literal.
  const char* name() const { return name_; }
  virtual void set_name(const char* name) { name_ = name; }
  // This rank's part of a tensor whose element count is a multiple of the group's size, as [1, n / size].
  Tensor own_part(const Tensor& whole) const;

  // Collective. Takes now the memory that exchanges with these peers would take at their first use.
  virtual void connect(const Peers& /*peers*/) {}

  // Every rank ends with the same bits.
  virtual Handle all_reduce(const Tensor& x) = 0;
  // Each rank's own part becomes the sum of that part. The other parts are left undefined.
  virtual Handle reduce_scatter(const Tensor& x) = 0;
  virtual Handle all_gather(const Tensor& x) = 0;
  // One batch, so that crossing transfers cannot block each other. Those between one pair match in order.
  // What it receives may be used only after the wait, even by a later call on this group.
  virtual Handle exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) = 0;

 private:
  int rank_;
  int size_;
  const char* name_ = "unnamed";
};

// A group of one, whose calls do nothing.
std::unique_ptr<Group> make_solo_group();

// What a group is for. NCCL's memory, and the multiprocessors that a waiting call holds, grow with its
// channels.
struct GroupUse {
  bool has_collectives = true;
  int most_channels = 0;         // 0 leaves it to NCCL.
  const char* name = "unnamed";  // For a hang or an error while it connects.
};

// Called by all ranks of the job together: those that give one `color` form a group, ordered by `key`.
using GroupMaker = std::function<std::unique_ptr<Group>(int color, int key, const GroupUse& use)>;

std::vector<Tensor> tensors_of(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives);

}  // namespace weft::inline core
