#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "server/access.h"
#include "server/failure.h"
#include "server/http/listener.h"
#include "server/metrics.h"
#include "server/routes/routes.h"
#include "server/served_model.h"

namespace telquel::server {

struct ServiceOptions {
  AccessOptions access;
  int queue = 128;  // replies that may wait, beyond those that run at once
  double keep_alive_seconds = 5;
  Reporter reporter;  // gets a log line for each request; the line never quotes the client's text
};

// Checks each request, limits how many may be queued, and dispatches them to their endpoints.
class Service final : public HttpHandler {
 public:
  Service(ServedModel& model, const ServiceOptions& options, bool on_loopback);

  std::optional<HttpResponse> screen(const HttpRequest& head) override;
  HttpResponse refuse(const HttpRequest& head, int status, std::string_view reason) override;
  void handle(HttpRequest request, Responder& responder) override;

 private:
  HttpResponse refuse(const HttpRequest& head, const Failure& failure);
  void generate(const Endpoint& route, HttpRequest& request, Responder& responder);
  HttpResponse answer(const Endpoint& route, const HttpRequest& request);
  std::unique_lock<std::mutex> wait_if_large(const HttpRequest& request);
  std::unique_lock<std::mutex> wait_if_many_values(const HttpRequest& request);
  void record(const HttpRequest& request, int status, std::string_view details = "");

  ServedModel& model_;
  ServiceOptions options_;
  Access access_;
  Metrics metrics_;
  // The number of replies that are running or waiting. It is a shared_ptr because the engine's thread also
  // decrements it, and that thread may outlive the Service.
  std::shared_ptr<std::atomic<int64_t>> admitted_ = std::make_shared<std::atomic<int64_t>>(0);
  std::mutex large_request_;
  std::mutex many_values_;
};

}  // namespace telquel::server
