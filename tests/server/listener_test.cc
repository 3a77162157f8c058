#include <atomic>
#include <future>
#include <list>
#include <optional>

#include "server/loopback.h"
#include "support/support.h"

namespace telquel::testing {
namespace {

using server::HttpRequest;
using server::HttpResponse;

constexpr int kFloodPieces = 4096;  // of 64 KiB, which is far more than a socket holds

// Echoes the body. /hold waits first, and /flood streams until it is interrupted.
class Handler final : public server::HttpHandler {
 public:
  std::optional<HttpResponse> screen(const HttpRequest& head) override {
    return head.path == "/closed" ? std::optional(HttpResponse{.status = 403}) : std::nullopt;
  }

  HttpResponse refuse(const HttpRequest& /*head*/, int status, std::string_view reason) override {
    return {.status = status, .body = std::string(reason)};
  }

  void handle(HttpRequest request, server::Responder& responder) override {
    if (request.path == "/flood") return flood(responder);
    if (request.path == "/hold") {
      const std::stop_callback wake(responder.interruption(), [this] { release("interrupted"); });
      holding.set_value();
      request.body = released.get();
    }
    responder.send({.body = "<" + request.body + ">"});
  }

  void release(const std::string& reason) {
    if (!is_released_.exchange(true)) release_.set_value(reason);
  }

 private:
  void flood(server::Responder& responder) {
    responder.open({});
    int pieces = 0;
    for (; pieces < kFloodPieces && !responder.interruption().stop_requested(); ++pieces)
      responder.write(std::string(64 << 10, 'x'));
    flooded.set_value(pieces);
  }

  std::promise<std::string> release_;
  std::atomic<bool> is_released_ = false;

 public:
  std::promise<void> holding;
  std::shared_future<std::string> released = release_.get_future();
  std::promise<int> flooded;
};

class ListenerTest : public ::testing::Test {
 protected:
  int start(const server::HttpOptions& options = {.largest_body = 1000}) {
    return listener_.emplace(handler_, options).port();
  }

  Handler handler_;
  std::optional<RunningListener> listener_;
};

constexpr std::string_view kChunked =
    "POST / HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n";

TEST_F(ListenerTest, AnswersRequestsInOrderHoweverTheyAreCut) {
  const int port = start();
  const std::string requests = post("/?a=b", "one", "keep-alive") + post("/closed", "", "keep-alive") +
                               std::string(kChunked) + "1\r\nt\r\n2\r\nwo\r\n0\r\n\r\n";
  const std::string together = Client(port).send(requests).receive();
  EXPECT_LT(together.find("<one>"), together.find("403 Forbidden"));
  EXPECT_LT(together.find("403 Forbidden"), together.find("<two>"));
  EXPECT_TRUE(together.ends_with("<two>")) << together;
  for (size_t cut = 1; cut < requests.size(); ++cut) {
    Client client(port);
    client.send(requests.substr(0, cut));
    Client(port).send(post("/", "")).receive();  // by now the first piece has been read
    EXPECT_EQ(client.send(requests.substr(cut)).receive(), together) << cut;
  }
}

TEST_F(ListenerTest, InvitesTheBodyThatAClientHoldsBack) {
  Client client(start());
  client.send("POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n");
  EXPECT_EQ(client.receive("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  EXPECT_EQ(body_of(client.send("hi").receive(">")), "<hi>");
}

TEST_F(ListenerTest, RefusesEachFaultWithItsStatus) {
  const int port = start();
  std::string many_headers = "GET / HTTP/1.1\r\n";
  while (std::ssize(many_headers) < 2 * server::kLargestHeaders) many_headers += "a: b\r\n";
  const std::string chunk = "258\r\n" + std::string(600, 'x') + "\r\n";
  const std::vector<std::pair<std::string, int>> cases = {
      {post("/", std::string(1000, 'x')), 200},
      {post("/", std::string(1001, 'x')), 413},
      {post("/", std::string(4 << 20, 'x')), 413},  // still being sent when it is refused
      {std::string(kChunked) + chunk + chunk, 413},
      {std::string(kChunked) + "1;" + std::string(100'000, 'x'), 431},
      {std::string(kChunked) + "zz\r\n", 400},
      {many_headers + "\r\n", 431},
      {"GET /" + std::string(100'000, 'x'), 431},
      {post("/closed", "unread"), 403},
      {"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400},
      {"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400},
      {"POST / HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 501},
      {"\x16\x03\x01 the start of TLS", 400},
      {"hello\r\n\r\n", 400},
  };
  for (const auto& [request, status] : cases)
    EXPECT_EQ(status_of(Client(port).send(request).receive()), status) << request.substr(0, 100);
}

TEST_F(ListenerTest, DoesNotWaitForEver) {
  // The clients send before the listener runs, so that its timeout cannot fall between a connect and a send.
  server::HttpListener listener({.port = 0, .idle_seconds = 0.5});
  const int port = listener.port();
  Client silent(port), in_head(port), in_body(port), not_reading(port);
  in_head.send("GET / HT");
  in_body.send("POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nh");
  not_reading.send(post("/flood", ""));
  const std::jthread serving([&](const std::stop_token& stop) {
    const std::stop_callback at_the_end(stop, [&] { listener.drain(); });
    listener.run(handler_);
  });
  EXPECT_EQ(silent.receive(), "");
  EXPECT_EQ(status_of(in_head.receive()), 408);
  EXPECT_EQ(status_of(in_body.receive()), 408);
  EXPECT_LT(handler_.flooded.get_future().get(), kFloodPieces / 4);  // the writer waited for the reader
}

TEST_F(ListenerTest, KeepsALargeRequestThatArrivesBeforeTheLastOneHasEnded) {
  Client client(start({}));
  const std::string body(150'000, 'x');
  std::jthread sender([&] { client.send(post("/hold", "", "keep-alive") + post("/", body)); });
  handler_.holding.get_future().wait();
  // Each of these is a turn of the I/O thread, in which it can read more of the other connection.
  for (int turn = 0; turn < 20; ++turn) Client(listener_->port()).send(post("/", "")).receive();
  handler_.release("first");
  const std::string responses = client.receive();
  EXPECT_NE(responses.find("<first>"), std::string::npos);
  EXPECT_TRUE(responses.ends_with("<" + body + ">"));
}

TEST_F(ListenerTest, TheConnectionThatHasIdledLongestGivesWay) {
  const int port = start({.connections = 2});
  Client older(port), newer(port);
  for (Client* client : {&older, &newer}) client->send(post("/", "", "keep-alive")).receive("<>");
  EXPECT_EQ(status_of(Client(port).send(post("/", "")).receive()), 200);
  EXPECT_EQ(older.receive(), "");
  EXPECT_EQ(status_of(newer.send(post("/", "")).receive()), 200);
}

TEST_F(ListenerTest, RefusesARequestWhenEveryConnectionIsBusy) {
  const int port = start({.connections = 1});
  Client busy(port);
  busy.send(post("/hold", ""));
  handler_.holding.get_future().wait();
  EXPECT_EQ(status_of(Client(port).send(post("/", "")).receive()), 503);
  EXPECT_EQ(status_of(Client(port).send(post("/closed", "")).receive()), 403);  // which takes no place
  handler_.release("done");
  EXPECT_EQ(body_of(busy.receive()), "<done>");
}

TEST_F(ListenerTest, LargeBodiesLeaveAPartOfTheBudgetToSmallOnes) {
  constexpr int64_t kLargest = 2'000'000;
  constexpr int kAtOnce = 3;  // in three quarters of the budget
  const int port = start({.largest_body = kLargest, .request_memory = 4 * kLargest});
  const std::string head =
      fmt::format("POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n", kLargest);
  std::list<Client> uploads;
  const auto is_invited = [&](Client& client) {
    return status_of(client.send(head).receive("\r\n\r\n")) == 100;
  };
  for (int i = 0; i < 2 * kAtOnce; ++i)  // to announce a body takes no room
    ASSERT_TRUE(is_invited(uploads.emplace_back(port)));
  while (std::ssize(uploads) > kAtOnce) uploads.pop_back();
  for (Client& upload : uploads) upload.send(std::string(kLargest - 1, 'x'));
  // Each of these is a turn of the I/O thread, in which it reads 16 kB or more of each upload.
  for (int turn = 0; turn < 200; ++turn) Client(port).send(post("/", "")).receive();
  EXPECT_EQ(status_of(Client(port).send(head).receive()), 503);
  const std::string chunk = "16e360\r\n" + std::string(1'500'000, 'x') + "\r\n0\r\n\r\n";
  EXPECT_EQ(status_of(Client(port).send(std::string(kChunked) + chunk).receive()), 503);
  EXPECT_EQ(status_of(Client(port).send(post("/", std::string(200'000, 'x'))).receive()), 200);

  uploads.front().send("x" + post("/", "last")).receive();
  EXPECT_EQ(status_of(Client(port).send(std::string(kChunked) + chunk).receive()), 200);
}

TEST_F(ListenerTest, InterruptsAHandlerWhoseClientLeaves) {
  {
    Client client(start());
    client.send(post("/hold", ""));
    handler_.holding.get_future().wait();
  }
  EXPECT_EQ(handler_.released.get(), "interrupted");
}

TEST_F(ListenerTest, DrainingLetsARequestFinish) {
  const int port = start({.drain_seconds = 600});
  Client idle(port), busy(port);
  busy.send(post("/hold", "", "keep-alive"));
  handler_.holding.get_future().wait();
  listener_->drain();
  EXPECT_EQ(idle.receive(), "");
  handler_.release("finished");
  EXPECT_EQ(body_of(busy.receive()), "<finished>");
}

TEST_F(ListenerTest, DrainingEndsWhenItsTimeIsUp) {
  Client busy(start({.drain_seconds = 0.01}));
  busy.send(post("/hold", ""));
  handler_.holding.get_future().wait();
  listener_->drain();
  EXPECT_EQ(body_of(busy.receive()), "<interrupted>");
}

TEST_F(ListenerTest, NamesAPortThatIsTaken) {
  const int port = start();
  EXPECT_TRUE(fails_with([&] { server::HttpListener({.port = port}); }, {std::to_string(port), "--port"}));
}

}  // namespace
}  // namespace telquel::testing
