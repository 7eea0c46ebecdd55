// What the library writes, and where.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <mutex>

#include "drywood/engine.hpp"
#include "host/fixture.hpp"

namespace drywood::test {
namespace {

/// Sends stdout and stderr to a file while it lives.
class Capture {
 public:
  explicit Capture(const std::filesystem::path& path) : out_(dup(1)), error_(dup(2)) {
    const int file = open(path.string().c_str(), O_WRONLY | O_CREAT, 0600);
    redirect(file, file);
    close(file);
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    redirect(out_, error_);
    close(out_);
    close(error_);
  }

 private:
  static void redirect(int out, int error) {
    std::cout.flush();
    std::fflush(nullptr);
    dup2(out, 1);
    dup2(error, 2);
  }

  int out_;
  int error_;
};

/// Gives an engine something to warn of.
class BrokenStore final : public KvStore {
 public:
  explicit BrokenStore(std::string name) : name_(std::move(name)) {}

  std::string description() const override { return name_; }
  Status find(std::span<const std::string_view>, std::span<bool>, const std::stop_token&) override {
    return broken();
  }
  Status get(std::span<const std::string_view>, std::size_t, const Receiver&,
             const std::stop_token&) override {
    return broken();
  }
  Status put(std::span<const Entry>, const std::stop_token&) override { return broken(); }

 private:
  Status broken() const { return Error{ErrorCode::io, name_ + " is broken"}; }

  std::string name_;
};

Engine troubled_engine(const Model& model, const std::string& name, LogSink log) {
  return unwrap(Engine::create(model, {.threads = 1,
                                       .log = std::move(log),
                                       .store = {.tiers = {std::make_shared<BrokenStore>(name)}}}));
}

Reply fill_pages(Engine& engine) {
  return engine.submit({.prompt = std::string(200, 'a'), .options = {.max_tokens = 2}});
}

TEST_CASE("with no log sink, nothing is written to stdout or stderr") {
  const UsualTour& usual = UsualTour::get();
  const TempDir folder;
  {
    const Capture capture(folder / "output");
    usual.repeat();
    Engine engine = troubled_engine(tiny_model(), "cellar", {});
    unwrap(fill_pages(engine).wait().status);
    static_cast<void>(engine.flush(std::chrono::minutes(1)));
    std::cout << "1" << std::flush;
    std::cerr << "2";
  }
  CHECK(read_file(folder / "output") == "12");
}

TEST_CASE("each engine's lines go to its own sink") {
  const Model model = tiny_model();
  std::mutex mutex;
  std::string logs[2];
  const auto sink = [&](std::string& log) {
    return [&](LogLevel, std::string_view line) {
      const std::lock_guard lock(mutex);
      log += line;
    };
  };
  {
    Engine engines[] = {troubled_engine(model, "cellar", sink(logs[0])),
                        troubled_engine(model, "attic", sink(logs[1]))};
    Reply replies[] = {fill_pages(engines[0]), fill_pages(engines[1])};
    for (Reply& reply : replies) unwrap(reply.wait().status);
    for (Engine& engine : engines) CHECK_FALSE(engine.flush(std::chrono::minutes(1)));
  }
  CHECK(logs[0].find("cellar") != std::string::npos);
  CHECK(logs[0].find("attic") == std::string::npos);
  CHECK(logs[1].find("attic") != std::string::npos);
  CHECK(logs[1].find("cellar") == std::string::npos);
}

}  // namespace
}  // namespace drywood::test
