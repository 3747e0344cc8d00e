#include "io/metrics/webhook.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <ctime>
#include <deque>
#include <mutex>
#include <utility>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"

namespace weft::io {
namespace {

using Clock = std::chrono::steady_clock;

constexpr long kPostLimitSeconds = 30;
constexpr auto kFlushLimit = std::chrono::seconds(3);
// libcurl asks about once a second whether to go on.
constexpr auto kCancelLimit = std::chrono::milliseconds(1500);
constexpr int kBurstPosts = 10;
constexpr auto kPostInterval = std::chrono::minutes(1);
// Feishu takes 20 kB in one post.
constexpr size_t kMaxLines = 10;
constexpr size_t kMaxLineBytes = 1000;
constexpr size_t kMaxReplyBytes = 4096;

bool is_feishu_address(std::string_view address) {
  return contains(address, ".feishu.cn/") || contains(address, ".larksuite.com/") ||
         contains(address, "/open-apis/bot/");
}

std::string slack_text(std::string_view text) {
  const std::string escaped =
      replace_all(replace_all(replace_all(text, "&", "&amp;"), "<", "&lt;"), ">", "&gt;");
  // Some chats that take Slack's form act on a bare @channel. A space of no width prevents that.
  return replace_all(escaped, "@", "@\u200b");
}

// Feishu shows an entity as it is typed, so a full-width sign stands in for the one that opens <at>.
std::string feishu_text(std::string_view text) { return replace_all(text, "<", "\uff1c"); }

Json slack_post(const std::string& title, const std::string& text) {
  return Json::object()
      .set("text", slack_text(fmt::format("{}\n{}", title, text)))
      .set("mrkdwn", false)
      .set("unfurl_links", false)
      .set("unfurl_media", false);
}

Json feishu_post(const std::string& title, const std::string& text) {
  const Json paragraph = Json::array().push(Json::object().set("tag", "text").set("text", feishu_text(text)));
  const Json post =
      Json::object().set("title", feishu_text(title)).set("content", Json::array().push(paragraph));
  return Json::object()
      .set("timestamp", std::time(nullptr))
      .set("msg_type", "post")
      .set("content", Json::object().set("post", Json::object().set("zh_cn", post)));
}

// Feishu refuses a post with status 200 and a code in the reply.
void check_feishu_reply(const std::string& reply) {
  int64_t code = 0;
  try {
    const Json parsed = Json::parse(reply, "reply");
    code = parsed.get_int("code", parsed.get_int("StatusCode", 0));
  } catch (const InputError&) {
    if (!reply.empty()) fail("the reply is not Feishu's; check monitor.webhook_format");
  }
  if (code != 0) fail("Feishu refused it with code {}", code);
}

size_t keep_reply(char* bytes, size_t /*one*/, size_t count, void* place) {
  auto& reply = *static_cast<std::string*>(place);
  reply.append(bytes, std::min(count, kMaxReplyBytes - reply.size()));
  return count;
}

int is_cancelled(void* flag, curl_off_t /*unused*/, curl_off_t /*unused*/, curl_off_t /*unused*/,
                 curl_off_t /*unused*/) {
  return static_cast<std::atomic<bool>*>(flag)->load() ? 1 : 0;
}

// Returns the reply. An error quotes neither that nor libcurl's detailed message: both can hold the address.
std::string post_json(const std::string& address, const std::string& body, std::atomic<bool>& cancelled) {
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json; charset=utf-8"), curl_slist_free_all);
  std::string reply;
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl(curl_easy_init(), curl_easy_cleanup);
  if (!curl || !headers) fail("libcurl could not start");
  const auto check = [](CURLcode code) {
    if (code != CURLE_OK) fail("{}", curl_easy_strerror(code));
  };
  const auto set = [&](CURLoption option, auto value) { check(curl_easy_setopt(curl.get(), option, value)); };
#if LIBCURL_VERSION_NUM >= 0x075500
  set(CURLOPT_PROTOCOLS_STR, "http,https");
#else
  set(CURLOPT_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
#endif
  set(CURLOPT_URL, address.c_str());
  set(CURLOPT_FOLLOWLOCATION, 0L);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TIMEOUT, kPostLimitSeconds);
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_POSTFIELDS, body.c_str());
  set(CURLOPT_WRITEFUNCTION, keep_reply);
  set(CURLOPT_WRITEDATA, &reply);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_XFERINFOFUNCTION, is_cancelled);
  set(CURLOPT_XFERINFODATA, &cancelled);
  check(curl_easy_perform(curl.get()));
  long status = 0;
  check(curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status));
  if (status / 100 != 2) fail("the server answered with status {}", status);
  return reply;
}

}  // namespace

struct Webhook::Outbox {
  std::string address, title;
  bool feishu = false;

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::string> lines;
  int64_t left_out = 0;
  bool sending = false;
  bool urgent = false;   // The waiting lines need not wait for their turn.
  bool flushed = false;  // No line has come since the last flush gave up.
  std::atomic<bool> closed = false;

  std::string take_lines() {
    std::string text = left_out > 0 ? fmt::format("({} earlier {} left out)\n", left_out,
                                                  left_out == 1 ? "alert is" : "alerts are")
                                    : "";
    for (const std::string& line : lines) text.append(line).append("\n");
    text.pop_back();
    lines.clear();
    left_out = 0;
    urgent = false;
    return text;
  }

  void send(const std::string& text) {
    try {
      const Json post = feishu ? feishu_post(title, text) : slack_post(title, text);
      const std::string reply = post_json(address, post.dump(), closed);
      if (feishu) check_feishu_reply(reply);
    } catch (const std::exception& error) {
      if (!closed) log_line(fmt::format("an alert did not reach monitor.webhook: {}", error.what()));
    }
  }

  void send_until_closed() {
    // Signals are for other threads, and a server that hangs up must not end the run with SIGPIPE.
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);

    Clock::time_point paid_until = Clock::now();  // Each post costs one interval.
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return closed || !lines.empty(); });
      changed.wait_until(lock, paid_until - (kBurstPosts - 1) * kPostInterval,
                         [&] { return closed || urgent; });
      if (closed) return;
      paid_until = std::max(paid_until, Clock::now()) + kPostInterval;
      const std::string text = take_lines();
      sending = true;
      lock.unlock();
      send(text);
      lock.lock();
      sending = false;
      changed.notify_all();
    }
  }
};

Webhook::Webhook(std::string address, std::string_view format, std::string title)
    : outbox_(std::make_shared<Outbox>()) {
  // If this fails, so does each post, which is logged.
  [[maybe_unused]] static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  outbox_->feishu = format == "auto" ? is_feishu_address(address) : format == "feishu";
  outbox_->address = std::move(address);
  outbox_->title = std::move(title);
  sender_ = std::thread([outbox = outbox_] { outbox->send_until_closed(); });
}

Webhook::~Webhook() {
  flush();
  std::unique_lock lock(outbox_->mutex);
  outbox_->closed = true;
  outbox_->changed.notify_all();
  const bool ends = outbox_->changed.wait_for(lock, kCancelLimit, [&] { return !outbox_->sending; });
  lock.unlock();
  ends ? sender_.join() : sender_.detach();
}

void Webhook::post(std::string_view line) {
  const std::lock_guard lock(outbox_->mutex);
  outbox_->lines.emplace_back(line.substr(0, kMaxLineBytes)).append(line.size() > kMaxLineBytes ? "..." : "");
  if (outbox_->lines.size() > kMaxLines) {
    outbox_->lines.pop_front();
    ++outbox_->left_out;
  }
  outbox_->flushed = false;
  outbox_->changed.notify_all();
}

void Webhook::flush() {
  Outbox& outbox = *outbox_;
  std::unique_lock lock(outbox.mutex);
  if (outbox.flushed) return;
  outbox.urgent = !outbox.lines.empty();
  outbox.changed.notify_all();
  if (outbox.changed.wait_for(lock, kFlushLimit, [&] { return outbox.lines.empty() && !outbox.sending; }))
    return;
  outbox.flushed = true;
  log_line("monitor.webhook has not answered, so the last alerts may be lost");
}

std::string hide_addresses(std::string text) {
  for (const std::string_view scheme : {"http://", "https://"}) {
    for (size_t at = text.find(scheme); at != std::string::npos; at = text.find(scheme, at)) {
      at += scheme.size();
      const size_t end = std::min(text.find_first_of(" \t\n\"'", at), text.size());
      if (end > at) text.replace(at, end - at, "...");
    }
  }
  return text;
}

}  // namespace weft::io
