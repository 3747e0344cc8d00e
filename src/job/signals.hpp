// The signals that ask a run to save and end.
#pragma once

#include <functional>

namespace weft::job {

// From here on they are only noted, except for a second Ctrl-C. They are held back while `start_libraries`
// runs, so they interrupt neither it nor the threads that it starts. A closed pipe, or a file at its size
// limit, only fails the write.
void catch_stop_signals(const std::function<void()>& start_libraries);
// Lets a launcher end this process without delay again.
void release_stop_signals();
// The first that came, or 0.
int caught_stop_signal();
const char* stop_signal_name(int number);

}  // namespace weft::job
