// The forms of records and messages, their marks, and the remarks on what is not used.
#include <gtest/gtest.h>

#include "support/toy_chat.hpp"

namespace weft::test {
namespace {

using Said = std::vector<std::string>;

constexpr std::string_view kBareTemplate =
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}<e>{% endfor %}";
constexpr std::string_view kCallingTemplate =
    "{% for t in tools or [] %}CAN {{ t.function.name }};{% endfor %}"
    "{% for m in messages %}[{{ m.role }}]{{ m.content or '' }}{% for c in m.tool_calls %}"
    "RUN {{ c.function.name }} {{ c.function.arguments | tojson }}{% endfor %}<e>{% endfor %}";
constexpr std::string_view kCalled =
    R"(CAN f;[user]q<e>[assistant]«RUN f {"x": 1}<e>»[tool]4<e>[assistant]«y<e>»)";

// A question, and an answer with the given entries.
std::string answered(std::string_view entries, std::string_view beside = "") {
  return fmt::format(R"({{{}"messages": [{{"role": "user", "content": "q"}}, {{"role": "assistant", {}}}]}})",
                     beside, entries);
}

std::string called_with(std::string_view arguments) {
  return answered(fmt::format(
      R"("content": "", "tool_calls": [{{"function": {{"name": "f", "arguments": {}}}}}])", arguments));
}

TEST(ChatRecords, EveryFormOfToolCallGivesTheSameIds) {
  const ToyChat chat(kCallingTemplate);
  for (const char* record : {
           R"({"tools": [{"type": "function", "function": {"name": "f"}}], "messages": [
             {"role": "user", "content": "q"}, {"role": "assistant", "content": null, "tool_calls": [
               {"type": "function", "function": {"name": "f", "arguments": "{\"x\":1}"}}]},
             {"role": "tool", "content": "4"}, {"role": "assistant", "content": "y"}]})",
           R"({"functions": [{"name": "f"}], "messages": [{"role": "user", "content": "q"},
             {"role": "assistant", "function_call": {"name": "f", "arguments": "{\"x\": 1}"}},
             {"role": "function", "content": "4"}, {"role": "assistant", "content": "y"}]})",
           R"({"tools": [{"name": "f"}], "messages": [{"role": "user", "content": "q"}, {"role": "assistant",
             "tool_calls": "[{\"function\": {\"name\": \"f\", \"arguments\": {\"x\": 1}}}]"},
             {"role": "tool", "content": "4"}, {"role": "assistant", "content": "y"}]})",
           R"({"tools": "[{\"name\": \"f\"}]", "conversations": [{"from": "human", "value": "q"},
             {"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1}}"},
             {"from": "observation", "value": "4"}, {"from": "gpt", "value": "y"}]})"}) {
    EXPECT_EQ(chat.show(record), kCalled);
    EXPECT_EQ(chat.remarks(record), Said{});
  }
  chat.expect_refused(R"({"conversations": [{"from": "function_call", "value": "f of x"}]})",
                      "conversations[0].value");
}

TEST(ChatRecords, ATemplateMayKnowOnlyTheOldNames) {
  const std::string record =
      answered(R"("content": "", "function_call": {"name": "f"})", R"("functions": [{"name": "f"}], )");
  const ToyChat old(
      "{{ functions[0].name if functions }}{% for m in messages %}[{{ m.role }}]{{ m.content }}"
      "{{ m.function_call.name if m.function_call }}<e>{% endfor %}");
  EXPECT_EQ(old.show(record), "f[user]q<e>[assistant]«f<e>»");
  EXPECT_EQ(old.remarks(record), Said{});
  const std::string cure = "; set data.chat_template to one that writes them";
  EXPECT_EQ(ToyChat("No functions, so no function_call." + std::string(kBareTemplate)).remarks(record),
            (Said{"the chat template leaves out their tools" + cure,
                  "the chat template leaves out their tool calls" + cure}));
}

TEST(ChatRecords, ArgumentsComeInTheFormThatTheTemplateWrites) {
  const auto writing = [](std::string_view arguments) {
    return ToyChat(fmt::format(
        "{{% for m in messages %}}[{{{{ m.role }}}}]{{{{ m.content }}}}{{% for c in m.tool_calls %}}"
        "{{% set a = c.function.arguments %}}{}{{% endfor %}}<e>{{% endfor %}}",
        arguments));
  };
  const std::string as_text = called_with(R"("{\"x\":1}")"), as_object = called_with(R"({"x": 1})");
  EXPECT_TRUE(writing("{{ a if a is string else a | tojson }}").show(as_text).ends_with(R"(«{"x":1}<e>»)"));
  EXPECT_TRUE(writing("{{ '=' + a }}").show(as_object).ends_with(R"(«={"x": 1}<e>»)"));
  EXPECT_TRUE(
      writing("{% for k, v in a.items() %}{{ k }}={{ v }}{% endfor %}").show(as_text).ends_with("«x=1<e>»"));
  EXPECT_TRUE(writing("{{ a | tojson }}").show(called_with(R"("{}")")).ends_with("«{}<e>»"));
}

TEST(ChatRecords, NullContentReachesTheTemplateAsInTransformers) {
  const std::string call = answered(R"("content": null, "tool_calls": [{"name": "f"}])");
  const ToyChat asks(
      "{% for m in messages %}[{{ m.role }}]{{ m.tool_calls[0].name if m.content is none else m.content "
      "}}<e>{% endfor %}");
  EXPECT_EQ(asks.show(call), "[user]q<e>[assistant]«f<e>»");
  const ToyChat adds("{% for m in messages %}{{ '[' + m.role + ']' + m.content + '<e>' }}{% endfor %}");
  EXPECT_EQ(adds.show(call), "[user]q<e>[assistant]«<e>»");
  const ToyChat prints(kBareTemplate);
  EXPECT_EQ(prints.show(call), "[user]q<e>[assistant]«None<e>»");
  EXPECT_NE(prints.remarks(call).at(0).find("null content as None"), std::string::npos);
  prints.expect_refused(answered(R"("content": null)"), "content is null");
  adds.expect_refused(answered(R"("content": null)"), "content is null");
}

TEST(ChatRecords, ContentComesAsPartsIfTheTemplateTakesThem) {
  const std::string parts =
      answered(R"("content": [{"type": "text", "text": "x"}, {"type": "text", "text": "y"}])");
  EXPECT_EQ(ToyChat(kBareTemplate).show(parts), "[user]q<e>[assistant]«xy<e>»");
  const ToyChat only(
      "{% for m in messages %}[{{ m.role }}]{% for p in m.content %}{{ p.text }};{% endfor %}<e>{% endfor "
      "%}");
  EXPECT_EQ(only.show(parts), "[user]q;<e>[assistant]«x;y;<e>»");
  const ToyChat both(
      "{% for m in messages %}[{{ m.role }}]{{ m.content if m.content is string else m.content | "
      "map(attribute='text') | join('|') }}<e>{% endfor %}");
  EXPECT_EQ(both.show(parts), "[user]q<e>[assistant]«x|y<e>»");
  EXPECT_EQ(both.remarks(parts), Said{});
}

TEST(ChatRecords, ASystemKeyGoesWithEveryForm) {
  const ToyChat chat(kBareTemplate);
  for (const std::string& record :
       {answered(R"("content": "y")", R"("system": "s", )"),
        std::string(R"({"system": "s", "prompt": [{"role": "user", "content": "q"}], "completion": "y"})"),
        std::string(
            R"({"system": "s", "prompt": "q", "completion": [{"role": "assistant", "content": "y"}]})")}) {
    EXPECT_EQ(chat.show(record), "[system]s<e>[user]q<e>[assistant]«y<e>»");
    EXPECT_EQ(chat.remarks(record), Said{});
  }
  EXPECT_EQ(chat.show(R"({"system": "s", "prompt": "q", "completion": "y"})"), "s\n\nq«y<e>»");
  EXPECT_EQ(chat.remarks(R"({"system": "s", "messages": [{"role": "system", "content": "t"}]})"),
            Said{"the key \"system\" is not used, since their messages begin with a system message"});
  EXPECT_EQ(chat.remarks(R"({"system": "s", "input_ids": [1]})"), Said{"the key \"system\" is not used"});
}

TEST(ChatRecords, MarksOnMessagesAreObeyedOrRefused) {
  const ToyChat chat(kBareTemplate);
  const auto marked = [](std::string_view mark) {
    return answered(fmt::format(R"("content": "y", {})", mark));
  };
  for (const char* off :
       {R"("weight": 0.0)", R"("train": false)", R"("training": false)", R"("loss": 0)", R"("masked": true)",
        R"("label": false)", R"("loss_mask": 0)", R"("train": true, "weight": 0)"}) {
    EXPECT_EQ(chat.show(marked(off)), "[user]q<e>[assistant]y<e>") << off;
    EXPECT_EQ(chat.remarks(marked(off)), Said{}) << off;
  }
  for (const char* on :
       {R"("train": true)", R"("masked": false)", R"("weight": null)", R"("label": "maths")"})
    EXPECT_EQ(chat.show(marked(on)), "[user]q<e>[assistant]«y<e>»") << on;
  chat.expect_refused(marked(R"("weight": 0.5)"), "messages[1].weight is 0.5; use 0 or 1");
  chat.expect_refused(marked(R"("loss_mask": [1, 0])"), "marks parts of a message");
  chat.expect_refused(marked(R"("train_detail": [{"begin_offset": 0}])"), "marks parts of a message");
  chat.expect_refused(marked(R"("mask": true)"), "could mean");
  chat.expect_refused(answered(R"("content": [{"text": "y", "train": false}])"), "whole messages");
  chat.expect_refused(answered(R"("content": "y")", R"("loss_mask": [0, 1], )"), "has no input_ids");
  EXPECT_EQ(chat.show(R"({"messages": [{"role": "user", "content": "q", "mask": 1},
      {"role": "assistant", "content": "x", "mask": 1}, {"role": "assistant", "content": "y", "mask": 0}]})"),
            "[user]q<e>[assistant]x<e>[assistant]«y<e>»");
  EXPECT_EQ(chat.remarks(R"({"messages": [{"role": "user", "content": "q", "weight": 1}]})"),
            Said{"a message that is no answer is marked for the loss, but only answers are trained on"});
}

TEST(ChatRecords, MasksOnReadyIdsAreObeyed) {
  const ToyChat chat("");
  for (const char* key : {"assistant_masks", "completion_mask", "loss_mask"})
    EXPECT_EQ(chat.show(fmt::format(R"({{"input_ids": [65, 66, 67], "{}": [0, 1, true]}})", key)), "A«BC»");
  EXPECT_EQ(chat.show(R"({"input_ids": [65, 66, 67], "labels": [65, 66, -100], "loss_mask": [0, 1, 1]})"),
            "A«B»C");
  chat.expect_refused(R"({"input_ids": [65, 66], "loss_mask": [0]})", "but input_ids has 2");
  chat.expect_refused(R"({"input_ids": [65, 66], "loss_mask": [0, 0.5]})", "use 0 or 1");
  for (const char* unusable : {"[1]", "7", R"("x")"}) {
    const std::string record = fmt::format(R"({{"input_ids": [65, 66], "loss_mask": {}}})", unusable);
    EXPECT_EQ(chat.show(record), "«AB»");
    EXPECT_EQ(chat.remarks(record), Said{"the key \"loss_mask\" is not used"});
  }
}

TEST(ChatRecords, ASideKeyOfAnotherShapeIsRemarked) {
  const ToyChat chat(kCallingTemplate);
  const auto expect_unused = [&](const std::string& record, std::string_view entry) {
    EXPECT_EQ(chat.show(record), "[user]q<e>[assistant]«y<e>»") << record;
    const Said said = chat.remarks(record);
    ASSERT_EQ(said.size(), 1) << record;
    EXPECT_TRUE(said[0].starts_with(fmt::format("the key {}", entry.substr(0, entry.find(':'))))) << said[0];
    EXPECT_NE(said[0].find("is not used"), std::string::npos) << said[0];
  };
  for (const std::string entry :
       {R"x("functions": "f(x)")x", R"("functions": 3)", R"("functions": ["f", "{g"])",
        R"("functions": {"f": 1})", R"("system": true)", R"("system": {"os": "x"})", R"("system": [1])",
        R"("loss_mask": [1, 1])"})
    expect_unused(answered(R"("content": "y")", entry + ", "), entry);
  for (const std::string entry : {R"("loss": 2.5)", R"("label": 3)", R"("skip": "later")",
                                  R"("function_call": "auto")", R"("function_call": {"x": 1})"})
    expect_unused(answered(R"("content": "y", )" + entry), entry);
  expect_unused(R"({"messages": [{"role": "user", "content": "q", "weight": 0.5},
      {"role": "assistant", "content": "y", "weight": 1}]})",
                R"("weight")");
  EXPECT_EQ(chat.show(R"({"system": 1, "prompt": "q", "completion": "y"})"), "q«y<e>»");
  for (const char* value : {"true", "3", "[1]", R"({"effort": "low"})"}) {
    EXPECT_EQ(chat.remarks(answered(fmt::format(R"("content": "y", "reasoning": {})", value))),
              Said{"the chat template leaves out their reasoning"});
  }
}

TEST(ChatRecords, AnEmptyAnswerIsRemarked) {
  const ToyChat chat(kCallingTemplate);
  for (const std::string& record :
       {answered(R"("content": "")"), answered(R"("content": [{"text": ""}])"), answered(R"("content": [])"),
        std::string(R"({"prompt": "q", "completion": ""})"),
        std::string(R"({"prompt": [{"role": "user", "content": "q"}], "completion": ""})")})
    EXPECT_EQ(chat.remarks(record), Said{"the answer is empty, and that is learnt"}) << record;
  EXPECT_EQ(chat.remarks(answered(R"("content": "", "weight": 0)")), Said{});
  EXPECT_EQ(chat.remarks(called_with("{}")), Said{});
}

TEST(ChatRecords, InputAndOutputTextPartsAreText) {
  EXPECT_EQ(ToyChat(kBareTemplate).show(R"({"messages": [
      {"role": "user", "content": [{"type": "input_text", "text": "q"}]},
      {"role": "tool", "content": [{"type": "input_text", "text": "4"}]},
      {"role": "assistant", "content": [{"type": "output_text", "text": "y"}]}]})"),
            "[user]q<e>[tool]4<e>[assistant]«y<e>»");
}

TEST(ChatRecords, HalfASurrogatePairIsRefusedWhereItWouldBeLearnt) {
  constexpr const char* kSaid =
      "the text is not valid UTF-8, or holds half a surrogate pair; save the file as UTF-8";
  const ToyChat chat(kCallingTemplate);
  for (const std::string& record : {answered(R"("content": "\ud83d")"), called_with(R"({"x": "\ud83d"})"),
                                    called_with(R"({"\ud83d": 1})"), called_with(R"("{\"x\": \"\ud83d\"}")"),
                                    called_with(R"("{\"x\": \"\\ud83d\"}")"),
                                    answered(R"("content": "y")", R"("tools": "[{\"name\": \"\ud83d\"}]", )"),
                                    std::string(R"({"prompt": "\udc00", "completion": "y"})")})
    chat.expect_refused(record, kSaid);
  for (const std::string filter : {"upper", "title", "trim", "tojson(ensure_ascii=true)"}) {
    ToyChat("{% for m in messages %}[{{ m.role }}]{{ m.content | " + filter + " }}<e>{% endfor %}")
        .expect_refused(answered(R"("content": "a\ud83d")"), kSaid);
  }
  EXPECT_EQ(chat.show(answered(R"("content": "y", "note": "\ud83d")")), "[user]q<e>[assistant]«y<e>»");
}

TEST(ChatRecords, WhatTheTemplateLeavesOutIsRemarked) {
  const ToyChat chat(kBareTemplate);
  const std::string cure = "; set data.chat_template to one that writes them";
  const std::string leaves = "the chat template leaves out ";
  EXPECT_EQ(chat.remarks(called_with("{}")), Said{leaves + "their tool calls" + cure});
  EXPECT_EQ(chat.remarks(answered(R"("function_call": {"name": "f"})")),
            Said{leaves + "their tool calls" + cure});
  EXPECT_EQ(chat.remarks(answered(R"("content": "y")", R"("tools": [{"name": "f"}], )")),
            Said{leaves + "their tools" + cure});
  EXPECT_EQ(chat.remarks(answered(R"("content": "y")", R"("documents": [{"text": "d"}], )")),
            Said{leaves + "their documents"});
  for (const char* key : {"reasoning_content", "thinking", "reasoning"})
    EXPECT_EQ(chat.remarks(answered(fmt::format(R"("content": "y", "{}": "y")", key))),
              Said{leaves + "their reasoning"});

  const ToyChat picky(
      "{% for m in messages if m.role in ['user', 'assistant'] %}[{{ m.role }}]"
      "{{ m.content.split('</think>')[-1] | upper }}{{ m.tool_calls[0].function.name if m.tool_calls }}<e>{% "
      "endfor %}");
  EXPECT_EQ(picky.remarks(answered(R"("content": "y")")), Said{});
  EXPECT_EQ(picky.remarks(answered(R"("content": "<think>\n</think>y")")), Said{});
  EXPECT_EQ(picky.remarks(answered(R"("content": "<think>t</think>y")")), Said{leaves + "their reasoning"});
  EXPECT_EQ(picky.remarks(answered(R"("content": "y")", R"("system": "user", )")),
            Said{leaves + "their system message"});
  EXPECT_EQ(picky.remarks(R"({"messages": [{"role": "tool", "content": {"t": 1}}]})"),
            Said{leaves + "their tool results"});
  EXPECT_EQ(picky.remarks(called_with(R"({"x": 1})")), Said{leaves + "the arguments of their tool calls"});

  const ToyChat qwen3("", "qwen3");
  EXPECT_EQ(qwen3.remarks(answered(R"("content": "<think>t</think>y")")), Said{});
  EXPECT_EQ(qwen3.remarks(answered(R"("content": "y", "thinking": "t")")),
            Said{leaves + "their reasoning; it looks for it under the key \"reasoning_content\""});
  EXPECT_EQ(qwen3.remarks(R"({"messages": [{"role": "user", "content": "q"},
      {"role": "assistant", "content": "x", "reasoning_content": "t"}, {"role": "user", "content": "r"},
      {"role": "assistant", "content": "y", "reasoning_content": "t"}]})"),
            Said{leaves + "the reasoning of some of their answers; to learn it, end a record with each"});
}

TEST(ChatRecords, UnusedKeysAndNullsAreRemarked) {
  const ToyChat chat(
      "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ '!' if m.loud and name }}<e>{% endfor %}");
  EXPECT_EQ(
      chat.remarks(answered(R"("content": "y", "loud": true, "name": "n", "time": null)",
                            R"("id": 7, "note": null, "chat_template_kwargs": {"name": 1, "other": 2}, )")),
      (Said{"the key \"id\" is not used", "the key \"other\" of their chat_template_kwargs is not used",
            "the key \"name\" of their messages is not used"}));
  EXPECT_EQ(chat.remarks(R"({"prompt": "q", "completion": "y", "tools": [1]})"),
            Said{"the key \"tools\" is not used"});
  EXPECT_EQ(ToyChat(kCallingTemplate).remarks(called_with(R"({"x": 1, "y": null})")),
            Said{"the arguments of their tool calls hold nulls, which are learnt; if a table added them, "
                 "remove them"});
}

}  // namespace
}  // namespace weft::test
