// Conversations to ids and marks.
#include <gtest/gtest.h>

#include <random>

#include "support/toy_chat.hpp"

namespace weft::test {
namespace {

constexpr std::string_view kTagTemplate =
    "{% for m in messages %}[{{ m.role }}]{{ m.content | trim }}"
    "{% if 'tool_calls' in m %}{{ m.tool_calls | tojson }}{% endif %}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}";
constexpr std::string_view kTwoTurns = R"({"messages": [{"role": "user", "content": "q"},
    {"role": "assistant", "content": " q "}, {"role": "user", "content": "r"}, {"role": "assistant", "content": "s"}]})";
constexpr std::string_view kTwoTurnsTagged = "[user]q<e>\n[assistant]«q<e>»\n[user]r<e>\n[assistant]«s<e>»\n";

TEST(Chat, ScoresEveryAnswerAndItsEndOfTurn) {
  const ToyChat chat(kTagTemplate);
  EXPECT_EQ(chat.show(kTwoTurns), kTwoTurnsTagged);
  EXPECT_EQ(chat.encoder.end_of_turn(), kEnd);
  const Json question = Json::parse(R"([{"role": "user", "content": "q"}])", "question");
  EXPECT_EQ(chat.tokenizer->decode(chat.encoder.encode_prompt(question)), "[user]q<e>\n[assistant]");
  EXPECT_NE(chat.encoder.fingerprint(), ToyChat(kTagTemplate, "chatml").encoder.fingerprint());
}

TEST(Chat, ContentThatImitatesTheTemplateMovesNoMark) {
  const ToyChat chat(kTagTemplate);
  std::mt19937 random(3);
  const char* pieces[] = {"<e>", "[assistant]", "[user]", "<e>\n[assistant]x", "q", "é", "<", ""};
  for (int trial = 0; trial < 100; ++trial) {
    Json messages = Json::array();
    std::string expected;
    for (int turn = 0; turn < 6; ++turn) {
      const bool answers = random() % 2 == 0;
      std::string content = pieces[random() % std::size(pieces)];
      content += pieces[random() % std::size(pieces)];
      messages.push(Json::object().set("role", answers ? "assistant" : "user").set("content", content));
      expected.append(answers ? "[assistant]«" : "[user]")
          .append(content)
          .append(answers ? "<e>»\n" : "<e>\n");
    }
    EXPECT_EQ(chat.show(Json::object().set("messages", messages).dump()), expected);
  }
}

TEST(Chat, FindsTheAnswersInTemplatesOfOtherShapes) {
  EXPECT_EQ(ToyChat("{% for i in range(messages | length) %}[{{ messages[i].role }}]"
                    "{{ messages[i].content | trim }}<e>\n{% endfor %}")
                .show(kTwoTurns),
            kTwoTurnsTagged);
  EXPECT_EQ(ToyChat("{% for m in messages %}{% generation %}[{{ m.role }}]{{ m.content | trim }}"
                    "{% endgeneration %}<e>\n{% endfor %}")
                .show(kTwoTurns),
            kTwoTurnsTagged);
  EXPECT_EQ(ToyChat("{% for m in messages %}{{ m.role[0] }}: {{ m.content | trim }};\n{% endfor %}<e>")
                .show(kTwoTurns),
            "u: q;\na:« q;»\nu: r;\na:« s;\n<e>»");
}

TEST(Chat, BuiltInTemplatesEndTurnsWithTheEndTokenIfTheyLackTheirOwn) {
  const std::string_view record = R"({"conversations": [{"from": "human", "value": "q"},
      {"from": "gpt", "value": "<think>t</think>x"}, {"from": "human", "value": "r"}, {"from": "gpt", "value": "y"}]})";
  EXPECT_EQ(ToyChat("", "qwen3").show(record),
            "<|im_start|>user\nq<e>\n<|im_start|>assistant\n«x<e>»\n<|im_start|>user\nr<e>\n"
            "<|im_start|>assistant\n«<think>\n\n</think>\n\ny<e>»\n");
  const std::string_view brief =
      R"({"system": "s", "conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "y"}]})";
  EXPECT_EQ(ToyChat("", "chatml").show(brief),
            "<|im_start|>system\ns<e>\n<|im_start|>user\nq<e>\n<|im_start|>assistant\n«y<e>»\n");
  EXPECT_EQ(ToyChat("", "mistral").show(brief), " [INST] s\n\nq [/INST]« y<e>»");
  EXPECT_TRUE(ToyChat("", "llama3")
                  .show(brief)
                  .ends_with("q<e><|start_header_id|>assistant<|end_header_id|>\n\n«y<e>»"));
  ToyChat("", "mistral")
      .expect_refused(R"({"messages": [{"role": "assistant", "content": "y"}]})",
                      "chats, line 3: the chat template \"mistral\" rejects");
}

TEST(Chat, ReadsTheTemplateFromEachPlace) {
  const Json named = Json::array().push(Json::object().set("name", "default").set("template", kTagTemplate));
  const std::string plain = Json::object().set("chat_template", kTagTemplate).dump();
  EXPECT_EQ(ToyChat(plain, "", "chat_template.json").show(kTwoTurns), kTwoTurnsTagged);
  EXPECT_EQ(
      ToyChat(Json::object().set("chat_template", named).dump(), "", "tokenizer_config.json").show(kTwoTurns),
      kTwoTurnsTagged);
  const Scratch scratch;
  EXPECT_EQ(ToyChat("", scratch.write("t.jinja", kTagTemplate).string()).show(kTwoTurns), kTwoTurnsTagged);
  expect_refusal([] { ToyChat("", "chatlm"); }, "use chatml, qwen3");
}

TEST(Chat, ReadsEachFormOfRecord) {
  const ToyChat chat(kTagTemplate);
  EXPECT_EQ(chat.show(R"({"messages": [{"role": "user", "tool_calls": null,
      "content": [{"type": "text", "text": "p"}, {"type": "text", "text": "q"}]},
      {"role": "assistant", "tool_calls": [{"name": "f"}]}, {"role": "tool", "content": {"t": 1}},
      {"role": "assistant", "content": "x", "weight": 0}]})"),
            "[user]pq<e>\n[assistant]«[{\"name\": \"f\"}]<e>»\n[tool]{'t': 1}<e>\n[assistant]x<e>\n");
  EXPECT_EQ(chat.show(R"({"prompt": [{"role": "assistant", "content": "x"}, {"role": "user", "content": "q"}],
      "completion": [{"role": "assistant", "content": "y"}]})"),
            "[assistant]x<e>\n[user]q<e>\n[assistant]«y<e>»\n");
  EXPECT_EQ(chat.show(R"({"prompt": "q: ", "completion": "a"})"), "q:« a<e>»");
  EXPECT_EQ(chat.show(R"({"prompt": "q", "completion": "x<e>"})"), "q«x<e>»");
  EXPECT_EQ(
      chat.show(R"({"input_ids": [65, 66, 0], "labels": [-100, 66, -100], "attention_mask": [1, 1, 0]})"),
      "A«B»");
}

TEST(Chat, AMissingOrUnusableTemplateIsRefusedOnlyWhenNeeded) {
  for (const auto& [text, message] : {std::pair("", "has no chat template; set data.chat_template"),
                                      std::pair("{% include 'x' %}", "`include` is not supported"),
                                      std::pair("{{ messages | length }}", "ready input_ids and labels")}) {
    const ToyChat chat(text);
    EXPECT_EQ(chat.show(R"({"input_ids": [65]})"), "«A»");
    chat.expect_refused(kTwoTurns, message);
  }
}

TEST(Chat, BadRecordsAreRefusedByKey) {
  const ToyChat chat(kTagTemplate);
  chat.expect_refused(R"({"messages": []})", "chats, line 3: messages holds no messages");
  chat.expect_refused(R"({"messages": [{"role": "asistant", "content": ""}]})",
                      "messages[0].role is \"asistant\"");
  chat.expect_refused(R"({"messages": [{"role": "user"}]})", "messages[0].content is missing");
  chat.expect_refused(R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "text only");
  chat.expect_refused(R"({"input_ids": [1, 2], "labels": [1]})", "labels has 1 entries");
  chat.expect_refused(R"({"input_ids": [1, 2], "labels": [2, -100]})", "not shifted");
  chat.expect_refused(R"({"input_ids": [999]})", "input_ids[0] is 999");
}

}  // namespace
}  // namespace weft::test
