// On a large job, every collective of the hosts leaves all GPUs idle for its latency.
#include <gtest/gtest.h>

#include "harness.hpp"
#include "options/run_file.hpp"
#include "run/run.hpp"
#include "support/scratch.hpp"
#include "support/tiny_models.hpp"

namespace weft::test {
namespace {

class CountingJob final : public job::Job {
 public:
  explicit CountingJob(job::Job& real) : job::Job(real.rank_info()), real_(real) {}

  void barrier() override { counted().barrier(); }
  std::string broadcast(std::string bytes) override { return counted().broadcast(std::move(bytes)); }
  std::vector<std::string> gather(const std::string& bytes) override { return counted().gather(bytes); }
  std::vector<std::string> all_gather(const std::string& bytes) override {
    return counted().all_gather(bytes);
  }
  std::vector<double> maximum(std::vector<double> values) override {
    return counted().maximum(std::move(values));
  }
  int64_t sum(int64_t value) override { return counted().sum(value); }
  std::unique_ptr<Group> split(int color, int key) override { return counted().split(color, key); }
  [[noreturn]] void abort(int status, const std::string& message) override { end(status, message); }
  void request_heartbeats(const std::vector<int>& /*ranks*/) override {}
  [[noreturn]] void end(int status, const std::string& message) override {
    real_.abort(status, message);
    std::abort();
  }

  int collectives = 0;

 private:
  job::Job& counted() {
    ++collectives;
    return real_;
  }

  job::Job& real_;
};

int collectives_of_a_run(int steps) {
  const Scratch scratch;
  CountingJob job(machine().job);
  const std::string config = scratch.write("config.json", tiny_config("llama").dump());
  const options::Options options = options::read_run_file(
      "/dev/null",
      {"model.config=" + config, "train.out=" + machine().job.broadcast(scratch / "run"),
       "train.steps=" + std::to_string(steps), "data.train=synthetic", "data.seq_len=8", "data.skip=5-6",
       "train.global_batch=2", "train.precision=fp32", "train.device=cpu", "train.threads=1"});
  run::train(options, {job, machine().device, machine().make_group});
  machine().job.barrier();
  return job.collectives;
}

// The longer run also compares the ranks' speeds twice.
TEST(HostCollectives, a_further_step_adds_one) {
  EXPECT_EQ(collectives_of_a_run(25) - collectives_of_a_run(3), 22);
}

}  // namespace
}  // namespace weft::test
