#include <atomic>
#include <mutex>
#include <optional>

#include "base/error.hpp"
#include "drywood/http.hpp"
#include "http/call.hpp"
#include "http/responses.hpp"

namespace drywood {
namespace http {
namespace {

/// As `guard`, for work that talks to the server.
template <class Body, class T = std::invoke_result_t<Body>>
Result<T> converse(const Client& client, const Body& body) {
  Result<T> result = guard(body);
  if (!result) return blame_server(result.error(), client.settings());
  return result;
}

class HttpEndpoint final : public Endpoint {
 public:
  HttpEndpoint(std::string_view url, std::string_view model, const HttpOptions& options)
      : client_(url, options), model_(model) {}

  std::string name() const { return model_ + '@' + client_.settings().base; }

  Completion generate(const Request& request) override {
    Result<Completion> result = guard([&] { return ask(request); });
    Completion completion = result ? *std::move(result) : Completion{result.error()};
    if (completion.status) return completion;
    completion.status = blame_server(completion.status.error(), client_.settings());
    if (completion.status.error().code == ErrorCode::cancelled) {
      completion.finish = Finish::cancelled;
    }
    return completion;
  }

  Result<EndpointInfo> probe(const std::stop_token& cancel) override {
    return converse(client_, [&] { return new_offer(cancel).info; });
  }

 private:
  Completion ask(const Request& request) {
    Offer offer = known_offer(request.options.cancel);
    offer.limit_fields = limit_fields_;
    Call call(client_, offer, request);
    Completion completion = call.run();
    const auto wanted = call.wanted_limit_fields();
    if (!wanted || *wanted == offer.limit_fields) return completion;
    offer.limit_fields = *wanted;
    completion = Call(client_, offer, request).run();
    if (completion.status) limit_fields_ = *wanted;
    return completion;
  }

  Offer new_offer(const std::stop_token& cancel) {
    Offer offer = fetch_offer(client_, model_, cancel);
    const std::lock_guard lock(mutex_);
    offer_ = offer;
    return offer;
  }

  Offer known_offer(const std::stop_token& cancel) {
    if (const std::lock_guard lock(mutex_); offer_) return *offer_;
    return new_offer(cancel);
  }

  Client client_;
  const std::string model_;
  std::atomic<LimitFields> limit_fields_ = LimitFields::both;
  std::mutex mutex_;
  std::optional<Offer> offer_;  // At the last health check that passed.
};

}  // namespace
}  // namespace http

Result<EndpointOptions> make_http_endpoint(std::string_view url, std::string_view model,
                                           const HttpOptions& options) {
  return guard([&] {
    if (model.empty()) {
      fail(ErrorCode::invalid_argument, "model: expected a name; list_http_models gives them");
    }
    const auto endpoint = std::make_shared<http::HttpEndpoint>(url, model, options);
    return EndpointOptions{
        .model = std::string(model), .name = endpoint->name(), .remote = endpoint};
  });
}

Result<std::vector<std::string>> list_http_models(std::string_view url, const HttpOptions& options,
                                                  const std::stop_token& cancel) {
  return guard([&] {
    http::Client client(url, options);
    auto offers = unwrap(http::converse(client, [&] { return fetch_offers(client, cancel); }));
    std::vector<std::string> names;
    names.reserve(offers.size());
    for (http::Offer& offer : offers) names.push_back(std::move(offer.model));
    return names;
  });
}

}  // namespace drywood
