// MPI's blocking calls keep a core busy, and never notice that a machine has gone. So this file uses only
// non-blocking calls, polls them between sleeps, and exchanges heartbeats on a thread of its own.

#include <mpi.h>

#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "base/os/file.h"
#include "base/os/process.h"
#include "base/stopwatch.h"
#include "cli/mpi/job.h"
#include "cli/terminal.h"

namespace telquel::cli {
namespace {

enum Tag { kData, kEnd, kHeartbeat };

// The longest sleeps between polls, in seconds. An idle rank may be waiting for a user, so it sleeps longer.
// A transfer advances only while both ends poll, so its sleeps are short.
constexpr double kLongestIdleSleep = 2e-3;
constexpr double kLongestTransferSleep = 1e-4;

class MpiProcess final : public RankProcess {
 public:
  explicit MpiProcess(int64_t patience) {
    int provided = 0;
    set_deadline(static_cast<double>(patience),
                 "telquel: error: the other ranks did not start; run telquel on every task, raise "
                 "TELQUEL_RANK_TIMEOUT, or use `srun --mpi=none` for tasks that each run alone\n");
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    clear_deadline();
    if (provided < MPI_THREAD_SERIALIZED)
      fail(ErrorCode::kUnsupported, "this MPI library cannot be used from threads");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &neighbours_);
    MPI_Comm_free(&machine);
    watch_ = std::jthread([this, patience](const std::stop_token& stop) { watch(stop, patience); });
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int ranks_on_this_machine() const override { return neighbours_; }

  void send(int to, std::string_view message) override {
    if (message.size() > INT32_MAX)
      fail(ErrorCode::kUnsupported, "a message of {} is too long for MPI; lower the batch size",
           format_bytes(std::ssize(message)));
    complete([&](MPI_Request* request) {
      MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_BYTE, to, kData, MPI_COMM_WORLD,
                request);
    });
  }

  std::string receive(int from) override {
    MPI_Message pending = MPI_MESSAGE_NULL;
    int size = 0;
    poll(kLongestIdleSleep, [&] {
      int found = 0;
      MPI_Status status;
      MPI_Improbe(from, kData, MPI_COMM_WORLD, &found, &pending, &status);
      if (found != 0) MPI_Get_count(&status, MPI_BYTE, &size);
      if (found == 0 && rank_ > 0 && take_signal(0, kEnd)) throw JobEnded();
      return found != 0;
    });
    std::string message(size, 0);
    complete([&](MPI_Request* request) { MPI_Imrecv(message.data(), size, MPI_BYTE, &pending, request); });
    return message;
  }

  void finish(int status) override {
    watch_ = {};
    if (status != 0) MPI_Abort(MPI_COMM_WORLD, status);
    set_deadline(60, "telquel: error: the other ranks did not end\n");
    for (int other = 1; rank_ == 0 && other < size_; ++other) signal(other, kEnd);
    MPI_Finalize();
    clear_deadline();
  }

 private:
  // Each sleep is 1/64 of the time waited so far, so polling adds at most that share to the latency.
  template <class Done>
  void poll(double longest_sleep, const Done& done) {
    for (const Stopwatch waited;;) {
      if (const std::lock_guard lock(mutex_); done()) return;
      std::this_thread::sleep_for(
          std::chrono::duration<double>(std::clamp(waited.seconds() / 64, 1e-6, longest_sleep)));
    }
  }

  template <class Start>
  void complete(const Start& start) {
    MPI_Request request = MPI_REQUEST_NULL;
    std::unique_lock lock(mutex_);
    start(&request);
    lock.unlock();
    poll(kLongestTransferSleep, [&] {
      int done = 0;
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      return done != 0;
    });
  }

  static void signal(int to, Tag tag) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(nullptr, 0, MPI_BYTE, to, tag, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
  }

  static bool take_signal(int from, Tag tag) {
    int found = 0;
    MPI_Iprobe(from, tag, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    if (found != 0) MPI_Recv(nullptr, 0, MPI_BYTE, from, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return found != 0;
  }

  // Rank 0 exchanges heartbeats with every other rank. Time is counted in this loop's ticks and not by the
  // clock, so that a job that is suspended and resumed as a whole does not time out.
  void watch(const std::stop_token& stop, int64_t patience) {
    constexpr int kTicksPerSecond = 20;
    std::vector<int64_t> last_heard(size_);
    for (int64_t tick = 0; !stop.stop_requested(); ++tick) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1000 / kTicksPerSecond));
      const std::lock_guard lock(mutex_);
      for (int other = rank_ == 0 ? 1 : 0; other < (rank_ == 0 ? size_ : 1); ++other) {
        if (tick % (kTicksPerSecond / 2) == 0) signal(other, kHeartbeat);
        while (take_signal(other, kHeartbeat)) last_heard[other] = tick;
        if (tick - last_heard[other] <= patience * kTicksPerSecond) continue;
        report_error(fmt::format("rank {} has heard nothing from rank {} for {} s, and ends the job", rank_,
                                 other, patience));
        OutputFile::remove_unfinished();
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
      }
    }
  }

  int rank_ = 0;
  int size_ = 1;
  int neighbours_ = 1;
  std::mutex mutex_;  // guards every MPI call while the heartbeat thread runs
  std::jthread watch_;
};

}  // namespace

std::unique_ptr<RankProcess> join_mpi_job(int64_t patience) { return std::make_unique<MpiProcess>(patience); }

}  // namespace telquel::cli
