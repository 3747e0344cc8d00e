// A record is a line of JSON and a line with a counter. Whatever a later version adds, a record's bytes
// change while its holder lives.
#include "io/run_lock.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <random>
#include <system_error>
#include <thread>
#include <vector>

#include "base/activity.hpp"
#include "base/error.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"

namespace weft::io {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int64_t kFormatVersion = 1;
constexpr std::string_view kRecordPrefix = ".lock-";
constexpr std::string_view kRequestPrefix = ".stop-";
constexpr std::string_view kLastRecord = ".last-job";
constexpr size_t kNameDigits = 16;
constexpr int64_t kRecordLimitBytes = 1 << 16;

constexpr Seconds kBeatEvery{2};
constexpr Seconds kLookEvery{0.2};
// Long, because a file server that is busy with a checkpoint holds up the heartbeat too.
constexpr Seconds kSilence{60};
constexpr Seconds kSilenceOfCopy{10};
constexpr Seconds kLongestSilence{600};
// A process outlives its SIGKILL, and a rank its launcher, by a moment.
constexpr Seconds kTimeToDie{2};

// Nothing if the file is gone. Each call opens it anew, which makes NFS ask the server.
std::optional<std::string> read_if_there(const fs::path& path) {
  try {
    return read_file(path, kRecordLimitBytes);
  } catch (const InputError&) {
    if (::access(path.c_str(), F_OK) == 0) throw;
    return std::nullopt;
  }
}

// By listing, because NFS remembers for up to a minute that a name which was asked for did not exist.
std::vector<fs::path> files_named(const fs::path& folder, std::string_view prefix) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) fail("cannot list {}: {}", folder.string(), error.message());
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(prefix) && name.size() == prefix.size() + kNameDigits) paths.push_back(entry.path());
  }
  return paths;
}

bool is_listed(const fs::path& path, std::string_view prefix) {
  return std::ranges::count(files_named(path.parent_path(), prefix), path) > 0;
}

fs::path request_for(const fs::path& record) {
  return record.parent_path() / record.filename().string().replace(0, kRecordPrefix.size(), kRequestPrefix);
}

int64_t number_in_environment(const char* name) {
  const char* value = std::getenv(name);
  return parse_number<int64_t>(value != nullptr ? value : "").value_or(0);
}

// Tells a process from a later one with its pid. Empty for a zombie, and nothing if /proc does not say.
std::optional<std::string> start_time_of(int64_t pid) {
  constexpr int kFieldsFromStateToStart = 19;
  std::string fields;
  try {
    fields = read_file(fmt::format("/proc/{}/stat", pid));
  } catch (const InputError&) {
    return std::nullopt;
  }
  fields.erase(0, fields.rfind(')') + 2);
  if (fields.starts_with('Z') || fields.starts_with('X')) return "";
  for (int field = 0; field < kFieldsFromStateToStart; ++field) fields.erase(0, fields.find(' ') + 1);
  return fields.substr(0, fields.find(' '));
}

// Tells a folder from its copies. A move changes only the path, and another mount may change any one part.
struct FolderId {
  std::string path;
  int64_t device = 0, inode = 0;
};

FolderId folder_id(const fs::path& folder) {
  struct stat status{};
  if (::stat(folder.c_str(), &status) != 0) return {};
  std::error_code unreadable;
  return {fs::canonical(folder, unreadable), static_cast<int64_t>(status.st_dev),
          static_cast<int64_t>(status.st_ino)};
}

struct Identity {
  std::string command, host, boot, pid_namespace, started, slurm_cluster;
  int64_t pid = 0, slurm_job = 0, slurm_restarts = 0;
  Seconds silence = kSilence;  // After which this holder may be taken for dead.
  FolderId folder;
};

Identity own_identity() {
  Identity own;
  std::array<char, 256> host{};
  if (::gethostname(host.data(), host.size() - 1) == 0) own.host = host.data();
  own.boot = read_if_there("/proc/sys/kernel/random/boot_id").value_or("");
  std::erase(own.boot, '\n');
  std::error_code no_proc;
  own.pid_namespace = fs::read_symlink("/proc/self/ns/pid", no_proc).string();
  own.pid = ::getpid();
  own.started = start_time_of(own.pid).value_or("");
  if (const char* cluster = std::getenv("SLURM_CLUSTER_NAME")) own.slurm_cluster = cluster;
  own.slurm_job = number_in_environment("SLURM_JOB_ID");
  own.slurm_restarts = number_in_environment("SLURM_RESTART_COUNT");
  return own;
}

std::string format_identity(const Identity& who) {
  Json json = Json::object();
  json.set("format_version", kFormatVersion).set("command", who.command).set("host", who.host);
  json.set("boot", who.boot).set("pid_namespace", who.pid_namespace).set("pid", who.pid);
  json.set("started", who.started).set("slurm_cluster", who.slurm_cluster).set("slurm_job", who.slurm_job);
  json.set("slurm_restarts", who.slurm_restarts).set("silence_s", who.silence.count());
  json.set("folder", who.folder.path).set("device", who.folder.device).set("inode", who.folder.inode);
  return json.dump() + '\n';
}

// A record that is damaged or of another version says nothing, so that only its heartbeat counts.
Identity parse_identity(std::string_view record) {
  try {
    const Json json = Json::parse(record.substr(0, record.find('\n')), "lock");
    if (json.get_int("format_version") != kFormatVersion) return {};
    return {.command = json.get_string("command"),
            .host = json.get_string("host"),
            .boot = json.get_string("boot"),
            .pid_namespace = json.get_string("pid_namespace"),
            .started = json.get_string("started"),
            .slurm_cluster = json.get_string("slurm_cluster"),
            .pid = json.get_int("pid"),
            .slurm_job = json.get_int("slurm_job"),
            .slurm_restarts = json.get_int("slurm_restarts"),
            .silence = std::clamp(Seconds(json.get_double("silence_s")), kLookEvery, kLongestSilence),
            .folder = {json.get_string("folder", ""), json.get_int("device", 0), json.get_int("inode", 0)}};
  } catch (const InputError&) {
    return {};
  }
}

std::string describe(const Identity& who, const fs::path& record) {
  if (who.command.empty()) return fmt::format("the job that wrote {}", record.string());
  return fmt::format("weft {} (host {}, pid {}{})", who.command, who.host, who.pid,
                     who.slurm_job > 0 ? fmt::format(", Slurm job {}", who.slurm_job) : "");
}

// Whether the record came here with a copy of its holder's folder. Each kernel numbers devices in its own
// way.
bool seems_copied(const Identity& holder, const fs::path& record, bool same_kernel) {
  const FolderId here = folder_id(record.parent_path());
  if (holder.folder.path.empty() || here.path.empty() || holder.folder.path == here.path) return false;
  return holder.folder.inode != here.inode || (same_kernel && holder.folder.device != here.device);
}

// Whether the holder lives and holds this folder, where that can be told at once.
std::optional<bool> known_to_live(const Identity& holder, const fs::path& record) {
  static const Identity own = own_identity();
  const bool same_kernel = !own.boot.empty() && holder.boot == own.boot;
  if (same_kernel && seems_copied(holder, record, true)) return false;
  if (same_kernel && holder.host == own.host && holder.pid_namespace == own.pid_namespace &&
      !holder.started.empty()) {
    if (::kill(static_cast<pid_t>(holder.pid), 0) != 0 && errno == ESRCH) return false;
    if (const auto started = start_time_of(holder.pid)) return *started == holder.started;
  }
  // This finds a holder in another container. Between nodes a lock proves nothing: it may be local to each,
  // or left on the server by one that crashed.
  if (same_kernel && !Descriptor(record, O_RDONLY).try_lock(/*shared=*/true)) return true;
  if (own.slurm_job > 0 && holder.slurm_job == own.slurm_job && holder.slurm_cluster == own.slurm_cluster &&
      holder.slurm_restarts < own.slurm_restarts) {
    return false;
  }
  return std::nullopt;
}

// Only this process's clock is read, so the nodes' clocks need not agree.
std::optional<RunHolder> holder_if_alive(const fs::path& record) {
  thread_local std::string found_silent;  // Spares a second wait for the same record.
  const std::optional<std::string> first = read_if_there(record);
  if (!first || found_silent == record.string() + *first) return std::nullopt;
  const Identity who = parse_identity(*first);
  const RunHolder holder{record, who.command, describe(who, record), who.slurm_job};
  // Some file systems number inodes anew on each node, so there a few missed beats must confirm a copy.
  const Seconds silence =
      seems_copied(who, record, false) ? std::min(who.silence, kSilenceOfCopy) : who.silence;
  bool announced = false;
  for (const Clock::time_point start = Clock::now();; std::this_thread::sleep_for(kLookEvery)) {
    note_progress();  // This wait has its own limit.
    const Seconds waited = Clock::now() - start;
    if (const std::optional<bool> lives = known_to_live(who, record))
      return *lives ? std::optional(holder) : std::nullopt;
    const std::optional<std::string> now = read_if_there(record);
    if (now != first) return now ? std::optional(holder) : std::nullopt;
    if (waited >= silence) {
      found_silent = record.string() + *first;
      return std::nullopt;
    }
    if (!announced && waited > 2 * kBeatEvery) {
      log_line(fmt::format("{} shows no sign of life; waiting up to {} to be sure", holder.description,
                           format_duration(silence.count())));
      announced = true;
    }
  }
}

// The records in the folder, once it is sure that all their holders are dead.
std::vector<fs::path> outlast_holders(const fs::path& folder) {
  const Clock::time_point start = Clock::now();
  std::vector<fs::path> records = files_named(folder, kRecordPrefix);
  for (const fs::path& record : records) {
    while (const std::optional<RunHolder> holder = holder_if_alive(record)) {
      if (Clock::now() - start > kTimeToDie) {
        refuse("{} is in use by {}; wait for it to end{}", folder.string(), holder->description,
               holder->command == "train" ? ", or end it with weft stop" : "");
      }
      std::this_thread::sleep_for(kLookEvery);
    }
  }
  return records;
}

void clear_dead_holders(const fs::path& folder) {
  for (const fs::path& record : outlast_holders(folder)) {
    std::error_code error;
    fs::remove(record, error);
    if (error) fail("cannot remove {}: {}", record.string(), error.message());
  }
}

}  // namespace

// One's own record, with its heartbeat.
class RunLock::Claim {
 public:
  Claim(const fs::path& folder, const Identity& own) : identity_(format_identity(own)) {
    std::random_device random;
    record_ = folder / fmt::format("{}{:08x}{:08x}", kRecordPrefix, random(), random());
    write_atomically(record_, text(0));
    Descriptor file(record_, O_RDWR);
    if (file.get() < 0) fail("cannot write {}: {}", record_.string(), std::generic_category().message(errno));
    file.try_lock();  // Where the file system has no locks, the heartbeat is enough.
    heart_ = std::jthread(std::bind_front(&Claim::beat, this), std::move(file));
  }

  // NFS would keep a removed file that is still open under another name, so the heartbeat ends first.
  ~Claim() {
    heart_ = {};
    ::unlink(record_.c_str());
  }

  const fs::path& record() const { return record_; }

 private:
  std::string text(int64_t beats) const { return fmt::format("{}{:012}\n", identity_, beats); }

  // In place, so that it needs no room on the disk and cannot bring back a record that was removed. If beats
  // keep failing and another job moves in, stop_requested() finds that out.
  void beat(const std::stop_token& stop, const Descriptor& file) const {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any wake;
    for (int64_t beats = 1; !wake.wait_for(lock, stop, kBeatEvery, [&] { return stop.stop_requested(); });
         ++beats) {
      const std::string bytes = text(beats);
      if (::pwrite(file.get(), bytes.data(), bytes.size(), 0) > 0) ::fdatasync(file.get());
    }
  }

  std::string identity_;
  fs::path record_;
  std::jthread heart_;
};

RunLock::RunLock(const fs::path& run_folder, const std::string& command) {
  Identity own = own_identity();
  own.command = command;
  own.folder = folder_id(run_folder);
  // Each writes its record before it looks for others, so of two that start together at least one sees both.
  while (true) {
    clear_dead_holders(run_folder);
    claim_ = std::make_unique<Claim>(run_folder, own);
    if (files_named(run_folder, kRecordPrefix) == std::vector{claim_->record()}) break;
    claim_.reset();
    std::this_thread::sleep_for(std::chrono::milliseconds(std::random_device()() % 500));
  }
  for (const fs::path& request : files_named(run_folder, kRequestPrefix)) {
    if (request != request_for(claim_->record())) ::unlink(request.c_str());
  }
  if (command != "train") return;
  if (own.slurm_job > 0) {
    write_atomically(run_folder / kLastRecord, format_identity(own));
  } else {
    ::unlink((run_folder / kLastRecord).c_str());
  }
}

// A request that was never seen stays, which tells wait_for_end so.
RunLock::~RunLock() {
  if (requested_) ::unlink(request_for(claim_->record()).c_str());
}

bool RunLock::stop_requested() {
  const Clock::time_point now = Clock::now();
  if (now - looked_at_ < kLookEvery) return requested_;
  const fs::path& record = claim_->record();
  if (!is_listed(record, kRecordPrefix)) {
    fail(
        "this job no longer holds {}: its lock was removed, as another job does when this one has been "
        "silent for {}. It ends without saving",
        record.parent_path().string(), format_duration(kSilence.count()));
  }
  requested_ = requested_ || is_listed(request_for(record), kRequestPrefix);
  looked_at_ = now;
  return requested_;
}

void refuse_if_held(const fs::path& run_folder) {
  if (fs::is_directory(run_folder)) outlast_holders(run_folder);
}

std::optional<RunHolder> find_live_holder(const fs::path& run_folder) {
  for (const fs::path& record : files_named(run_folder, kRecordPrefix)) {
    if (std::optional<RunHolder> holder = holder_if_alive(record)) return holder;
  }
  return std::nullopt;
}

int64_t last_slurm_job(const fs::path& run_folder) {
  return parse_identity(read_if_there(run_folder / kLastRecord).value_or("")).slurm_job;
}

void request_stop(const RunHolder& holder) {
  OutputFile(request_for(holder.record), OutputFile::Mode::replace).close();
}

Ending wait_for_end(const RunHolder& holder) {
  while (holder_if_alive(holder.record)) std::this_thread::sleep_for(kLookEvery);
  if (is_listed(holder.record, kRecordPrefix)) return Ending::died;
  return ::unlink(request_for(holder.record).c_str()) == 0 ? Ending::before_request : Ending::obeyed;
}

}  // namespace weft::io
