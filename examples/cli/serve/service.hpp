// What each path does.
#pragma once

#include <cstdint>
#include <mutex>

#include "exchange.hpp"
#include "fleet.hpp"
#include "json.hpp"
#include "ledger.hpp"
#include "metrics.hpp"
#include "tenants.hpp"

namespace drywood::cli {

/// Safe to share between threads. The arguments must outlive it.
class Service {
 public:
  Service(const Options& options, const Tenants& tenants, const Fleet& fleet);

  /// Answers a client until it leaves.
  void attend(Connection& connection);
  Ledger& ledger() { return ledger_; }

 private:
  HttpResponse respond(const HttpRequest& request);
  HttpResponse complete(const HttpRequest& request, const std::string& tenant, bool chat);
  Query read_request(const HttpRequest& request, bool chat, Claim& claim);
  HttpResponse health() const;
  Record describe(ModelStatus model) const;
  HttpResponse list_models() const;
  HttpResponse describe_model(const std::string& name) const;

  const ServeFlags& flags_;
  const GenerateOptions& defaults_;
  const Tenants& tenants_;
  const Fleet& fleet_;
  std::int64_t started_;
  Metrics metrics_;
  BodyBudget bodies_;
  std::mutex large_parse_;
  Ledger ledger_;
};

}  // namespace drywood::cli
