#include "mpi/bootstrap.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <optional>

#include "base/error.hpp"
#include "base/log.hpp"
#include "job/signals.hpp"
#include "job/watchdog.hpp"
#include "mpi/cores.hpp"
#include "mpi/engine.hpp"
#include "mpi/launcher.hpp"
#include "mpi/mpi_group.hpp"

namespace weft {
namespace {

using namespace std::chrono_literals;
using mpi::Channel;
using mpi::Operation;
using mpi::posted;

// An operation of one non-blocking MPI call.
Operation single(Channel& channel, std::function<void(MPI_Comm, MPI_Request*)> post) {
  post(channel.comm, channel.new_request());
  co_await posted();
}

Operation send_bytes(Channel& channel, const std::string* bytes) {
  channel.send(bytes->data(), std::ssize(*bytes), 0);
  co_await posted();
}

Operation receive_bytes(Channel& channel, std::string* bytes, int peer) {
  channel.receive(bytes->data(), std::ssize(*bytes), peer);
  co_await posted();
}

MPI_Comm copy_of_world() {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  return comm;
}

std::vector<std::string> gather_hosts(int ranks) {
  using Name = std::array<char, 65>;
  Name own{};
  job::host_name().copy(own.data(), own.size() - 1);
  std::vector<Name> names(ranks);
  MPI_Allgather(own.data(), sizeof own, MPI_BYTE, names.data(), sizeof own, MPI_BYTE, MPI_COMM_WORLD);
  std::vector<std::string> hosts;
  hosts.reserve(ranks);
  for (const Name& name : names) hosts.emplace_back(name.data());
  return hosts;
}

MPI_Comm ranks_of_node() {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  return node;
}

bool bound_by_default() {
  int binding = static_cast<int>(mpi::binding_seen());
  MPI_Allreduce(MPI_IN_PLACE, &binding, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  return binding == static_cast<int>(mpi::Binding::open_mpi_default);
}

job::RankInfo gather_rank_info(MPI_Comm node) {
  job::RankInfo rank_info;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_info.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &rank_info.size);
  MPI_Comm_rank(node, &rank_info.local_rank);
  MPI_Comm_size(node, &rank_info.local_size);
  const mpi::Topology topology(mpi::Topology::Parts::cores);
  if (bound_by_default()) mpi::widen_default_binding(topology, rank_info.local_rank, rank_info.local_size);
  const cpu_set_t mine = mpi::own_cpus();
  std::vector<cpu_set_t> local_cpus(rank_info.local_size);
  MPI_Allgather(&mine, sizeof mine, MPI_BYTE, local_cpus.data(), sizeof mine, MPI_BYTE, node);
  int first_on_node = rank_info.rank;
  MPI_Bcast(&first_on_node, 1, MPI_INT, 0, node);
  rank_info.nodes.resize(rank_info.size);
  MPI_Allgather(&first_on_node, 1, MPI_INT, rank_info.nodes.data(), 1, MPI_INT, MPI_COMM_WORLD);
  rank_info.cores = mpi::share_of_cores(topology, local_cpus);
  rank_info.on_terminal = mpi::errors_reach_terminal();
  rank_info.hosts = gather_hosts(rank_info.size);
  return rank_info;
}

// Open MPI 4 follows an abort with a banner that buries weft's message. This is the switch behind `mpiexec
// --quiet`; set from the start, it would also hide MPI's own warnings. Other libraries do not have it.
void silence_abort_banner() {
  if (void* quiet = dlsym(RTLD_DEFAULT, "orte_execute_quiet")) *static_cast<bool*>(quiet) = true;
}

class MpiJob final : public job::Job {
 public:
  explicit MpiJob(MPI_Comm node) : job::Job(gather_rank_info(node)), controls_(copy_of_world()) {
    engine_.emplace([this] { exchange_controls(); });
    control_ = &engine_->open(copy_of_world);
    node_ = &engine_->open([node] { return node; });
  }
  ~MpiJob() override {
    barrier();  // Rank 0 keeps listening until no rank can fail any more.
    watchdog().stop();
    engine_.reset();
    MPI_Finalize();
  }

  void barrier() override {
    run("barrier", [](MPI_Comm comm, MPI_Request* request) { MPI_Ibarrier(comm, request); });
  }

  std::string broadcast(std::string bytes) override {
    bytes.resize(static_cast<size_t>(maximum({leads() ? static_cast<double>(bytes.size()) : 0})[0]));
    WEFT_ASSERT(bytes.size() <= INT32_MAX);
    run("broadcast", [&](MPI_Comm comm, MPI_Request* request) {
      MPI_Ibcast(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, 0, comm, request);
    });
    return bytes;
  }

  std::vector<std::string> gather(const std::string& bytes) override {
    const std::vector<int64_t> sizes = sizes_of(*control_, bytes);
    if (!leads()) {
      finish(*control_, "gather", send_bytes(*control_, &bytes));
      return {};
    }
    std::vector<std::string> all{bytes};
    for (int peer = 1; peer < size(); ++peer) {
      finish(*control_, "gather", receive_bytes(*control_, &all.emplace_back(sizes[peer], '\0'), peer));
    }
    return all;
  }

  std::vector<std::string> all_gather(const std::string& bytes) override {
    return all_gather_on(*control_, bytes);
  }
  std::vector<std::string> all_gather_on_node(const std::string& bytes) {
    return all_gather_on(*node_, bytes);
  }

  std::vector<double> maximum(std::vector<double> values) override {
    run("maximum", [&](MPI_Comm comm, MPI_Request* request) {
      MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_DOUBLE, MPI_MAX, comm,
                     request);
    });
    return values;
  }

  int64_t sum(int64_t value) override {
    run("sum", [&](MPI_Comm comm, MPI_Request* request) {
      MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_SUM, comm, request);
    });
    return value;
  }

  std::unique_ptr<Group> split(int color, int key) override {
    barrier();  // The split blocks the engine, so it must not start before every rank is known to come.
    return mpi::make_group(*engine_, engine_->open([&] {
      MPI_Comm comm = MPI_COMM_NULL;
      MPI_Comm_split(control_->comm, color, key, &comm);
      return comm;
    }));
  }

  // Rank 0 speaks for all: the others send it their error, with the status as the tag.
  [[noreturn]] void abort(int status, const std::string& message) override {
    if (!leads()) {
      job::release_stop_signals();
      post({0, status, message});
      {
        const auto guard = engine_->lock();
        send_controls();
      }
      // Rank 0 acknowledges it at once, but may take a while over its abort hook.
      std::this_thread::sleep_for(10s);
      if (acknowledged_) std::this_thread::sleep_for(60s);
    }
    end(status, message);
  }

  void request_heartbeats(const std::vector<int>& ranks) override {
    for (const int peer : ranks) post({peer, kHeartbeatRequest, ""});
  }

  [[noreturn]] void end(int status, const std::string& message) override {
    announce_end(status, message);
    // The abort can overtake the message on its way through the launcher, and MPICH's then drops it.
    std::this_thread::sleep_for(200ms);
    // Another thread may be stuck inside MPI. The launcher ends the job after a plain exit too.
    std::thread([status] {
      std::this_thread::sleep_for(5s);
      std::_Exit(status);
    }).detach();
    const auto guard = engine_->lock();
    silence_abort_banner();
    MPI_Abort(MPI_COMM_WORLD, status);
    std::_Exit(status);
  }

 private:
  // Tags beyond the exit statuses.
  static constexpr int kHeartbeatRequest = 256;
  static constexpr int kHeartbeat = 257;
  static constexpr int kErrorReceived = 258;

  // A message outside the agreed order of calls.
  struct ControlMessage {
    int peer;
    int tag;
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void finish(Channel& channel, const char* call, Operation operation) {
    engine_->wait(channel, engine_->submit(channel, std::move(operation)), call, "control");
  }

  void run(const char* call, std::function<void(MPI_Comm, MPI_Request*)> start) {
    finish(*control_, call, single(*control_, std::move(start)));
  }

  // In place: `slots` has `slot_bytes` for each rank.
  void fill_slots(Channel& channel, void* slots, int slot_bytes) {
    finish(channel, "all_gather", single(channel, [&](MPI_Comm comm, MPI_Request* request) {
             MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, slots, slot_bytes, MPI_BYTE, comm, request);
           }));
  }

  std::vector<int64_t> sizes_of(Channel& channel, const std::string& bytes) {
    std::vector<int64_t> sizes(channel.size, std::ssize(bytes));
    fill_slots(channel, sizes.data(), sizeof(int64_t));
    return sizes;
  }

  std::vector<std::string> all_gather_on(Channel& channel, const std::string& bytes) {
    const std::vector<int64_t> sizes = sizes_of(channel, bytes);
    const auto slot = static_cast<int>(*std::max_element(sizes.begin(), sizes.end()));
    std::string joined(static_cast<size_t>(slot) * channel.size, '\0');
    bytes.copy(joined.data() + static_cast<size_t>(slot) * channel.rank, bytes.size());
    fill_slots(channel, joined.data(), slot);
    std::vector<std::string> all(sizes.size());
    for (size_t peer = 0; peer < all.size(); ++peer) all[peer] = joined.substr(peer * slot, sizes[peer]);
    return all;
  }

  // For any thread. It does not wait for the engine, which may be stuck.
  void post(ControlMessage control) {
    const std::lock_guard guard(outbox_mutex_);
    outbox_.push_back(std::move(control));
  }

  void send_controls() {
    const std::lock_guard guard(outbox_mutex_);
    for (ControlMessage& control : outbox_) {
      MPI_Isend(control.bytes.data(), static_cast<int>(control.bytes.size()), MPI_BYTE, control.peer,
                control.tag, controls_, &control.request);
    }
    under_way_.splice(under_way_.end(), outbox_);
  }

  void exchange_controls() {
    while (receive_control()) continue;
    send_controls();
    under_way_.remove_if([](ControlMessage& control) {
      int sent = 0;
      MPI_Test(&control.request, &sent, MPI_STATUS_IGNORE);
      return sent != 0;
    });
  }

  bool receive_control() {
    int found = 0;
    MPI_Status status{};
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, controls_, &found, &status);
    if (found == 0) return false;
    int count = 0;
    MPI_Get_count(&status, MPI_BYTE, &count);
    std::string bytes(count, '\0');
    const int peer = status.MPI_SOURCE;
    const int tag = status.MPI_TAG;
    MPI_Recv(bytes.data(), count, MPI_BYTE, peer, tag, controls_, MPI_STATUS_IGNORE);
    if (tag == kHeartbeatRequest) {
      const job::Heartbeat answer = watchdog().own_answer();
      post({peer, kHeartbeat, std::string(reinterpret_cast<const char*>(&answer), sizeof answer)});
    } else if (tag == kHeartbeat) {
      job::Heartbeat answer;
      bytes.copy(reinterpret_cast<char*>(&answer), sizeof answer);
      watchdog().receive(peer, answer);
    } else if (tag == kErrorReceived) {
      acknowledged_ = true;
    } else {
      post({peer, kErrorReceived, ""});
      // The engine must go on answering, or another rank would take over and speak too.
      if (!std::exchange(ending_, true))
        std::thread([this, tag, peer, bytes] {
          end(tag, fmt::format("{} (on rank {})", bytes, peer));
        }).detach();
    }
    return true;
  }

  MPI_Comm controls_;
  std::mutex outbox_mutex_;
  std::list<ControlMessage> outbox_;
  std::list<ControlMessage> under_way_;
  bool ending_ = false;
  std::atomic<bool> acknowledged_ = false;
  std::optional<mpi::Engine> engine_;
  Channel* control_ = nullptr;
  Channel* node_ = nullptr;
};

}  // namespace

std::vector<std::string> all_gather_on_node(job::Job& job, const std::string& bytes) {
  if (job.size() == 1) return {bytes};
  return dynamic_cast<MpiJob&>(job).all_gather_on_node(bytes);
}

void check_launch(const job::Job& job) {
  const mpi::SlurmTask task = mpi::slurm_task();
  if (task.count <= 1 || job.size() > 1) return;
  constexpr int kBadInput = 2;
  if (task.index > 0) {
    // The tasks cannot reach each other. The first one speaks, and srun may kill it as soon as another ends.
    std::this_thread::sleep_for(2s);
    std::_Exit(kBadInput);
  }
  refuse(
      "srun started {} tasks, but MPI does not join them, so each would run alone; use srun --mpi=pmix, or "
      "the type in srun --mpi=list that your MPI needs (WEFT_MPI in the batch scripts), or mpiexec",
      task.count);
}

std::unique_ptr<job::Job> join_job() {
  if (!mpi::launched()) {
    const mpi::Topology topology(mpi::Topology::Parts::cores);
    return job::make_solo_job({.cores = mpi::share_of_cores(topology, {mpi::own_cpus()}),
                               .on_terminal = mpi::errors_reach_terminal()});
  }
  drop_log_when(mpi::errors_reach_closed_pipe);
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  if (provided < MPI_THREAD_SERIALIZED)
    fail("this MPI library lacks MPI_THREAD_SERIALIZED, which weft needs");
  return std::make_unique<MpiJob>(ranks_of_node());
}

}  // namespace weft

#ifdef __SANITIZE_ADDRESS__
// Open MPI's plug-ins stay loaded, so that the leak checker can tell their leaks from weft's.
extern "C" int dlclose(void* /*library*/) noexcept { return 0; }
#endif
