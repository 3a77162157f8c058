#include "cli/serve.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/os/process.h"
#include "cli/option_flags.h"
#include "cli/terminal.h"
#include "server/service.h"

namespace telquel::cli {
namespace {

constexpr int kDefaultParallel = 16;
constexpr int64_t kMegabyte = 1'000'000;

// Returns the model name that clients see. For a local path that is only the last component, so that the
// server's folders are not revealed.
std::string public_name(const std::string& model) {
  std::error_code error;
  if (!std::filesystem::exists(model, error)) return model;
  const Path path = std::filesystem::absolute(model).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

class Serve final : public Command {
 public:
  explicit Serve(server::Steering steering) : steering_(std::move(steering)) {}

  void declare(Flags& flags) override {
    declare_model(flags, model_);
    declare_access(flags);
    declare_limits(flags);
    flags.section("Replies");
    flags.text("--name", "NAME", name_, "What clients are told that the model is called");
    declare_option(flags, options_, "chat_template");
    declare_option(flags, options_, "context");
    declare_option(flags, options_, "parallel",
                   fmt::format("Replies that are computed together ({})", kDefaultParallel));
    declare_option(flags, options_, "cache_bytes");
    declare_cache_dir(flags, options_);
    declare_speculation(flags, options_);
    declare_model_options(flags, options_);
    options_.parallel = kDefaultParallel;
    flags.examples(R"(  telquel serve HuggingFaceTB/SmolLM2-135M-Instruct
  TELQUEL_API_KEY=secret telquel serve ./my-model --host 0.0.0.0 --allow-host my-box.lan)");
  }

  std::optional<Loading> loading() override { return Loading{model_, options_}; }

  int run() override {
    require_model(model_);
    complete_options();
    share_heap_if_address_space_is_limited();
    server::HttpListener listener(http_);  // bind first, so that a busy port fails before the slow load
    if (!listener.is_loopback() && service_.access.api_keys.empty())
      report_warning("anyone who can reach this machine may use the server; see --api-key");
    server::ServedModel model(model_, name_.empty() ? public_name(model_) : name_, options_, steering_);
    server::Service service(model, service_, listener.is_loopback());
    listener.take_signals();
    report_info(
        fmt::format("serving {} with a context of {} tokens", quote(model.name()), model.traits().context));
    print_to(stdout, listener.url() + "\n");
    std::signal(SIGPIPE, SIG_IGN);  // a closed log pipe must not end the server
    listener.run(service);
    return 0;
  }

 private:
  void declare_access(Flags& flags) {
    server::AccessOptions& access = service_.access;
    flags.section("Access");
    flags.text("--host", "ADDRESS", http_.host, "Where to listen; 0.0.0.0 is every interface (127.0.0.1)");
    flags.integer("--port", http_.port, 0, 65535, "0 takes any that is free (8080)");
    flags.repeated("--api-key", "KEY",
                   "What a client must send; may be repeated. Default: TELQUEL_API_KEY, or none",
                   [&access](const std::string& key) { access.api_keys.push_back(key); });
    flags.repeated("--allow-host", "NAME",
                   "Another name by which clients reach the server, or *; may be repeated",
                   [&access](const std::string& name) { access.hosts.push_back(name); });
    flags.repeated(
        "--allow-origin", "URL", "A web site that may call the server, or *; may be repeated",
        [&access](const std::string& origin) {
          if (origin != "*" && origin.find("://") == std::string::npos)
            throw UsageError(fmt::format("--allow-origin needs a scheme, as in https://{}", origin));
          access.origins.push_back(origin);
        });
  }

  void declare_limits(Flags& flags) {
    constexpr double kDay = 86400;
    flags.section("Limits");
    flags.value("--max-body", "MB", fmt::format("Of a request ({})", http_.largest_body / kMegabyte),
                [this](const std::string& text) {
                  http_.largest_body = Flags::parse_integer("--max-body", text, 1, 4000) * kMegabyte;
                });
    flags.value("--request-memory", "MB",
                fmt::format("For all bodies and unread replies together ({}, or four times --max-body)",
                            http_.request_memory / kMegabyte),
                [this](const std::string& text) {
                  request_memory_ = Flags::parse_integer("--request-memory", text, 1, INT32_MAX) * kMegabyte;
                });
    flags.integer("--max-connections", http_.connections, 1, 1 << 16,
                  fmt::format("At once ({})", http_.connections));
    flags.integer("--max-queue", service_.queue, 0, 1 << 16,
                  fmt::format("Replies that may wait their turn ({})", service_.queue));
    flags.number("--idle-timeout", idle_, 0.01, kDay,
                 fmt::format("Seconds to wait for a client that neither sends nor reads ({})", *idle_));
    flags.number("--drain-timeout", drain_, 0, kDay,
                 fmt::format("Seconds that requests have to finish after SIGTERM ({})", *drain_));
    flags.number("--keep-alive", keep_alive_, 0.01, kDay,
                 fmt::format("The longest silence in a stream, in seconds ({})", *keep_alive_));
  }

  // Validates and completes the server's options. An empty API key is refused, because it most likely comes
  // from an unset shell variable and must not leave the server open.
  void complete_options() {
    const char* variable = std::getenv("TELQUEL_API_KEY");  // NOLINT(concurrency-mt-unsafe)
    std::vector<std::string>& keys = service_.access.api_keys;
    if (keys.empty() && variable != nullptr) keys.emplace_back(variable);
    for (const std::string& key : keys) {
      if (key.empty() || !std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; }))
        throw UsageError("--api-key or TELQUEL_API_KEY must be one or more ASCII characters, without spaces");
    }
    if (http_.host.empty()) throw UsageError("--host needs an address");
    service_.access.hosts.push_back(http_.host);
    service_.reporter = options_.reporter;
    service_.keep_alive_seconds = *keep_alive_;
    http_.request_memory = request_memory_.value_or(std::max(http_.request_memory, 4 * http_.largest_body));
    http_.idle_seconds = *idle_;
    http_.drain_seconds = *drain_;
  }

  server::Steering steering_;
  std::string model_;
  std::string name_;
  ModelOptions options_{.cache_bytes = INT64_MAX};
  server::HttpOptions http_;
  server::ServiceOptions service_;
  std::optional<int64_t> request_memory_;
  std::optional<double> idle_ = http_.idle_seconds;
  std::optional<double> drain_ = http_.drain_seconds;
  std::optional<double> keep_alive_ = service_.keep_alive_seconds;
};

}  // namespace

std::unique_ptr<Command> make_serve(server::Steering steering) {
  return std::make_unique<Serve>(std::move(steering));
}

}  // namespace telquel::cli
