// The Group between GPUs.
#include <nccl.h>

#include <array>
#include <exception>

#include "base/error.hpp"
#include "cuda/gpu.hpp"
#include "cuda/memory.hpp"
#include "cuda/nccl_calls.hpp"
#include "cuda/shared_library.hpp"

namespace weft {
namespace cuda {
namespace {

struct Nccl {
  SharedLibrary library{"libnccl.so.2"};
  WEFT_IMPORT(ncclGetVersion);
  WEFT_IMPORT(ncclGetUniqueId);
  WEFT_IMPORT(ncclCommInitRankConfig);
  WEFT_IMPORT(ncclCommDestroy);
  WEFT_IMPORT(ncclCommGetAsyncError);
  WEFT_IMPORT(ncclGetErrorString);
  WEFT_IMPORT(ncclGetLastError);
  WEFT_IMPORT(ncclGroupStart);
  WEFT_IMPORT(ncclGroupEnd);
  WEFT_IMPORT(ncclAllReduce);
  WEFT_IMPORT(ncclReduceScatter);
  WEFT_IMPORT(ncclAllGather);
  WEFT_IMPORT(ncclSend);
  WEFT_IMPORT(ncclRecv);
};

const Nccl& nccl() {
  static const Nccl loaded;
  return loaded;
}

std::string describe_error(ncclResult_t status, std::string_view what) {
  return fmt::format("NCCL failed in {}: {}. {} (NCCL_DEBUG=WARN says more)", what,
                     nccl().ncclGetErrorString(status), nccl().ncclGetLastError(nullptr));
}

void check_nccl(ncclResult_t status, const char* what) {
  if (status != ncclSuccess) fail("{}", describe_error(status, what));
}

ncclDataType_t type_of(const Tensor& tensor) {
  WEFT_ASSERT(tensor.dense());
  constexpr std::array types{ncclFloat32, ncclBfloat16, ncclFloat16, ncclFloat64,
                             ncclInt32,   ncclUint8,    ncclInt64};
  return types.at(static_cast<size_t>(tensor.dtype));
}

class NcclGroup final : public Group {
 public:
  NcclGroup(Group& members, const GroupUse& use, NcclCalls& calls)
      : Group(members.rank(), members.size()), calls_(calls) {
    Group::set_name(use.name);
    members.set_name(use.name);
    // Only the first rank's id is not all zeros, so a sum hands it round.
    ncclUniqueId id{};
    if (rank() == 0) check_nccl(nccl().ncclGetUniqueId(&id), "ncclGetUniqueId");
    members.all_reduce(Tensor::borrow(&id, DType::i32, 1, sizeof id / sizeof(int32_t))).wait();
    const Waiting waiting("ncclCommInitRank", members.name());
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    if (use.most_channels > 0) config.maxCTAs = use.most_channels;
    check_nccl(nccl().ncclCommInitRankConfig(&comm_, size(), id, rank(), &config), "ncclCommInitRank");
    calls_.add_group(*this, [this, group = use.name] { return failure(group); });
  }

  ~NcclGroup() override {
    const bool unwinds = std::uncaught_exceptions() > 0;  // Calls that are under way may then never finish.
    const Waiting waiting("ncclCommDestroy", name());
    if (!unwinds) cudaStreamSynchronize(stream_.get());
    calls_.remove_group(*this);
    if (!unwinds) nccl().ncclCommDestroy(comm_);
  }

  // NCCL connects each algorithm at its first use, and chooses among them by the size.
  void connect_collectives(int64_t largest_bytes) {
    const int64_t largest = round_up(std::max<int64_t>(1, largest_bytes / 4), size());
    with_scratch(largest, [&](const Tensor& scratch) {
      for (int64_t elements = size(); elements > 0;
           elements = elements < largest ? std::min(256 * elements, largest) : 0) {
        const Tensor x = scratch.slice_cols({0, elements});
        all_reduce(x).wait();
        reduce_scatter(x).wait();
        all_gather(x).wait();
      }
    });
  }

  void connect(const Peers& peers) override {
    with_scratch(1 + std::ssize(peers.receive_from), [&](const Tensor& scratch) {
      std::vector<Transfer> sends, receives;
      for (const int peer : peers.send_to) sends.push_back({scratch.slice_cols({0, 1}), peer});
      for (const int peer : peers.receive_from)
        receives.push_back({scratch.slice_cols(Range{1, 2}.shifted(std::ssize(receives))), peer});
      exchange(sends, receives).wait();
    });
  }

  Handle all_reduce(const Tensor& x) override {
    return collective(x, "ncclAllReduce", [&] {
      return nccl().ncclAllReduce(x.data, x.data, x.size(), type_of(x), ncclSum, comm_, stream_.get());
    });
  }

  Handle reduce_scatter(const Tensor& x) override {
    const Tensor own = own_part(x);
    return collective(x, "ncclReduceScatter", [&] {
      return nccl().ncclReduceScatter(x.data, own.data, own.size(), type_of(x), ncclSum, comm_,
                                      stream_.get());
    });
  }

  Handle all_gather(const Tensor& x) override {
    const Tensor own = own_part(x);
    return collective(x, "ncclAllGather", [&] {
      return nccl().ncclAllGather(own.data, x.data, own.size(), type_of(x), comm_, stream_.get());
    });
  }

  Handle exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) override {
    return enqueue(tensors_of(sends, receives), "a batch of transfers", [&] {
      check_nccl(nccl().ncclGroupStart(), "ncclGroupStart");
      for (const auto& [x, peer] : sends) {
        if (x.size() > 0)
          check_nccl(nccl().ncclSend(x.data, x.size(), type_of(x), peer, comm_, stream_.get()), "ncclSend");
      }
      for (const auto& [x, peer] : receives) {
        if (x.size() > 0)
          check_nccl(nccl().ncclRecv(x.data, x.size(), type_of(x), peer, comm_, stream_.get()), "ncclRecv");
      }
      return nccl().ncclGroupEnd();
    });
  }

 private:
  std::string failure(const char* group) const {
    ncclResult_t status = ncclSuccess;
    nccl().ncclCommGetAsyncError(comm_, &status);
    if (status == ncclSuccess || status == ncclInProgress) return {};
    return describe_error(status, wait_in("a call", group).what);
  }

  // Outside the allocator, whose pool must stay as the planner predicts it.
  void with_scratch(int64_t elements, const std::function<void(const Tensor&)>& use) {
    const std::shared_ptr<void> memory = allocate_apart(4 * elements);
    const Tensor scratch = Tensor::borrow(memory.get(), DType::fp32, 1, elements);
    zero_bytes(calls_.compute_stream(), scratch);
    use(scratch);
    const Waiting waiting("the first call", name());
    check(cudaStreamSynchronize(calls_.compute_stream()), "a group's first call");
    calls_.settle();
  }

  Handle collective(const Tensor& x, const char* what, const std::function<ncclResult_t()>& call) {
    return x.size() > 0 ? enqueue({x}, what, call) : Handle();
  }

  Handle enqueue(std::vector<Tensor> tensors, const char* what, const std::function<ncclResult_t()>& call) {
    Event ready = record_event(calls_.compute_stream());
    wait_for(stream_.get(), ready);
    {
      // A call that connects to its peers blocks the host. The GPU may be at work meanwhile, so it is not
      // timed.
      Waiting waiting(what, nullptr);
      waiting.rename(what, name());
      check_nccl(call(), what);
    }
    return calls_.add({what, name(), std::move(ready), record_event(stream_.get())}, std::move(tensors));
  }

  NcclCalls& calls_;
  Stream stream_ = make_stream(true);
  ncclComm_t comm_ = nullptr;
};

}  // namespace

std::unique_ptr<Group> make_nccl_group(Group& members, const GroupUse& use, NcclCalls& calls,
                                       int64_t warm_up_bytes) {
  if (members.size() == 1) return make_solo_group();
  auto group = std::make_unique<NcclGroup>(members, use, calls);
  if (use.has_collectives) group->connect_collectives(warm_up_bytes);
  return group;
}

}  // namespace cuda

std::string nccl_version() {
  int code = 0;
  cuda::check_nccl(cuda::nccl().ncclGetVersion(&code), "ncclGetVersion");
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

}  // namespace weft
