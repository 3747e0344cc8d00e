// Posts lines of plain text to a chat's webhook, from a thread of its own. A failure is logged, without the
// address: whoever knows that can post to the chat.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <thread>

namespace weft::io {

class Webhook {
 public:
  // `format` is "slack", "feishu", or "auto" to go by the address. `title` heads every post.
  Webhook(std::string address, std::string_view format, std::string title);
  // Flushes, and gives up what is still unsent.
  ~Webhook();

  // Returns at once. After a burst there is one post a minute, with the newest of the lines that have waited.
  void post(std::string_view line);
  // Sends the waiting lines now, and waits a few seconds at most.
  void flush();

 private:
  struct Outbox;
  std::shared_ptr<Outbox> outbox_;  // The sender may outlive this object, if a name server hangs.
  std::thread sender_;
};

// The text with each http or https address cut off after its "://", for messages that repeat a user's input.
std::string hide_addresses(std::string text);

}  // namespace weft::io
