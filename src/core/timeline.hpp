// A record of what one rank's device did when, for monitor.trace.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.hpp"
#include "core/group.hpp"

namespace weft::inline core {

class Timeline {
 public:
  struct Entry {
    // "step", "compute", "wait" or "transfer". Only transfers overlap other entries freely.
    std::string category;
    std::string name;
    double start_seconds = 0;
    double end_seconds = 0;
  };

  explicit Timeline(Device& device) : device_(device) {}

  // Time counts from here. Until then, and after `stop`, nothing is recorded.
  void start();
  void stop() { origin_.reset(); }
  bool running() const { return origin_ != nullptr; }
  // Waits for the device, and hands over the entries that have ended since the last call.
  std::vector<Entry> take();

 private:
  friend class Span;

  struct Marked {
    std::string category, name;
    std::unique_ptr<Event> start, end;
  };

  Device& device_;
  std::unique_ptr<Event> origin_;
  std::vector<Marked> marked_;
};

// An entry that covers the device work queued during its lifetime. The timeline may be null.
class Span {
 public:
  Span(Timeline* timeline, std::string category, std::string name);
  ~Span();
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

 private:
  Timeline* timeline_;
  Timeline::Marked entry_;
};

// Records each call as a transfer, from its posting to the end of the wait for it, and that wait by itself.
std::unique_ptr<Group> traced(std::unique_ptr<Group> group, Timeline& timeline, std::string name);

}  // namespace weft::inline core
