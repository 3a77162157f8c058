#include "cli/job/job.h"

#include <cstdlib>

#include "base/parse.h"
#include "runtime/runtime.h"

namespace telquel::cli {
namespace {

const char* variable(const char* name, const char* fallback) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets variables
  return value != nullptr && *value != 0 ? value : fallback;
}

}  // namespace

std::unique_ptr<Job> join_job() {
  // Open MPI's launcher sets the first, and MPICH's and Slurm's the second.
  const char* ranks = variable("OMPI_COMM_WORLD_SIZE", variable("PMI_SIZE", "1"));
  if (parse_number<int64_t>(ranks).value_or(1) <= 1) return nullptr;
#ifdef TELQUEL_MPI
  constexpr const char* kTimeout = "TELQUEL_RANK_TIMEOUT";
  return join_mpi_job(Flags::parse_integer(kTimeout, variable(kTimeout, "60"), 2, 1'000'000));
#else
  fail(ErrorCode::kUnsupported,
       "this telquel was built without MPI, so it cannot be one of {} ranks; see docs/clusters.md", ranks);
#endif
}

int run_as_rank(Command& command, Job& job) {
  const std::optional<Command::Loading> loading = command.loading();
  if (!loading) throw UsageError("only run, chat, serve and bench can be started on several ranks");
  ModelOptions& options = loading->options;
  options.cluster = &job;
  if (job.rank() == 0) return command.run();

  const std::string label = fmt::format("rank {}: ", job.rank());
  options.reporter.log = [label, log = options.reporter.log](LogLevel level, std::string_view message) {
    log(level, label + std::string(message));
  };
  try {
    Runtime runtime(loading->model, options);
    runtime.load();
    runtime.follow();
  } catch (const JobEnded&) {
    return 0;
  } catch (const Error& error) {
    throw Error(error.code(), label + error.what());
  }
}

}  // namespace telquel::cli
