// Every rank runs the same tests. Arguments that GoogleTest does not know are run-file overrides that choose
// the device, such as train.device=cuda.
#include <gtest/gtest.h>

#include "harness.hpp"
#include "options/run_file.hpp"
#include "run/runtime.hpp"

namespace weft::test {
namespace {

const engine::Machine* launched = nullptr;

}  // namespace

const engine::Machine& machine() { return *launched; }

}  // namespace weft::test

int main(int argc, char** argv) {
  weft::run::Runtime runtime;
  // A rank that throws has left the others waiting, so it must end the job.
  GTEST_FLAG_SET(catch_exceptions, false);
  GTEST_FLAG_SET(brief, !runtime.job().leads());
  testing::InitGoogleTest(&argc, argv);
  weft::options::Options options = weft::options::read_run_file("/dev/null", {argv + 1, argv + argc});
  options.train.threads = 1;
  if (options.train.device == "auto") options.train.device = "cpu";
  const weft::engine::Machine machine = runtime.open_machine(weft::run::machine_request(options.train));
  weft::test::launched = &machine;
  const int status = RUN_ALL_TESTS();
  return testing::UnitTest::GetInstance()->test_to_run_count() == 0 ? 1 : status;
}
