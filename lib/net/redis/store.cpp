#include <algorithm>
#include <vector>

#include "base/error.hpp"
#include "base/file.hpp"
#include "drywood/redis.hpp"
#include "redis/pipeline.hpp"

namespace drywood {
namespace redis {
namespace {

constexpr std::size_t max_value_bytes = std::size_t{512} << 20;  // Redis's own limit.
/// The server buffers every reply in flight, so the pipeline is limited to this many bytes of
/// values.
constexpr std::size_t window_bytes = std::size_t{16} << 20;
constexpr std::size_t max_window = 4096;

std::size_t window_for(std::size_t value_bytes) {
  return std::clamp<std::size_t>(window_bytes / (value_bytes + 1), 4, max_window);
}

class Store final : public KvStore {
 public:
  explicit Store(Settings settings) : nodes_(std::move(settings)) {}

  std::string description() const override { return nodes_.settings().description(); }

  Status find(std::span<const std::string_view> names, std::span<bool> found,
              const std::stop_token& stop) override {
    return guard([&] {
      if (found.size() != names.size()) {
        fail(ErrorCode::invalid_argument, "find: expected {} flags, found {}", names.size(),
             found.size());
      }
      const std::vector<std::string> keys = keys_of(names);
      const auto command = [&](std::size_t i) { return Command{"EXISTS", keys[i]}; };
      const auto take = [&](std::size_t i, const redisReply& reply) {
        found[i] = reply.type == REDIS_REPLY_INTEGER && reply.integer > 0;
        return reply.type == REDIS_REPLY_INTEGER;
      };
      run_batch(nodes_, {keys, max_window, short_reply_bytes, command, take}, stop);
    });
  }

  // GETRANGE keeps an oversized value off the link, but gives "" for a missing one. So GET asks
  // again about those, which are few after a `find`.
  Status get(std::span<const std::string_view> names, std::size_t max_bytes,
             const Receiver& receive, const std::stop_token& stop) override {
    return guard([&] {
      const std::size_t limit = std::min(max_bytes, max_value_bytes);
      const auto deliver = [&](std::size_t i, const redisReply& reply) {
        if (reply.type != REDIS_REPLY_STRING) {
          return reply.type == REDIS_REPLY_NIL || text_of(reply).starts_with("WRONGTYPE");
        }
        if (reply.len <= limit) receive(i, text_bytes(text_of(reply)));
        return true;
      };

      const std::vector<std::string> keys = keys_of(names);
      std::vector<std::string> blank_keys;
      std::vector<std::size_t> blanks;
      const std::string last = std::to_string(limit);
      const auto ask = [&](std::size_t i) { return Command{"GETRANGE", keys[i], "0", last}; };
      const auto take = [&](std::size_t i, const redisReply& reply) {
        if (reply.type != REDIS_REPLY_STRING || reply.len > 0) return deliver(i, reply);
        blank_keys.push_back(keys[i]);
        blanks.push_back(i);
        return true;
      };
      const std::size_t window = window_for(limit);
      run_batch(nodes_, {keys, window, limit + short_reply_bytes, ask, take}, stop);

      const auto ask_again = [&](std::size_t i) { return Command{"GET", blank_keys[i]}; };
      const auto take_again = [&](std::size_t i, const redisReply& reply) {
        return deliver(blanks[i], reply);
      };
      run_batch(nodes_, {blank_keys, window, limit + short_reply_bytes, ask_again, take_again},
                stop);
    });
  }

  Status put(std::span<const Entry> entries, const std::stop_token& stop) override {
    return guard([&] {
      std::vector<std::string> keys;
      std::size_t largest = 0;
      for (const Entry& entry : entries) {
        keys.push_back(key_of(entry.name));
        largest = std::max(largest, entry.value.size());
      }
      if (largest > max_value_bytes) {
        fail(ErrorCode::limit_exceeded, "Redis: expected a value of at most {} bytes, found {}",
             max_value_bytes, largest);
      }
      const std::string seconds = std::to_string(
          std::chrono::ceil<std::chrono::seconds>(nodes_.settings().options.expiry).count());
      const auto command = [&](std::size_t i) {
        const std::string_view value = as_text(entries[i].value);
        return seconds == "0" ? Command{"SET", keys[i], value}
                              : Command{"SET", keys[i], value, "EX", seconds};
      };
      const auto take = [](std::size_t, const redisReply& reply) {
        return reply.type == REDIS_REPLY_STATUS;
      };
      run_batch(nodes_, {keys, window_for(largest), short_reply_bytes, command, take}, stop);
    });
  }

 private:
  std::string key_of(std::string_view name) const {
    return nodes_.settings().options.prefix + std::string(name);
  }

  std::vector<std::string> keys_of(std::span<const std::string_view> names) const {
    std::vector<std::string> keys;
    for (const std::string_view name : names) keys.push_back(key_of(name));
    return keys;
  }

  Nodes nodes_;
};

}  // namespace
}  // namespace redis

Result<std::shared_ptr<KvStore>> make_redis_store(std::string_view url,
                                                  const RedisStoreOptions& options) {
  return guard([&]() -> std::shared_ptr<KvStore> {
    return std::make_shared<redis::Store>(redis::parse_settings(url, options));
  });
}

}  // namespace drywood
