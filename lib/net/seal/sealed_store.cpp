#include <algorithm>
#include <vector>

#include "base/error.hpp"
#include "drywood/seal.hpp"
#include "seal/sealer.hpp"

namespace drywood {
namespace {

constexpr std::size_t min_secret_bytes = 16;

class SealedStore final : public KvStore {
 public:
  SealedStore(std::shared_ptr<KvStore> inner, std::string_view secret)
      : inner_(std::move(inner)), sealer_(secret) {}

  std::string description() const override { return inner_->description() + " (sealed)"; }

  Status find(std::span<const std::string_view> names, std::span<bool> found,
              const std::stop_token& stop) override {
    return guard([&] {
      const std::vector<std::string> hidden = hide(names);
      unwrap(inner_->find(views_of(hidden), found, stop));
    });
  }

  Status get(std::span<const std::string_view> names, std::size_t max_bytes,
             const Receiver& receive, const std::stop_token& stop) override {
    return guard([&] {
      const std::vector<std::string> hidden = hide(names);
      const std::size_t limit = std::min(max_bytes, Sealer::max_value_bytes) + Sealer::overhead;
      std::vector<std::byte> value;
      Status trouble;  // A receiver must not throw.
      const Receiver open = [&](std::size_t index, std::span<const std::byte> sealed) {
        if (index >= names.size() || sealed.size() > limit) return;
        const Result<bool> genuine =
            guard([&] { return sealer_.open(names[index], sealed, value); });
        if (!genuine) {
          trouble = genuine.error();
        } else if (*genuine) {
          receive(index, value);
        }
      };
      unwrap(inner_->get(views_of(hidden), limit, open, stop));
      unwrap(trouble);
    });
  }

  Status put(std::span<const Entry> entries, const std::stop_token& stop) override {
    return guard([&] {
      std::vector<std::string> hidden(entries.size());
      std::vector<std::vector<std::byte>> values(entries.size());
      std::vector<Entry> sealed(entries.size());
      for (std::size_t i = 0; i < entries.size(); ++i) {
        if (stop.stop_requested()) fail(ErrorCode::cancelled, "sealing was stopped");
        hidden[i] = sealer_.hide_name(entries[i].name);
        values[i] = sealer_.seal(entries[i].name, entries[i].value);
        sealed[i] = {hidden[i], values[i]};
      }
      unwrap(inner_->put(sealed, stop));
    });
  }

 private:
  std::vector<std::string> hide(std::span<const std::string_view> names) const {
    std::vector<std::string> hidden;
    for (const std::string_view name : names) hidden.push_back(sealer_.hide_name(name));
    return hidden;
  }

  static std::vector<std::string_view> views_of(const std::vector<std::string>& texts) {
    return {texts.begin(), texts.end()};
  }

  const std::shared_ptr<KvStore> inner_;
  const Sealer sealer_;
};

}  // namespace

Result<std::shared_ptr<KvStore>> make_sealed_store(std::shared_ptr<KvStore> inner,
                                                   std::string_view secret) {
  return guard([&]() -> std::shared_ptr<KvStore> {
    if (!inner)
      fail(ErrorCode::invalid_argument, "make_sealed_store: expected a store, found null");
    if (secret.size() < min_secret_bytes) {
      fail(ErrorCode::invalid_argument,
           "the store's secret: expected at least {} bytes, found {}. Make one with "
           "`openssl rand -hex 32`",
           min_secret_bytes, secret.size());
    }
    return std::make_shared<SealedStore>(std::move(inner), secret);
  });
}

}  // namespace drywood
