#include "core/job.hpp"

#include <cstdio>
#include <cstdlib>

#include "core/log.hpp"

namespace weft {
namespace {

class SoloJob final : public Job {
 public:
  using Job::Job;
  void barrier() override {}
  std::string broadcast(std::string bytes) override { return bytes; }
  std::vector<std::string> gather(const std::string& bytes) override { return {bytes}; }
  std::vector<std::string> all_gather(const std::string& bytes) override { return {bytes}; }
  std::vector<double> maximum(std::vector<double> values) override { return values; }
  int64_t sum(int64_t value) override { return value; }
  std::unique_ptr<Group> split(int /*color*/, int /*key*/) override { return make_solo_group(); }
  [[noreturn]] void abort(int status, const std::string& message) override {
    log_line(message);
    std::fflush(nullptr);
    std::_Exit(status);
  }
};

}  // namespace

std::unique_ptr<Job> make_solo_job(const Seat& seat) { return std::make_unique<SoloJob>(seat); }

}  // namespace weft
