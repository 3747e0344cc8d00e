#include "mpi/bootstrap.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <optional>

#include "core/error.hpp"
#include "core/log.hpp"
#include "mpi/cores.hpp"
#include "mpi/engine.hpp"
#include "mpi/launcher.hpp"
#include "mpi/mpi_group.hpp"

namespace weft {
namespace {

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

Seat take_seat() {
  Seat seat;
  MPI_Comm_rank(MPI_COMM_WORLD, &seat.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &seat.size);
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, seat.rank, MPI_INFO_NULL, &node);
  MPI_Comm_rank(node, &seat.local_rank);
  MPI_Comm_size(node, &seat.local_size);
  mpi::widen_default_binding(seat.local_rank, seat.local_size);
  const cpu_set_t mine = mpi::own_cpus();
  std::vector<cpu_set_t> local_cpus(seat.local_size);
  MPI_Allgather(&mine, sizeof mine, MPI_BYTE, local_cpus.data(), sizeof mine, MPI_BYTE, node);
  int first_on_node = seat.rank;
  MPI_Bcast(&first_on_node, 1, MPI_INT, 0, node);
  seat.nodes.resize(seat.size);
  MPI_Allgather(&first_on_node, 1, MPI_INT, seat.nodes.data(), 1, MPI_INT, MPI_COMM_WORLD);
  MPI_Comm_free(&node);
  seat.cores = mpi::share_of_cores(local_cpus);
  seat.on_terminal = mpi::errors_reach_terminal();
  return seat;
}

// Open MPI 4 follows an abort with a banner that buries weft's message. This is the switch behind `mpiexec
// --quiet`; set from the start, it would also hide MPI's own warnings. Other libraries do not have it.
void silence_abort_banner() {
  if (void* quiet = dlsym(RTLD_DEFAULT, "orte_execute_quiet")) *static_cast<bool*>(quiet) = true;
}

class MpiJob final : public Job {
 public:
  MpiJob() : Job(take_seat()), errors_(copy_of_world()) {
    engine_.emplace([this] { listen_for_errors(); });
    control_ = &engine_->open(copy_of_world);
  }
  ~MpiJob() override {
    barrier();  // Rank 0 keeps listening until no rank can fail any more.
    engine_.reset();
    MPI_Finalize();
  }

  void barrier() override {
    run([](MPI_Comm comm, MPI_Request* request) { MPI_Ibarrier(comm, request); });
  }

  std::string broadcast(std::string bytes) override {
    bytes.resize(static_cast<size_t>(maximum({leads() ? static_cast<double>(bytes.size()) : 0})[0]));
    WEFT_ASSERT(bytes.size() <= INT32_MAX);
    run([&](MPI_Comm comm, MPI_Request* request) {
      MPI_Ibcast(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, 0, comm, request);
    });
    return bytes;
  }

  std::vector<std::string> gather(const std::string& bytes) override {
    const std::vector<int64_t> sizes = sizes_of(bytes);
    if (!leads()) {
      engine_->run(*control_, send_bytes(*control_, &bytes));
      return {};
    }
    std::vector<std::string> all{bytes};
    for (int peer = 1; peer < size(); ++peer) {
      engine_->run(*control_, receive_bytes(*control_, &all.emplace_back(sizes[peer], '\0'), peer));
    }
    return all;
  }

  std::vector<std::string> all_gather(const std::string& bytes) override {
    const std::vector<int64_t> sizes = sizes_of(bytes);
    const auto slot = static_cast<int>(*std::max_element(sizes.begin(), sizes.end()));
    std::string joined(static_cast<size_t>(slot) * size(), '\0');
    bytes.copy(joined.data() + static_cast<size_t>(slot) * rank(), bytes.size());
    run([&](MPI_Comm comm, MPI_Request* request) {
      MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, joined.data(), slot, MPI_BYTE, comm, request);
    });
    std::vector<std::string> all(sizes.size());
    for (size_t peer = 0; peer < all.size(); ++peer) all[peer] = joined.substr(peer * slot, sizes[peer]);
    return all;
  }

  std::vector<double> maximum(std::vector<double> values) override {
    run([&](MPI_Comm comm, MPI_Request* request) {
      MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_DOUBLE, MPI_MAX, comm,
                     request);
    });
    return values;
  }

  int64_t sum(int64_t value) override {
    run([&](MPI_Comm comm, MPI_Request* request) {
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
      {
        const auto guard = engine_->lock();
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_BYTE, 0, status, errors_, &request);
        MPI_Request_free(&request);
      }
      std::this_thread::sleep_for(std::chrono::seconds(10));  // Passes only if rank 0 is beyond answering.
    }
    const auto guard = engine_->lock();
    end_all(status, message);
  }

 private:
  void run(std::function<void(MPI_Comm, MPI_Request*)> post) {
    engine_->run(*control_, single(*control_, std::move(post)));
  }

  std::vector<int64_t> sizes_of(const std::string& bytes) {
    const int64_t own = std::ssize(bytes);
    std::vector<int64_t> sizes(size());
    run([&](MPI_Comm comm, MPI_Request* request) {
      MPI_Iallgather(&own, 1, MPI_INT64_T, sizes.data(), 1, MPI_INT64_T, comm, request);
    });
    return sizes;
  }

  // On the other ranks the probe finds nothing, but it lets MPI deliver the error that they sent.
  void listen_for_errors() {
    int found = 0;
    MPI_Status status{};
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, errors_, &found, &status);
    if (found == 0) return;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    std::string message(bytes, '\0');
    MPI_Recv(message.data(), bytes, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, errors_, MPI_STATUS_IGNORE);
    end_all(status.MPI_TAG, fmt::format("{} (on rank {})", message, status.MPI_SOURCE));
  }

  [[noreturn]] static void end_all(int status, const std::string& message) {
    log_line(message);
    silence_abort_banner();
    MPI_Abort(MPI_COMM_WORLD, status);
    std::_Exit(status);
  }

  MPI_Comm errors_;
  std::optional<mpi::Engine> engine_;
  Channel* control_ = nullptr;
};

}  // namespace

std::unique_ptr<Job> join_job() {
  if (!mpi::launched()) {
    return make_solo_job(
        {.cores = mpi::share_of_cores({mpi::own_cpus()}), .on_terminal = mpi::errors_reach_terminal()});
  }
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  if (provided < MPI_THREAD_SERIALIZED)
    fail("this MPI library lacks MPI_THREAD_SERIALIZED, which weft needs");
  return std::make_unique<MpiJob>();
}

}  // namespace weft
