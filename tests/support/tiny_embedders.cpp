#include "support/tiny_embedders.hpp"

#include "support/tiny_weights.hpp"

namespace drywood::test {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t encoder_hidden = 48;
constexpr std::size_t encoder_ffn = 168;
constexpr std::size_t encoder_vocabulary = 80;
constexpr std::array rare_letters{"?", ".", ",", "\u6728", "\u706b", "\u00e9", "\u0436"};

/// A post-processor that puts these tokens around a text, and both between the texts of a pair.
std::string frame_json(std::string_view first, int first_id, std::string_view last, int last_id) {
  const auto item = [](std::string_view kind, std::string_view id) {
    return format_text(R"({{"{}":{{"id":"{}","type_id":0}}}})", kind, id);
  };
  const auto special = [](std::string_view token, int id) {
    return format_text(R"("{0}":{{"id":"{0}","ids":[{1}],"tokens":["{0}"]}})", token, id);
  };
  const std::string end = item("SpecialToken", last);
  const std::string single =
      (first.empty() ? "" : item("SpecialToken", first) + ',') + item("Sequence", "A") + ',' + end;
  return format_text(R"("post_processor":{{"type":"TemplateProcessing","single":[{0}],)"
                     R"("pair":[{0},{1},{2},{1}],"special_tokens":{{{3}{4}}}}})",
                     single, end, item("Sequence", "B"),
                     first.empty() ? "" : special(first, first_id) + ',', special(last, last_id));
}

void write_word_pieces(const fs::path& folder) {
  std::string lines = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nwood\nthe\n##ing\n";
  for (char c = 'a'; c <= 'z'; ++c) lines += format_text("{0}\n##{0}\n", c);
  for (const char* letter : rare_letters) lines += format_text("{}\n", letter);
  write_file(folder / "vocab.txt", lines);
  write_file(folder / "tokenizer_config.json", R"({"do_lower_case":true,"model_max_length":96})");
}

void write_unigrams(const fs::path& folder) {
  std::string pieces =
      R"(["<s>",0],["<pad>",0],["</s>",0],["<unk>",0],["\u2581",-3],["\u2581wood",-5])";
  for (char c = 'a'; c <= 'z'; ++c) pieces += format_text(R"(,["{0}",-4.0],["\u2581{0}",-6.0])", c);
  for (const char* letter : rare_letters) pieces += format_text(R"(,["{}",-7.0])", letter);
  const char* spaces = R"({"type":"Metaspace","replacement":"\u2581","prepend_scheme":"always"})";
  write_file(
      folder / "tokenizer.json",
      format_text(R"({{"version":"1.0","added_tokens":[],"pre_tokenizer":{0},"decoder":{0},{1},)"
                  R"("model":{{"type":"Unigram","unk_id":3,"vocab":[{2}]}}}})",
                  spaces, frame_json("<s>", 0, "</s>", 2), pieces));
  write_file(
      folder / "tokenizer_config.json",
      R"({"tokenizer_class":"PreTrainedTokenizerFast","pad_token":"<pad>","model_max_length":96})");
}

void write_encoder(const fs::path& folder, bool roberta, bool reranks) {
  const std::size_t positions = roberta ? 130 : 128;
  const std::size_t types = roberta ? 1 : 2;
  write_file(
      folder / "config.json",
      format_text(
          R"({{"model_type":"{}","architectures":["{}{}"],"num_hidden_layers":2,)"
          R"("hidden_size":{},"intermediate_size":{},"num_attention_heads":3,"vocab_size":{},)"
          R"("max_position_embeddings":{},"type_vocab_size":{},{}"id2label":{{"0":"score"}}}})",
          roberta ? "xlm-roberta" : "bert", roberta ? "XLMRoberta" : "Bert",
          reranks ? "ForSequenceClassification" : "Model", encoder_hidden, encoder_ffn,
          encoder_vocabulary, positions, types,
          reranks && !roberta
              ? R"("sbert_ce_default_activation_function":"torch.nn.modules.linear.Identity",)"
              : ""));
  const TinyConfig settings{.bell = true};
  TinyWeights weights(settings);
  const auto norm = [&](const std::string& name) {
    weights.add(name + "LayerNorm.weight", encoder_hidden, 0, 1.0F / 64, 1);
    weights.add(name + "LayerNorm.bias", encoder_hidden, 0, 1.0F / 1024);
  };
  const auto linear = [&](const std::string& name, std::size_t rows = encoder_hidden,
                          std::size_t columns = encoder_hidden) {
    weights.add(name + ".weight", rows, columns, 1.0F / 256);
    weights.add(name + ".bias", rows, 0, 1.0F / 1024);
  };
  const std::string root = !reranks ? "" : roberta ? "roberta." : "bert.";
  weights.add(root + "embeddings.word_embeddings.weight", encoder_vocabulary, encoder_hidden,
              1.0F / 128);
  weights.add(root + "embeddings.position_embeddings.weight", positions, encoder_hidden,
              1.0F / 256);
  weights.add(root + "embeddings.token_type_embeddings.weight", types, encoder_hidden, 1.0F / 256);
  norm(root + "embeddings.");
  for (std::size_t i = 0; i < 2; ++i) {
    const std::string layer = format_text("{}encoder.layer.{}.", root, i);
    for (const char* name : {"self.query", "self.key", "self.value", "output.dense"})
      linear(layer + "attention." + name);
    norm(layer + "attention.output.");
    linear(layer + "intermediate.dense", encoder_ffn);
    linear(layer + "output.dense", encoder_hidden, encoder_ffn);
    norm(layer + "output.");
  }
  linear(reranks && roberta ? "classifier.dense" : root + "pooler.dense");
  if (reranks) linear(roberta ? "classifier.out_proj" : "classifier", 1);
  weights.write(folder);
  (roberta ? write_unigrams : write_word_pieces)(folder);
}

void write_decoder(const fs::path& folder, bool gemma) {
  write_tiny_model(
      folder, {.family = gemma ? "gemma3_text" : "qwen3",
               .layers = 3,
               .hidden = encoder_hidden,
               .context = 128,
               .tied = true,
               .extra = gemma ? R"("use_bidirectional_attention":true,"sliding_window":16,)"
                                R"("query_pre_attn_scalar":32,"layer_types":)"
                                R"(["sliding_attention","full_attention","sliding_attention"],)"
                              : "",
               .bell = true});
  write_file(folder / "tokenizer.json",
             read_file(folder / "tokenizer.json")
                 .insert(1, frame_json(gemma ? "<|im_start|>" : "", 1, "<|endoftext|>", 0) + ','));
  write_file(folder / "tokenizer_config.json",
             R"({"tokenizer_class":"PreTrainedTokenizerFast","pad_token":"<|endoftext|>"})");
}

/// Lists modules in modules.json, and writes their folders.
class ModuleList {
 public:
  explicit ModuleList(fs::path folder) : folder_(std::move(folder)) {
    add("Transformer");
    write_file(folder_ / "sentence_bert_config.json", R"({"max_seq_length":96})");
  }

  fs::path add(std::string_view type, std::string_view config = {}) {
    const std::size_t index = modules_.size();
    const std::string path = index == 0 ? "" : format_text("{}_{}", index, type);
    modules_.emplace_back(
        Json::Object{{"idx", index},
                     {"name", std::to_string(index)},
                     {"path", path},
                     {"type", format_text("sentence_transformers.models.{}", type)}});
    write_file(folder_ / "modules.json", Json(modules_).dump());
    fs::create_directories(folder_ / path);
    if (!config.empty()) write_file(folder_ / path / "config.json", config);
    return folder_ / path;
  }

  void add_pooling(std::string_view members) {
    add("Pooling", format_text(R"({{"word_embedding_dimension":{},{}}})", encoder_hidden, members));
  }

  void add_dense(std::size_t inputs, std::size_t outputs, bool plain) {
    const TinyConfig settings{.seed = outputs};
    TinyWeights weights(settings);
    weights.add("linear.weight", outputs, inputs, 1.0F / 2048);
    if (!plain) weights.add("linear.bias", outputs, 0, 1.0F / 512);
    weights.write(add("Dense", format_text(R"({{"in_features":{},"out_features":{},"bias":{},)"
                                           R"("activation_function":"torch.nn.modules.{}"}})",
                                           inputs, outputs, !plain,
                                           plain ? "linear.Identity" : "activation.Tanh")));
  }

 private:
  fs::path folder_;
  Json::Array modules_;
};

}  // namespace

void write_tiny_embedder(const fs::path& folder, std::string_view name) {
  fs::create_directories(folder);
  const bool gemma = name == "embedding_gemma";
  if (gemma || name == "qwen3_embedding") {
    write_decoder(folder, gemma);
  } else {
    write_encoder(folder, name.starts_with("xlm"), name.ends_with("reranker"));
  }
  if (name.ends_with("reranker")) return;
  ModuleList modules(folder);
  if (name != "xlm_roberta") {
    write_file(
        folder / "config_sentence_transformers.json",
        format_text(R"({{"prompts":{{"query":"find: ","document":"text: ","topic":"topic: "}},)"
                    R"("default_prompt_name":{}}})",
                    name == "bert_modes" ? R"("topic")" : "null"));
  }
  if (name == "bert_modes") {
    modules.add_pooling(
        R"("pooling_mode":["max","weightedmean","cls","mean_sqrt_len_tokens","lasttoken"],)"
        R"("include_prompt":false)");
    return modules.add_dense(5 * encoder_hidden, 23, false);
  }
  const char* flag = name == "xlm_roberta"       ? "cls_token"
                     : name == "qwen3_embedding" ? "lasttoken"
                                                 : "mean_tokens";
  modules.add_pooling(format_text(R"("pooling_mode_{}":true)", flag));
  if (gemma) {
    modules.add_dense(encoder_hidden, 100, true);
    modules.add_dense(100, 40, true);
  }
  modules.add("Normalize");
}

}  // namespace drywood::test
