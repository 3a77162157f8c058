#include "server/service.h"

#include <future>

#include "base/stopwatch.h"
#include "server/loopback.h"
#include "support/checkpoints.h"

namespace telquel::testing {
namespace {

// A token for each character from A to |, and one that ends the text.
void write_tokenizer(const TempFolder& folder) {
  Json vocabulary = Json::object();
  for (int id = 0; id < kTinyVocabulary - 1; ++id)
    vocabulary.set(std::string(1, static_cast<char>('A' + id)), id);
  folder.write("tokenizer.json", fmt::format(R"({{"model": {{"type": "BPE", "vocab": {}, "merges": []}},
      "added_tokens": [{{"id": {}, "content": "<end>", "special": true}}], "decoder": {{"type": "ByteLevel"}}}})",
                                             vocabulary.dump(), kTinyVocabulary - 1));
  folder.write("chat_template.jinja", "{% for m in messages %}{{ m.role }}|{{ m.content }}<end>{% endfor %}");
}

// Holds the stepping thread at a reply's first token.
class Gate final : public Constraint {
 public:
  Gate(std::promise<void>& reached, std::shared_future<void> opened)
      : reached_(&reached), opened_(std::move(opened)) {}

  void mask(std::span<float> /*scores*/) override {
    if (reached_ != nullptr) std::exchange(reached_, nullptr)->set_value();
    opened_.wait();
  }
  void accept(TokenId /*id*/) override {}
  bool complete() const override { return false; }

 private:
  std::promise<void>* reached_;
  std::shared_future<void> opened_;
};

class ServiceTest : public ::testing::Test {
 protected:
  // Breaking the promise opens the gate, which a test that failed may have left shut.
  void TearDown() override { open_ = {}; }

  // A prompt that starts with Z waits at the gate.
  void start(const ModelOptions& options, const server::ServiceOptions& service = {}) {
    write_tiny_model(folder_);
    write_tokenizer(folder_);
    const auto steer = [this, opened = open_.get_future().share()](const Tokenizer&,
                                                                   std::span<const TokenId> prompt,
                                                                   std::unique_ptr<Constraint> own) {
      if (prompt[0] == 'Z' - 'A') own = std::make_unique<Gate>(reached_, opened);
      return own;
    };
    service_.emplace(model_.emplace(folder_.path().string(), "tiny", options, steer), service, true);
    port_ = listener_.emplace(*service_, server::HttpOptions()).port();
  }

  std::string ask(std::string_view path, std::string_view body) const {
    return Client(port_).send(post(path, body)).receive();
  }

  // A response comes after all that the server has been sent before.
  void await_delivery() const { ask("/tokenize", R"({"content": ""})"); }

  template <class Condition>
  EngineCounters await_counters(const Condition& condition) const {
    const Stopwatch clock;
    while (!condition(model_->counters()) && clock.seconds() < 120)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return model_->counters();
  }

  EngineCounters await_idle() const {
    return await_counters([](const EngineCounters& now) { return now.running + now.waiting == 0; });
  }

  TempFolder folder_;
  std::promise<void> reached_, open_;
  std::optional<server::ServedModel> model_;
  std::optional<server::Service> service_;
  std::optional<RunningListener> listener_;
  int port_ = 0;
};

std::string chat(int seed, bool stream = false) {
  return fmt::format(R"({{"messages": [{{"role": "user", "content": "{}"}}], "max_tokens": 40, "seed": {},
      "temperature": 1, "logprobs": {}, "ignore_eos": true, "stream": {}}})",
                     std::string(70 + seed, static_cast<char>('a' + seed)), seed, !stream, stream);
}

std::string choices_of(const std::string& response) {
  return Json::parse(body_of(response), "the response")["choices"].dump();
}

TEST_F(ServiceTest, ConcurrentClientsGetWhatTheyGetAlone) {
  constexpr int kClients = 8;
  start({.cache_bytes = 1, .threads = 2, .context = 256});
  std::vector<std::string> alone;
  for (int seed = 0; seed < kClients; ++seed) {
    alone.push_back(choices_of(ask("/v1/chat/completions", chat(seed))));
    ASSERT_NE(alone.back().find("logprob"), std::string::npos);
  }

  std::vector<std::jthread> clients;
  clients.reserve(kClients);
  for (int seed = 0; seed < kClients; ++seed) {
    clients.emplace_back([&, seed] {
      for (const char* path : {"/v1/chat/completions", "/v1/messages"}) {
        EXPECT_EQ(status_of(Client(port_).send(post(path, chat(seed, true))).receive("data: ")), 200);
        EXPECT_EQ(status_of(ask(path, "{")), 400);
        EXPECT_EQ(choices_of(ask("/v1/chat/completions", chat(seed))), alone[seed]);
        EXPECT_EQ(status_of(Client(port_).send("GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").receive()),
                  200);
      }
    });
  }
  clients.clear();
  EXPECT_EQ(await_idle().pages_used, 0);
}

TEST_F(ServiceTest, ALeavingClientCancelsWithinTheStepWhetherRunningOrQueued) {
  start({.threads = 1, .parallel = 1});
  const std::string gated = fmt::format(R"({{"prompt": "Z{}", "max_tokens": 900}})", std::string(200, 'a'));
  {
    Client running(port_), queued(port_);
    running.send(post("/v1/completions", gated));
    reached_.get_future().wait();
    queued.send(post("/v1/chat/completions", chat(1, true))).receive("data: ");
  }
  await_delivery();
  open_.set_value();
  const EngineCounters counters = await_idle();
  EXPECT_EQ(counters.steps, 1);
  EXPECT_EQ(counters.generated_tokens, 1);
  EXPECT_EQ(counters.pages_used, 0);
}

TEST_F(ServiceTest, AFullQueueRefusesWhileStreamsAreKeptAlive) {
  start({.threads = 1, .parallel = 1}, {.queue = 1, .keep_alive_seconds = 0.01});
  Client running(port_), queued(port_);
  running.send(post("/v1/completions", R"({"prompt": "Z"})"));
  reached_.get_future().wait();
  ASSERT_NE(queued.send(post("/v1/messages", chat(1, true))).receive("event: ping").find("event: ping"),
            std::string::npos);
  const std::string refusal = ask("/v1/chat/completions", chat(2));
  EXPECT_EQ(status_of(refusal), 429);
  EXPECT_NE(refusal.find("Retry-After"), std::string::npos);
  EXPECT_EQ(status_of(Client(port_).send("GET /health HTTP/1.0\r\nHost: localhost\r\n\r\n").receive()), 200);

  open_.set_value();
  EXPECT_EQ(status_of(running.receive()), 200);
  EXPECT_NE(queued.receive().find("message_stop"), std::string::npos);
  EXPECT_EQ(status_of(ask("/v1/chat/completions", chat(2))), 200);
}

}  // namespace
}  // namespace telquel::testing
