#include "hub/ranges.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/stopwatch.h"

namespace telquel::hub {
namespace {

constexpr int64_t kConnections = 8;
// The most pieces in flight. It exceeds kConnections, so that one slow connection does not stall the others.
constexpr size_t kMostPieces = 12;
constexpr int64_t kSmallestPiece = int64_t{2} << 20;
constexpr int64_t kLargestPiece = int64_t{32} << 20;

// The pieces of a file that have been handed out and not yet written, in the order of the file.
class PieceQueue {
 public:
  struct Piece {
    ByteRange lacking;
    std::vector<std::string> arrived;
    bool abandoned = false;  // its download failed, so the writer must retry `lacking`
  };

  explicit PieceQueue(ByteRange range)
      : unclaimed_(range),
        largest_(std::clamp(std::min(memory_limit(), memory_available()) / 8 / int64_t{kMostPieces},
                            kSmallestPiece, kLargestPiece)) {}

  // Called by a connection's thread. Returns the next piece to download, or null when none is left. No piece
  // is handed out while an abandoned one is waiting, because the hub may have asked for a pause.
  Piece* claim(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    const auto may_go_on = [&] {
      return pieces_.size() < kMostPieces && std::ranges::none_of(pieces_, &Piece::abandoned);
    };
    has_room_.wait(lock, stop, may_go_on);
    return stop.stop_requested() || unclaimed_.size() == 0 ? nullptr : &cut_piece();
  }

  // Appends received bytes to `piece`. Once a piece is complete or abandoned, the writing thread may free it,
  // so its connection's thread must not touch it again.
  void add(Piece& piece, std::string bytes) {
    const std::lock_guard lock(mutex_);
    const int64_t count = std::ssize(bytes);
    piece.arrived.push_back(std::move(bytes));
    piece.lacking.begin += count;
    received_ += count;
    if (&piece == &pieces_.front()) has_news_.notify_one();
  }

  void abandon(Piece& piece) {
    const std::lock_guard lock(mutex_);
    piece.abandoned = true;
    has_news_.notify_one();
  }

  // Called by the writing thread, and passes the pieces to `sink` in order. `alone` means that there are no
  // connection threads, so every piece is downloaded through `retry`.
  void drain(bool alone, const ByteSink& sink, const std::function<void(ByteRange)>& retry) {
    std::unique_lock lock(mutex_);
    while (!pieces_.empty() || unclaimed_.size() > 0) {
      if (alone) cut_piece().abandoned = true;
      has_news_.wait(lock, [&] {
        return !pieces_.empty() && (!pieces_.front().arrived.empty() || pieces_.front().abandoned);
      });
      Piece& first = pieces_.front();
      const Piece news{first.lacking, std::exchange(first.arrived, {}), first.abandoned};
      lock.unlock();
      for (const std::string& bytes : news.arrived) sink(bytes);
      if (news.abandoned) retry(news.lacking);
      lock.lock();
      if (news.abandoned || news.lacking.size() == 0) {
        pieces_.pop_front();
        has_room_.notify_all();
      }
    }
  }

 private:
  // Sizes a piece to take a few seconds at the rate measured so far. On a fast link that saves requests, and
  // on a slow one it limits how much an interruption loses.
  Piece& cut_piece() {
    constexpr double kSeconds = 4;
    const double rate = static_cast<double>(received_) / std::max(started_.seconds(), 1e-3);
    const int64_t share = std::min(static_cast<int64_t>(rate * kSeconds), unclaimed_.size()) / kConnections;
    const int64_t begin = unclaimed_.begin;
    unclaimed_.begin += std::min(std::clamp(share, kSmallestPiece, largest_), unclaimed_.size());
    return pieces_.emplace_back(Piece{.lacking = {begin, unclaimed_.begin}});
  }

  std::mutex mutex_;
  std::condition_variable has_news_;
  std::condition_variable_any has_room_;
  std::deque<Piece> pieces_;
  ByteRange unclaimed_;
  const int64_t largest_;
  int64_t received_ = 0;
  Stopwatch started_;
};

// Fetches one piece after another, with a single attempt at each.
class RangeWorker {
 public:
  RangeWorker(const RangeSource& source, PieceQueue& queue)
      : source_(source), queue_(queue), http_(source.settings), shortcut_(source.redirected) {}

  void run(const std::stop_token& stop) {
    while (PieceQueue::Piece* piece = queue_.claim(stop)) {
      ByteRange range = piece->lacking;
      try {
        fetch(*piece, range, stop);
      } catch (const std::exception&) {
        shortcut_.clear();  // the writing thread retries this piece, and reports the error if it recurs
      }
      if (range.size() > 0) queue_.abandon(*piece);
    }
  }

 private:
  // Each request to the hub counts against its rate limit, so the signed URL that it redirected to
  // (shortcut_) is reused. When that URL stops working, the hub is asked for a new one. If it could not be
  // reused even once, the hub's URLs are assumed to be single-use, and later pieces go through the hub.
  void fetch(PieceQueue::Piece& piece, ByteRange& range, const std::stop_token& stop) {
    const auto read_from = [&](const std::string& url) {
      return read_range(
          http_, {.url = url, .range = range, .stall_timeout = source_.settings.stall_timeout, .stop = stop},
          source_.size, range, [&](std::string_view bytes) { queue_.add(piece, std::string(bytes)); });
    };
    if (!shortcut_.empty() && shortcut_ != source_.url) {
      const HttpResponse response = read_from(shortcut_);
      shortcut_has_served_ |= range.size() == 0;
      if (range.size() == 0 || response.status == 429 || response.retry_after.count() > 0) return;
    }
    const HttpResponse response = read_from(source_.url);
    shortcut_ = std::exchange(shortcut_has_served_, false) ? response.url : "";
  }

  const RangeSource& source_;
  PieceQueue& queue_;
  HttpClient http_;
  std::string shortcut_;
  bool shortcut_has_served_ = false;
};

}  // namespace

HttpResponse read_range(HttpClient& http, const HttpRequest& request, int64_t size, ByteRange& range,
                        const ByteSink& sink) {
  bool too_long = false;
  HttpResponse response = http.get(request, [&](int64_t offset, std::string_view bytes) {
    const int64_t end = offset + std::ssize(bytes);
    too_long = end > size;
    if (const int64_t fresh = std::min(end, range.end) - range.begin; fresh > 0 && !too_long) {
      sink(bytes.substr(range.begin - offset, fresh));
      range.begin += fresh;
    }
    return end <= range.end;
  });
  if (too_long) {
    response.failure =
        fmt::format("it is longer than its listed {} bytes; check HF_ENDPOINT and the proxy", size);
    response.worth_retrying = false;
  }
  return response;
}

void read_in_parallel(const RangeSource& source, ByteRange range, const ByteSink& sink,
                      const std::function<void(ByteRange)>& retry) {
  PieceQueue queue(range);
  std::deque<RangeWorker> workers;
  // Declared last, so that the threads are stopped and joined before the queue and the workers are destroyed.
  std::vector<std::jthread> threads;
  while (range.size() > kSmallestPiece && std::ssize(threads) < kConnections) {
    RangeWorker& worker = workers.emplace_back(source, queue);
    try {
      threads.emplace_back([&worker](const std::stop_token& stop) { worker.run(stop); });
    } catch (const std::system_error&) {
      // The system allows no more threads. The download still works with fewer, only more slowly.
      break;
    }
  }
  queue.drain(threads.empty(), sink, retry);
}

}  // namespace telquel::hub
