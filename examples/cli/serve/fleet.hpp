// The models and upstreams that the command line names, behind one router.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "commands.hpp"
#include "drywood/router.hpp"
#include "model_source.hpp"
#include "query.hpp"

namespace drywood::cli {

/// Constant once it is made, and safe to share between threads.
class Fleet {
 public:
  /// Opens every local model, so that a bad one shows now.
  explicit Fleet(Options options);
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;

  const Router& router() const { return router_; }
  RouterStats stats() const;
  const std::string& default_model() const { return default_model_; }

  /// The id of the model that a client calls `name`. Throws `ApiError` if there is none.
  std::string model_id(const std::string& name) const;
  /// Throws `ApiError` unless the tokens of every endpoint that may answer can be spelled.
  void require_tokenizers(const RouteOptions& route) const;
  /// Throws `ApiError` if a local model that may answer has no chat template. The router would
  /// count that against the model, and a few such requests would shut out everyone's.
  void require_templates(const RouteOptions& route) const;
  std::optional<Tokenizer> tokenizer(const std::string& model) const;

 private:
  struct Member {
    std::optional<Tokenizer> tokenizer;  ///< If it has a local endpoint.
    bool remote = false;
    bool lacks_template = false;
  };

  Router assemble();
  void open_draft();
  EngineOptions complete_engine_options() const;
  EndpointOptions add_local(const std::string& given);
  std::optional<std::string> find_id(const std::string& name) const;
  bool may_answer(const std::string& id, const RouteOptions& route) const;

  Options options_;  ///< Without --draft MODEL, which is one of the next two.
  std::optional<Model> draft_;
  std::optional<ModelSource> draft_source_;     ///< With --memory.
  std::map<std::string, Member> members_;       ///< By id.
  std::map<std::string, std::string> aliases_;  ///< From MODEL as it was typed, to its id.
  std::string default_model_;
  std::string small_model_;
  Router router_;
};

/// The most that run or wait.
std::size_t most_requests(const Options& options);

}  // namespace drywood::cli
