// Knows when Slurm will end the job, and when a run must stop so that its save is done by then.
#pragma once

namespace weft::run {

class TimeLimit {
 public:
  // Outside Slurm, or if Slurm does not say, there is no limit.
  TimeLimit();

  // Whether going on for another `stretch_seconds` would leave too little time to save. `save_seconds` is 0
  // if it is not known. Limits can be extended, so Slurm is asked again before the first yes.
  bool is_near(double stretch_seconds, double save_seconds);
  double seconds_left() const;

 private:
  double end_;  // In Unix time, or infinite.
  double granted_seconds_;
  bool reached_ = false;
};

}  // namespace weft::run
