// Where an answer ends, what inside it is not the assistant's, and templates that dislike trials.
#include <gtest/gtest.h>

#include "support/toy_chat.hpp"

namespace weft::test {
namespace {

constexpr std::string_view kTwoAnswers = R"({"messages": [{"role": "user", "content": "q"},
    {"role": "assistant", "content": "x"}, {"role": "user", "content": "r"}, {"role": "assistant", "content": "y"}]})";
constexpr std::string_view kTwoCalls = R"({"messages": [{"role": "user", "content": "q"},
    {"role": "assistant", "content": "", "tool_calls": [{"name": "f"}, {"name": "g"}]},
    {"role": "tool", "content": "4"}, {"role": "tool", "content": "f"}, {"role": "assistant", "content": "y"}]})";

bool says_that_nothing_stops(const ToyChat& chat) {
  const std::vector<std::string> remarks = chat.remarks(kTwoAnswers);
  return remarks.size() == 1 && remarks[0].find("no end-of-turn token") != std::string::npos;
}

TEST(ChatTurns, TheNextHeaderIsScoredIfNothingElseEndsAnAnswer) {
  const std::string turns =
      "{% for m in messages %}{{ '<u>' if m.role == 'user' else '<a>' }}{{ m.content }}\n{% endfor %}";
  const ToyChat open = marked_chat(turns);
  EXPECT_EQ(open.show(kTwoAnswers), "<u>q\n<a>«x\n<u>»r\n<a>«y\n»");
  EXPECT_EQ(open.encoder.end_of_turn(), open.tokenizer->id_of("<u>"));
  EXPECT_TRUE(says_that_nothing_stops(open));
  const ToyChat closed = marked_chat(turns + "<e>");
  EXPECT_EQ(closed.show(kTwoAnswers), "<u>q\n<a>«x\n<u>»r\n<a>«y\n<e>»");
  EXPECT_TRUE(closed.remarks(kTwoAnswers).empty());
  EXPECT_TRUE(
      says_that_nothing_stops(ToyChat("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")));
}

TEST(ChatTurns, TheLastOfSeveralClosingMarkersIsScored) {
  const ToyChat chat = marked_chat(
      "{% for m in messages %}{% if m.role == 'user' %}<u>{{ m.content }}<e>{% else %}"
      "<a>{{ m.content }}</r><e>{% endif %}{% endfor %}");
  EXPECT_EQ(chat.show(kTwoAnswers), "<u>q<e><a>«x</r><e>»<u>r<e><a>«y</r><e>»");
  EXPECT_EQ(chat.encoder.end_of_turn(), kEnd);
  EXPECT_EQ(
      marked_chat(
          "{% for m in messages %}<a>{% generation %}{{ m.content }}{% endgeneration %}.<e>{% endfor %}")
          .show(kTwoAnswers),
      "<a>q.<e><a>«x».«<e>»<a>r.<e><a>«y».«<e>»");
}

TEST(ChatTurns, AResultInsideAnAnswerIsNotScored) {
  const auto chat = [](std::string_view calls) {
    return marked_chat(
        "{% for m in messages %}{% set at = loop.index %}{% if m.role == 'user' %}<u>{{ m.content }}"
        "{% elif m.role == 'assistant' %}<a>{{ m.content }}" +
        std::string(calls) + "<e>{% endif %}{% endfor %}");
  };
  EXPECT_EQ(
      chat("{% for c in m.tool_calls %}{{ c.name }}={{ messages[at + loop.index0].content }};{% endfor %}")
          .show(kTwoCalls),
      "<u>q<a>«f=»4«;g=»f«;<e>»<a>«y<e>»");
  EXPECT_EQ(
      chat("{% for c in m.tool_calls %}{{ c.name }}{% endfor %}"
           "{% for r in messages[at:] if r.role == 'tool' %}<r>{{ r.content | tojson }}</r>{% endfor %}")
          .show(kTwoCalls),
      "<u>q<a>«fg»<r>\"4\"</r><r>\"f\"</r>«<e>»<a>«y<e>»");
}

// Results follow the calls, and the text follows them. Without results, a call ends with their opening
// marker.
constexpr std::string_view kResultsBeforeText =
    "{% for m in messages %}{% if m.role == 'user' %}<u>{{ m.content }}{% elif m.role == 'assistant' %}"
    "{% set later = messages[loop.index:] | selectattr('role', 'eq', 'tool') | map(attribute='content') | "
    "list %}"
    "{% set results = m.tool_responses | map(attribute='response') | list or later %}"
    "{{ '<a>' if loop.previtem.role == 'user' }}{% for c in m.tool_calls %}{{ c.name }}{% endfor %}"
    "{% for r in results %}<r>is {{ r }}</r>{% endfor %}{{ m.content }}"
    "{% if not later %}{{ '<r>' if m.tool_calls and not results else '<e>' }}{% endif %}{% endif %}{% endfor "
    "%}";

TEST(ChatTurns, ResultsBetweenCallsAndTextAreNotScored) {
  const ToyChat chat = marked_chat(kResultsBeforeText);
  const std::string_view record = R"({"messages": [{"role": "user", "content": "q"},
      {"role": "assistant", "content": "x", "tool_calls": [{"name": "f"}, {"name": "g"}]},
      {"role": "tool", "content": "4"}, {"role": "tool", "content": "5"}, {"role": "assistant", "content": "y"}]})";
  EXPECT_EQ(chat.show(record), "<u>q<a>«fg<r>»is 4</r><r>is 5</r>«xy<e>»");
  EXPECT_EQ(chat.remarks(record), std::vector<std::string>());
}

TEST(ChatTurns, ResultsThatAnAnswerHoldsAreNotScored) {
  EXPECT_EQ(marked_chat(kResultsBeforeText).show(R"({"messages": [{"role": "user", "content": "q"},
      {"role": "assistant", "content": "x", "tool_calls": [{"name": "f"}],
       "tool_responses": [{"name": "f", "response": {"n": 4}}]}]})"),
            "<u>q<a>«f<r>»is {'n': 4}</r>«x<e>»");
}

TEST(ChatTurns, AMarkerThatClosesReasoningDoesNotStopTheModel) {
  const auto chat = [](const std::string& after_reasoning) {
    return marked_chat(
        "{% for m in messages %}{{ '<u>' if m.role == 'user' else '<a>' }}{% if m.thinking and loop.last %}"
        "{{ m.thinking }}" +
        after_reasoning + "{% endif %}{{ m.content }}{{ '<e>' if loop.last else '</r>' }}{% endfor %}");
  };
  EXPECT_EQ(chat("</r><a>").encoder.end_of_turn(), kEnd);
  EXPECT_EQ(chat("</r><a>").show(kTwoAnswers), "<u>q</r><a>«x</r>»<u>r</r><a>«y<e>»");
  const ToyChat plain = chat(":");
  EXPECT_EQ(plain.encoder.end_of_turn(), plain.tokenizer->id_of("</r>"));
}

TEST(ChatTurns, TheMarkerThatClosesResultsIsNotScored) {
  const ToyChat chat = marked_chat(
      "{% for m in messages %}{% if m.role == 'assistant' %}{{ '</r>' if loop.previtem.role == 'tool' else "
      "'<a>' }}"
      "{{ m.content }}<e>{% else %}{{ '<r>' if m.role == 'tool' else '<u>' }}{{ m.content }}{% endif %}{% "
      "endfor %}"
      "{% if add_generation_prompt %}{{ '</r>' if messages[-1].role == 'tool' else '<a>' }}{% endif %}");
  EXPECT_EQ(chat.show(kTwoCalls), "<u>q<a>«<e>»<r>4<r>f</r>«y<e>»");
}

TEST(ChatTurns, AQuestionInTheTurnOfItsAnswerIsNotScored) {
  const ToyChat chat = marked_chat(
      "{% for m in messages %}{% if m.role == 'assistant' %}<u>{{ loop.previtem.content }}<a>{{ m.content "
      "}}<e>"
      "{% endif %}{% endfor %}{% if add_generation_prompt %}<u>{{ messages[-1].content }}<a>{% endif %}");
  EXPECT_EQ(chat.show(kTwoAnswers), "<u>q<a>«x<e>»<u>r<a>«y<e>»");
}

TEST(ChatTurns, WhatATemplateWritesBeforeAnOpeningAnswerIsNotScored) {
  const ToyChat chat(
      "{% set ns = namespace(said=false) %}{% for m in messages %}{% if m.role != 'system' and not ns.said %}"
      "[system]Be the [assistant].<e>{% set ns.said = true %}{% endif %}[{{ m.role }}]{{ m.content }}<e>{% "
      "endfor %}");
  EXPECT_EQ(chat.show(R"({"messages": [{"role": "assistant", "content": "x[assistant]z"},
      {"role": "user", "content": "q"}, {"role": "assistant", "content": "y"}]})"),
            "[system]Be the [assistant].<e>[assistant]«x[assistant]z<e>»[user]q<e>[assistant]«y<e>»");
  EXPECT_EQ(chat.show(R"({"system": "s", "messages": [{"role": "assistant", "content": "x"}]})"),
            "[system]s<e>[system]Be the [assistant].<e>[assistant]«x<e>»");
  const ToyChat no_header = marked_chat(
      "{% for m in messages %}{{ 'Be kind.' if loop.first }}"
      "{{ '<u>' + m.content + '<a>' if m.role == 'user' else m.content + '<e>' }}{% endfor %}");
  EXPECT_EQ(no_header.show(R"({"messages": [{"role": "assistant", "content": "x"}]})"), "Be kind.«x<e>»");
}

TEST(ChatTurns, AnswersThatATemplateJoinsAreScoredAsOne) {
  const ToyChat chat = marked_chat(
      "{% for at in range(messages | length) %}{% set m = messages[at] %}{% if m.role == 'user' %}"
      "<u>{{ m.content }}<a>{% else %}{{ m.content }}"
      "{{ '+' if not loop.last and messages[at + 1].role == m.role else '<e>' }}{% endif %}{% endfor %}");
  const auto record = [](int weight) {
    return fmt::format(
        R"({{"messages": [{{"role": "user", "content": "q"}}, {{"role": "assistant", "content": "x"}},
        {{"role": "assistant", "content": "y", "weight": {}}}, {{"role": "assistant", "content": "z"}},
        {{"role": "user", "content": "r"}}, {{"role": "assistant", "content": "w"}}]}})",
        weight);
  };
  EXPECT_EQ(chat.show(record(1)), "<u>q<a>«x+y+z<e>»<u>r<a>«w<e>»");
  EXPECT_TRUE(chat.remarks(record(1)).empty());
  chat.expect_refused(record(0), "cannot be masked apart");
}

TEST(ChatTurns, ATemplateIsJudgedByTheRecordAndNotByATrial) {
  const std::string_view record =
      R"({"chat_template_kwargs": {"style": "s"}, "tools": [{"name": "f"}], "messages": [
      {"role": "system", "content": "s"}, {"role": "user", "content": "q"}, {"role": "assistant", "content": "y"}]})";
  const std::string turns = "{% for m in messages %}[{{ m.role }}]{{ m.content }}<e>{% endfor %}";
  for (const char* demand : {"{{ raise_exception('no system') if messages[0].role != 'system' }}",
                             "{{ raise_exception('too long') if messages | length != 3 }}",
                             "{% for t in tools %}{% endfor %}", "{% set s = style + '' %}"}) {
    EXPECT_EQ(ToyChat(demand + turns).show(record), "[system]s<e>[user]q<e>[assistant]«y<e>»") << demand;
  }
  const ToyChat strict("{{ raise_exception('no system') if messages[0].role != 'system' }}" + turns);
  EXPECT_EQ(strict.encoder.end_of_turn(), kEnd);
  strict.expect_refused(kTwoAnswers, "rejects the conversation: no system");
}

}  // namespace
}  // namespace weft::test
