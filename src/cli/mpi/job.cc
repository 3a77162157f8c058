#include "cli/mpi/job.h"

#include <cstdlib>
#include <initializer_list>
#include <optional>

#include "base/os/places.h"
#include "base/os/process.h"
#include "base/parse.h"
#include "runtime/runtime.h"

namespace telquel::cli {
namespace {

const char* variable(const char* name, const char* fallback) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets variables
  return value != nullptr && *value != 0 ? value : fallback;
}

std::optional<int64_t> first_number(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const std::optional<int64_t> number = parse_number<int64_t>(variable(name, ""))) return number;
  }
  return std::nullopt;
}

// Whether this process was started by hand in the shell of `srun --pty`. That shell has the environment of a
// whole job step, though a command typed there runs as one task. The tasks of a nested srun inherit the same
// environment, but they have no terminal, which tells them apart.
bool is_typed_in_slurm_shell() {
  const bool is_task = resolve("/proc/self").filename() == variable("SLURM_TASK_PID", "");
  return first_number({"SLURM_PTY_PORT"}) && !is_task && (is_terminal(stdin) || is_terminal(stderr));
}

// How many processes an MPI launcher has started together with this one. Returns nullopt if the environment
// does not say, so that only MPI itself can tell.
std::optional<int64_t> launched_ranks() {
  // These variables are set by the launchers of Open MPI and MVAPICH.
  if (const auto size = first_number({"OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"})) return size;
  if (is_typed_in_slurm_shell()) return 1;
  // PMI_SIZE is set by the launchers of MPICH and Intel MPI, by Flux, and by `srun --mpi=pmi2`.
  if (const auto size = first_number({"PMI_SIZE"})) return size;
  // PMIx, as under `srun --mpi=pmix`, gives a rank but no size, so the size comes from Slurm. Slurm's task
  // count alone proves nothing: a batch script has it too, and so do tasks that cannot reach each other.
  const std::optional<int64_t> rank = first_number({"PMIX_RANK"});
  if (!rank) return 1;
  const std::optional<int64_t> tasks = first_number({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"});
  return tasks > rank ? tasks : std::nullopt;
}

}  // namespace

std::unique_ptr<RankProcess> join_job() {
  const std::optional<int64_t> ranks = launched_ranks();
  if (ranks && *ranks <= 1) return nullptr;
#ifdef TELQUEL_MPI
  constexpr const char* kTimeout = "TELQUEL_RANK_TIMEOUT";
  std::unique_ptr<RankProcess> job =
      join_mpi_job(Flags::parse_integer(kTimeout, variable(kTimeout, "60"), 2, 1'000'000));
  if (job->size() > 1) return job;
  job->finish(0);
  if (!ranks) return nullptr;
  fail(ErrorCode::kUnsupported,
       "the launcher started {} ranks, but this MPI library finds no other; use its own mpirun, or an `srun "
       "--mpi` "
       "that it was built for",
       *ranks);
#else
  // Rank 0 cannot tell whether it is alone, so it runs. Any other rank fails below, and ends the job.
  if (!ranks && first_number({"PMIX_RANK"}) == 0) return nullptr;
  fail(ErrorCode::kUnsupported,
       "this telquel was built without MPI, so it cannot be one of {} ranks; see docs/guides/clusters.md",
       ranks ? std::to_string(*ranks) : "several");
#endif
}

int run_as_rank(Command& command, RankProcess& job) {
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
