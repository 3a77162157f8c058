#include "engine/driver.h"

#include <atomic>
#include <utility>

namespace telquel {

struct RequestHandle::Mailbox {
  void post(Update news) {
    if (news.finish && on_finish) on_finish();
    const std::lock_guard lock(mutex);
    if (news.prompt) unread.prompt = std::move(news.prompt);
    for (OutputToken& token : news.tokens) unread.tokens.push_back(std::move(token));
    unread.finish = std::move(news.finish);
    filled.notify_all();
  }

  std::function<void()> on_finish;
  std::atomic<bool> cancelled = false;
  std::mutex mutex;
  std::condition_variable filled;
  Update unread;
};

Update RequestHandle::wait(std::chrono::milliseconds patience) {
  std::unique_lock lock(mailbox_->mutex);
  mailbox_->filled.wait_for(lock, patience, [&] { return !mailbox_->unread.empty(); });
  return std::exchange(mailbox_->unread, {});
}

void RequestHandle::cancel() { mailbox_->cancelled = true; }

Driver::Driver(Engine& engine) : engine_(engine), counters_(engine.counters()), thread_([this] { run(); }) {}

Driver::~Driver() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  changed_.notify_all();
  thread_.join();
}

std::unique_ptr<RequestHandle> Driver::submit(std::span<const TokenId> prompt, GenerateOptions options,
                                              std::unique_ptr<Constraint> constraint,
                                              std::optional<ChatReading> chat, Requester requester) {
  std::unique_ptr<Request> request =
      engine_.prepare(prompt, std::move(options), std::move(constraint), std::move(chat));
  request->cache_scope = std::move(requester.cache_scope);
  request->yields_left = requester.is_extra ? kMostYields : 0;
  const auto mailbox = std::make_shared<RequestHandle::Mailbox>();
  mailbox->on_finish = std::move(requester.on_finish);
  std::unique_ptr<RequestHandle> job(new RequestHandle(mailbox));
  const std::lock_guard lock(mutex_);
  arrivals_.push_back({std::move(request), mailbox});
  ++unfinished_;
  changed_.notify_all();
  return job;
}

EngineCounters Driver::counters() const {
  const std::lock_guard lock(mutex_);
  EngineCounters counters = counters_;
  counters.waiting = unfinished_ - counters.running;
  return counters;
}

void Driver::run() {
  for (bool goes_on = true; goes_on;) {
    goes_on = collect_arrivals();
    bool cancelled_some = false;
    for (const Active& job : active_) {
      if (goes_on && !job.mailbox->cancelled) continue;
      engine_.cancel(*job.request);
      cancelled_some = true;
    }
    if (cancelled_some) report();
    if (active_.empty()) continue;
    engine_.advance();
    report();
  }
}

// Sleeps while there is nothing to do. Returns false when it is time to stop.
bool Driver::collect_arrivals() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return unfinished_ > 0 || stopping_; });
  std::vector<Arrival> arrivals = std::exchange(arrivals_, {});
  const bool goes_on = !stopping_;
  lock.unlock();
  for (Arrival& arrival : arrivals)
    active_.push_back({engine_.start(std::move(arrival.request)), std::move(arrival.mailbox)});
  return goes_on;
}

void Driver::report() {
  const auto is_finished = [](const Active& job) { return job.request->finished(); };
  const EngineCounters counters = engine_.counters();
  std::unique_lock lock(mutex_);
  counters_ = counters;
  unfinished_ -= std::ranges::count_if(active_, is_finished);
  lock.unlock();
  std::vector<std::pair<std::shared_ptr<RequestHandle::Mailbox>, Update>> letters;
  for (Active& job : active_) {
    Update news = news_of(job);
    if (!news.empty()) letters.emplace_back(job.mailbox, std::move(news));
  }
  // Drop the finished requests before posting, so that this thread holds no reference to an exception once
  // the reader has it. ThreadSanitizer cannot see an exception's reference count, and would report a race.
  std::erase_if(active_, is_finished);
  for (auto& [mailbox, news] : letters) mailbox->post(std::move(news));
}

Update Driver::news_of(Active& job) {
  Request& request = *job.request;
  Update news;
  if (request.has_read_prompt() && !std::exchange(job.prompt_reported, true))
    news.prompt = {request.reused, std::move(request.prompt_logprobs)};
  while (request.has_output()) news.tokens.push_back(*request.take_output());
  if (!request.finished()) return news;
  news.finish = {.reason = request.finish_reason(),
                 .stop_string = std::string(request.stop_string()),
                 .error = request.error()};
  return news;
}

}  // namespace telquel
