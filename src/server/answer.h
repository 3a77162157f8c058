#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/stopwatch.h"
#include "server/served_model.h"

namespace telquel::server {

// Runs one GenerationRequest on the model and sends its response, whole or as a stream.
class Answer {
 public:
  // The memory that the reply needs until its client has read it is charged to `memory`.
  Answer(ServedModel& model, GenerationRequest task, std::shared_ptr<Reservation> memory);

  // Validates the request and queues it. Nothing has been sent if this throws.
  void start(const std::stop_token& interruption);

  // Returns once the reply is complete. For a streaming request, everything but the closing events has been
  // sent by then. Throws if the reply fails or is interrupted.
  void generate(Responder& responder, double keep_alive_seconds);

  // Call one of the two overloads to end the response: the first sends the reply, and the second an error.
  void conclude(Responder& responder);
  void conclude(Responder& responder, const HttpRequest& request, const Failure& failure);

  const Usage& usage() const { return reply_.usage; }
  double seconds_since_first_token() const { return since_first_token_.value_or(Stopwatch()).seconds(); }

 private:
  void reserve_memory();
  void open_stream(Responder& responder);
  void flush(Responder& responder);
  void follow(size_t job, Responder& responder, double keep_alive_seconds);

  ServedModel& model_;
  GenerationRequest task_;
  std::shared_ptr<Reservation> memory_;
  ReplyPlan plan_;
  std::vector<std::unique_ptr<RequestHandle>> jobs_;
  Reply reply_;
  bool is_open_ = false;
  Stopwatch silence_;
  std::optional<Stopwatch> since_first_token_;
};

}  // namespace telquel::server
