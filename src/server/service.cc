#include "server/service.h"

#include "base/error.h"
#include "server/answer.h"
#include "server/body.h"

namespace telquel::server {
namespace {

constexpr size_t kLargeBody = 1 << 20;
constexpr int64_t kManyValues = 4000;
constexpr int kClientLeft = 499;  // nginx's status for a client that disconnected

// One request's share of the limit on running and waiting replies. It holds one place while the request is
// parsed, and then one place for each reply. A place is released when its reply has been computed, whether or
// not the client has read it.
class Admission {
 public:
  Admission(std::shared_ptr<std::atomic<int64_t>> admitted, int64_t most)
      : admitted_(std::move(admitted)), most_(most) {
    hold(1);
  }
  ~Admission() { *admitted_ -= held_; }
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;

  void hold(int64_t places) {
    if (places > most_) {
      throw Failure(400,
                    fmt::format("n and the prompts ask for {} replies, but this server takes {} at a time; "
                                "ask for fewer, or raise --max-queue",
                                places, most_),
                    "it asks for more replies than the queue holds");
    }
    int64_t before = *admitted_;
    do {
      if (before - held_ + places > most_)
        throw Failure(
            429, fmt::format("{} replies are running or waiting already; try again soon", before - held_));
    } while (!admitted_->compare_exchange_weak(before, before - held_ + places));
    held_ = places;
  }

  void release_one() {
    --held_;
    --*admitted_;
  }

 private:
  std::shared_ptr<std::atomic<int64_t>> admitted_;
  int64_t most_;
  std::atomic<int64_t> held_ = 0;
};

HttpResponse with_common_headers(HttpResponse response, const Headers& sharing) {
  response.headers.emplace_back("Cache-Control", "no-store");
  response.headers.emplace_back("X-Content-Type-Options", "nosniff");
  response.headers.insert(response.headers.end(), sharing.begin(), sharing.end());
  return response;
}

class CommonResponder final : public Responder {
 public:
  CommonResponder(Responder& plain, Headers sharing) : plain_(plain), sharing_(std::move(sharing)) {}

  void send(HttpResponse response) override {
    plain_.send(with_common_headers(std::move(response), sharing_));
  }
  void open(HttpResponse response) override {
    plain_.open(with_common_headers(std::move(response), sharing_));
  }
  void write(std::string_view bytes) override { plain_.write(bytes); }
  std::stop_token interruption() const override { return plain_.interruption(); }

 private:
  Responder& plain_;
  Headers sharing_;
};

bool takes(const Endpoint& route, std::string_view method) {
  return method == route.method || (method == "HEAD" && route.method == "GET");
}

}  // namespace

Service::Service(ServedModel& model, const ServiceOptions& options, bool on_loopback)
    : model_(model), options_(options), access_(options.access, on_loopback) {}

std::optional<HttpResponse> Service::screen(const HttpRequest& head) {
  const Endpoint* route = find_endpoint(head.path);
  try {
    access_.check_caller(head);
    if (head.method == "OPTIONS")  // a CORS preflight carries no API key
      return with_common_headers({.status = 204, .content_type = ""}, access_.sharing_headers(head));
    if (route == nullptr || route->needs_key) access_.check_key(head);
  } catch (const Failure& failure) {
    return refuse(head, failure);
  }
  if (route == nullptr) return refuse(head, {404, fmt::format("there is no route {}", quote(head.path))});
  if (!takes(*route, head.method)) {
    HttpResponse response = refuse(
        head, {405, fmt::format("{} takes only {}", route->path, route->method), "the method is wrong"});
    response.headers.emplace_back("Allow", route->method);
    return response;
  }
  if (const std::string_view encoding = head.header("content-encoding");
      !encoding.empty() && encoding != "identity")
    return refuse(head, {415, fmt::format("the content encoding {} is not supported", quote(encoding)),
                         "the body is compressed"});
  if (route->path != "/health") return std::nullopt;
  // /health is answered here, without a worker thread or a connection slot, so that it works on a busy
  // server.
  return with_common_headers(answer(*route, head), access_.sharing_headers(head));
}

// `reason` comes from the connection and never quotes the request, so it is safe to log.
HttpResponse Service::refuse(const HttpRequest& head, int status, std::string_view reason) {
  record(head, status, reason);
  return with_common_headers(Failure(status, std::string(reason)).response(head),
                             access_.sharing_headers(head));
}

HttpResponse Service::refuse(const HttpRequest& head, const Failure& failure) {
  record(head, failure.status(), failure.reason());
  return with_common_headers(failure.response(head), access_.sharing_headers(head));
}

void Service::handle(HttpRequest request, Responder& responder) {
  const Endpoint& route = *find_endpoint(request.path);
  CommonResponder common(responder, access_.sharing_headers(request));
  if (route.read_task != nullptr) return generate(route, request, common);
  common.send(answer(route, request));
}

HttpResponse Service::answer(const Endpoint& route, const HttpRequest& request) {
  try {
    const auto turn = wait_if_large(request);
    const auto parsing = wait_if_many_values(request);
    const Json body = route.method == "POST" ? parse_body(request.body) : Json();
    HttpResponse response = route.answer({JsonCursor(body, ""), model_, metrics_, request.path});
    if (request.memory) request.memory->grow(std::ssize(response.body));
    record(request, response.status);
    return response;
  } catch (const std::exception& error) {
    const Failure failure = Failure::from(error);
    record(request, failure.status(), failure.reason());
    return failure.response(request);
  }
}

// The request is recorded in the metrics, and its Admission is released, before the client sees the end of
// the response.
void Service::generate(const Endpoint& route, HttpRequest& request, Responder& responder) {
  const Stopwatch clock;
  std::optional<Answer> answer;
  try {
    const auto admission = std::make_shared<Admission>(admitted_, model_.parallel() + options_.queue);
    {
      const auto turn = wait_if_large(request);
      if (responder.interruption().stop_requested()) throw Failure::interruption();
      GenerationRequest task = [&] {
        const auto parsing = wait_if_many_values(request);
        const Json body = parse_body(std::exchange(request.body, {}));
        return route.read_task(JsonCursor(body, ""));
      }();
      task.cache_scope = cache_scope(request, task.cache_salt);
      admission->hold(task.replies());
      task.on_reply_finished = [held = std::weak_ptr(admission)] {
        if (const auto places = held.lock()) places->release_one();
      };
      answer.emplace(model_, std::move(task), request.memory).start(responder.interruption());
    }
    answer->generate(responder, options_.keep_alive_seconds);
  } catch (const std::exception& error) {
    const Failure failure = Failure::from(error);
    const bool has_left = responder.interruption().stop_requested();
    record(request, has_left ? kClientLeft : failure.status(),
           has_left ? "it was cut short" : failure.reason());
    return answer ? answer->conclude(responder, request, failure) : responder.send(failure.response(request));
  }
  const Usage& usage = answer->usage();
  const double decoding = answer->seconds_since_first_token();
  const double reading = clock.seconds() - decoding;
  metrics_.record_reply(reading, reading + decoding);
  record(request, 200,
         fmt::format("{} prompt tokens ({} cached) in {:.2f} s, {} generated in {:.2f} s", usage.prompt,
                     usage.cached, reading, usage.generated, decoding));
  answer->conclude(responder);
}

// Parsing and tokenizing a request takes many times its size in memory, so large requests hold this lock and
// are processed one at a time. Small requests never take it.
std::unique_lock<std::mutex> Service::wait_if_large(const HttpRequest& request) {
  return request.body.size() > kLargeBody ? std::unique_lock(large_request_) : std::unique_lock<std::mutex>();
}

// A JSON value of two bytes takes about 200 bytes once parsed, so small bodies with many values are also
// parsed one at a time.
std::unique_lock<std::mutex> Service::wait_if_many_values(const HttpRequest& request) {
  const bool takes_turns = request.body.size() <= kLargeBody && count_json_values(request.body) > kManyValues;
  return takes_turns ? std::unique_lock(many_values_) : std::unique_lock<std::mutex>();
}

// Counts and logs a response. `details` must not quote the request, so for an error it is the fixed
// Failure::reason() rather than the message.
void Service::record(const HttpRequest& request, int status, std::string_view details) {
  const Endpoint* route = find_endpoint(request.path);
  const std::string_view name = route != nullptr ? route->path : "other";
  metrics_.count_response(name, status);
  // Monitors poll the GET routes, so logging their successes would flood the log.
  if (status == 200 && route->method == "GET") return;
  log_info(options_.reporter, fmt::format("{} {}{}{}", name, status, details.empty() ? "" : ": ", details));
}

}  // namespace telquel::server
