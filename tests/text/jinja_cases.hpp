// Templates, each with the text that Jinja 3.1 gives with the settings of `transformers`.
#pragma once

#include <string_view>
#include <utility>

namespace weft::test {

constexpr std::string_view kJinjaVariables =
    R"({"s": " é<a>\"b\" ", "n": [3, 1, 2], "d": {"b": 1.0, "a": [true, null]},
      "m": [{"role": "user", "x": "1"}, {"role": "tool"}, {"role": "user", "x": "2"}]})";

constexpr std::pair<std::string_view, std::string_view> kJinjaCases[] = {
    {"a\n  {% if 1 %}\n b\n\t{% endif %}\nc\n", "a\n b\nc"},
    {"a \n {{- 1 -}} \n b {# c #}\n {{ 2 }}\r\n  {%+ if 1 +%}\n{% endif %}", "a1b  2\n  \n"},
    {R"({{ 'a\n' "\u00e9\d" '}}' }}{{ {'a': {'b': 1}}.a }})", "a\né\\d}}{'b': 1}"},
    {"{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 1 / 2 }} {{ 1 ~ 2 * 2 }} {{ '-' * 2 }}",
     "7 -4 2 0.5 14 --"},
    {"{{ 0 or 'a' }}{{ 1 and none }}{{ not 1 == 2 }}{{ 'x' if 0 }}{{ 4 not in n }}", "aNoneTrueTrue"},
    {"{% if 0 %}a{% elif u %}b{% elif 'a' in d %}c{% else %}d{% endif %}", "c"},
    {"{{ n[-1] }}{{ n[9] }}{{ n[::-1] }}{{ n[1:] }}{{ s[1:3] }}{{ s[:-6] }}{{ n.0 }}",
     "2[2, 1, 3][1, 2]é< é<3"},
    {"{% for i in n if i > 1 %}{{ loop.index }}/{{ loop.length }}{{ loop.previtem }}{{ loop.last }} {% "
     "endfor %}",
     "1/2False 2/23True "},
    {"{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 4 %}{% break %}{% endif %}{{ i }}"
     "{% endfor %}{% for i in [] %}{% else %}!{% endfor %}",
     "024!"},
    {"{% set a, z = 0, 1 %}{% set t = namespace(v=0) %}{% for i in n %}{% set a = a + i %}{% set t.v = t.v + "
     "a %}{% endfor "
     "%}"
     "{{ a }}{{ t.v }}{% set b %}x{{ a }}{% endset %}{{ b | upper }}",
     "06X0"},
    {"{% macro f(k, e='.') %}{{ k }}{{ f(k - 1, e=e) if k else e }}{% endmacro %}{{ f(2) + f(0, '!') }}",
     "210.0!"},
    {"{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{{ d.get('z', 5) }}{{ d | dictsort | first }}",
     "b=1.0;a=[True, None];5('a', [True, None])"},
    {"{{ '|' + s | trim + '|' }}{{ s | length }}{{ '\u3000a b\u00a0'.split() }}{{ 'a,b,'.split(',', 1) }}",
     "|é<a>\"b\"|9['a', 'b']['a', 'b,']"},
    {"{{ 'xxaxx'.lstrip('x') }}{{ 'aba'.replace('a', 'é').title() }}{{ 'ab'.endswith(('c', 'b')) }}",
     "axxÉbéTrue"},
    {"{{ s | tojson }}{{ d | tojson }}{{ 'é😀' | tojson(ensure_ascii=true) }}",
     R"(" é<a>\"b\" "{"b": 1.0, "a": [true, null]}"\u00e9\ud83d\ude00")"},
    {"{{ {'k': [1], 'e': {}} | tojson(indent=1, sort_keys=true) }}", "{\n \"e\": {},\n \"k\": [\n  1\n ]\n}"},
    {"{{ m | selectattr('role', 'equalto', 'user') | map(attribute='x') | join('+') }}{{ u | default('?') }}"
     "{{ m | rejectattr('x') | list | length }}{{ 'a\n\nb' | indent(2) }}",
     "1+2?1a\n\n  b"},
    {"{{ u is not defined }}{{ s is iterable }}{{ d is mapping }}{{ 1 is true }}{{ d.z is none }}",
     "TrueTrueTrueFalseFalse"},
    {"{{ {1: 'a', 2.5: 'b', true: 'c', none: 'd', (1, 'x'): 'e', '1': 'f'} }}{{ {0: 'z'}[0.0] }}"
     "{{ {(1, 2): 3}[1, 2] }}{{ 1 in {1: 2} }}{{ {1: 2}.get(1) }}",
     "{1: 'c', 2.5: 'b', None: 'd', (1, 'x'): 'e', '1': 'f'}z3True2"},
    {"{{ {2: 'a', 1: 'b'} | dictsort }}{{ {2: 1, none: 2, false: 3, 0.5: 4} | tojson }}"
     "{{ {2: 1, 1: 2} | tojson(sort_keys=true) }}{% for k, v in {512: 1}.items() %}{{ k + v }}{% endfor %}",
     "[(1, 'b'), (2, 'a')]{\"2\": 1, \"null\": 2, \"false\": 3, \"0.5\": 4}{\"1\": 2, \"2\": 1}513"},
    {"{{ '<' + '>' | safe + '\"' }}|{{ '<' ~ '>' | safe }}|{{ ('<' | safe + 'a') | trim + '&' }}"
     "|{{ ('%s' | safe) % '<' }}|{{ ('{}' | safe).format(\"'\") }}|{{ ['<' | e | e] }}",
     "&lt;>&#34;|<>|<a&amp;|&lt;|&#39;|[Markup('&lt;')]"},
    {"{{ (', ' | safe).join(['<', '>' | safe]) }}|{{ ['<', '>' | safe] | join + '<' }}"
     "|{{ ('ab' | safe).replace('a', '<')[0:] + '<' }}|{{ 'a' | safe | replace('a', '<') + '<' }}"
     "|{{ '<' | safe | forceescape }}|{{ 'a' | safe | string + '<' }}{{ 'a' | safe is escaped }}"
     "{{ 'a' | safe | tojson + '<' }}",
     "&lt;, >|<><|&lt;b&lt;|<<|&lt;|a&lt;True\"a\"<"},
    {"{{ 1, 2 }}{{ 1, }}{{ () }}{{ (1,) + (2, 3,) }}{{ [1, 2,] }}{{ {'a': 1,} }}{% for x in 1, 2 %}{{ x }}"
     "{% endfor %}{% if 0, %}t{% endif %}{{ range(2,) | list }}",
     "(1, 2)(1,)()(1, 2, 3)[1, 2]{'a': 1}12t[0, 1]"},
    {"{% for (a, b), c in [((1, 2), 3)] %}{{ a }}{{ b }}{{ c }}{% endfor %}{% for (a,) in [[4]] %}{{ a }}"
     "{% endfor %}{% set t = namespace({'x': 0}, y=0) %}{% set t.x, t.y = 5, 6 %}{{ t.x }}{{ t.y }}",
     "123456"},
    {"{{ 1_000 }} {{ 0x1F }} {{ 0o17 }} {{ 0B1_1 }} {{ 1e3 }} {{ 1_0.2_5E-1 }} {{ 1e16 }} {{ -0.0 }}"
     " {{ [[1, 2]].0.1 }} {{ 00 }}",
     "1000 31 15 3 1000.0 1.025 1e+16 -0.0 2 0"},
    {"{{ '\\101\\0\\7x' | tojson }}{{ '\\x41\\u00e9\\U0001F600\\q\\é' }}{{ \"a\" 'b' \"c\" }}"
     "{% set größe = 1 %}{{ größe }}",
     "\"A\\u0000\\u0007x\"Aé😀\\q\\xe9abc1"},
    {"{{ 2 ** 10 }} {{ 2 ** -1 }} {{ 2 ** 3 ** 2 }} {{ 2 * 3 ** 2 }} {{ 4 ** 0.5 }} {{ 7.5 // 2 }}"
     " {{ -7.5 % 2 }} {{ 1 < 2 < 3 }} {{ 3 > 2 > 2 }} {{ [1, 2] < [1, 3] }} {{ [0] * 2 }} {{ 2 * (1,) }}",
     "1024 0.5 64 18 2.0 3.0 0.5 True False True [0, 0] (1, 1)"},
    {"{% macro f(a, b=a + 1) %}{{ a }}{{ b }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f(1) }}"
     "{{ f(*n, z=1) }}{{ f(**{'b': 1, 'a': 2, 'c': 3}) }}{{ '{}{x}'.format(*[1], **{'x': 2}) }}"
     "{{ n | join(**{'d': '-'}) }}",
     "12(){}31(2,){'z': 1}21(){'c': 3}123-1-2"},
    {"{% macro f(k) %}<{{ caller(k, y=2) if caller is defined }}>{% endmacro %}{% for i in n %}"
     "{% call(x, y=0) f(i) %}{{ x * y }}{{ loop.index }}{% endcall %}{% endfor %}{{ f(1) }}",
     "<61><22><43><>"},
    {"{% macro f(k) %}{% macro g() %}{{ k }}{% endmacro %}{{ g() }}{{ g() }}{% endmacro %}{{ f(1) }}"
     "{% for i in n %}{% macro h() %}{{ i }}{% endmacro %}{{ h() }}{% endfor %}{{ {'f': f}.f(7) }}"
     "{% set up = 'a'.upper %}{{ up() }}",
     "1131277A"},
    {"{% filter upper | replace('A', '-') %}ab{{ 1 }}{% endfilter %}{% set x | trim | length %}"
     " abc {% endset %}{{ x + 1 }}{% with a = 1, x = x + 1 %}{{ a }}{{ x }}{% endwith %}{{ x }}{{ a }}"
     "{% print 1, 2 %}{% if 1: %}!{% endif %}",
     "-B1414312!"},
    {"a \n  {% raw %}\n{{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} {# {%- endraw -%} c",
     "a \n\n{{ x }} {% if %}\nb{#c"},
    {"{% for x in [1, [2, [3]], 4] recursive %}{% if x is iterable %}({{ loop(x) }}){% else %}{{ x }}"
     "@{{ loop.depth }}{% endif %}{% endfor %}",
     "1@1(2@2(3@3))4@1"},
    {"{% for x in m %}{{ loop.cycle('a', 'b') }}{{ loop.changed(x.role == 'z') }}{% set outer = loop %}"
     "{% for y in [1] %}{{ outer.index }}{{ outer['last'] }}{% endfor %}{% endfor %}{% for x in n %}"
     "{% break %}{% else %}else{% endfor %}",
     "aTrue1FalsebFalse2FalseaFalse3Trueelse"},
    {"{% set c = cycler('a', 'b') %}{% set j = joiner('|') %}{% for i in n %}{{ j() }}{{ c.next() }}"
     "{{ c.current }}{% endfor %}{{ dict([('a', 1)], b=2) }}{{ dict(d, b=0) }}",
     "ab|ba|ab{'a': 1, 'b': 2}{'b': 0, 'a': [True, None]}"},
    {"{{ '%s %r %5d|%-5s|%05.1f %x %#o %e %g %c %% %+d %.2s %*d' % ('é', 'a', 42, 'b', -2.55, 255, 8, "
     "1234.5, 1e-5, 65, 3, 'abc', 3, 1) }}"
     "{{ '%(a)s' % d }}{{ '%s' % n }}{{ '%d' % 2.9 }}{{ '%s-%s' | format(1, 2) }}"
     "{{ '%(k)03d' | format(k=7) }}",
     "é 'a'    42|b    |-02.5 ff 0o10 1.234500e+03 1e-05 A % +3 ab   1[True, None][3, 1, 2]21-2007"},
    {"{{ '{} {!r} {:>5}|{:*^6}|{:,}|{:08.3f}|{:#x}|{:.0%}|{:+.2e}|{:.3}|{:.3}|{{}}"
     "'.format(none, 'a', 'é', 'ab', 1234567, -3.14159, 255, 0.5, 12345.678, 100.0, 2.0) }}"
     "{{ '{1}{0[0]}{k.role}{0[1]:{w}}'.format(n, 'x', k=m[0], w=3) }}{{ '{b}'.format_map(d) }}",
     "None 'a'     é|**ab**|1,234,567|-003.142|0xff|50%|+1.23e+04|1e+02|2.0|{}x3user  11.0"},
    {"{{ ['b', 'A', 'c'] | sort }}{{ ['b', 'A', 'C'] | sort(reverse=true, case_sensitive=true) }}"
     "{{ m | selectattr('x') | sort(attribute='role,x', reverse=true) | map(attribute='x') | list }}"
     "{{ d | dictsort(reverse=true) }}{{ {'a': 2, 'b': 1} | dictsort(by='value') }}",
     "['A', 'b', 'c']['b', 'C', 'A']['2', '1'][('b', 1.0), ('a', [True, None])][('b', 1), ('a', 2)]"},
    {"{{ ['a', 'A', 'b'] | unique | list }}{{ n | min }}{{ n | max }}{{ m | max(attribute='role') }}"
     "{{ [] | min }}{{ n | sum(start=1) }}{{ [[1], [2]] | sum(start=[]) }}"
     "{{ [{'a': [5]}] | sum(attribute='a.0') }}",
     "['a', 'b']13{'role': 'user', 'x': '1'}7[1, 2]5"},
    {"{% for role, all in m | groupby('role') %}{{ role }}{{ all | length }}{% endfor %}"
     "{{ (m | groupby(attribute='x', default='0'))[0].grouper }}{{ n | batch(2, fill_with=0) | list }}"
     "{{ n | slice(2, 'x') | list }}{{ n | reverse | list }}"
     "{{ [n] | map('map', 'string') | map('join') | list }}",
     "tool1user20[[3, 1], [2, 0]][[3, 1], [2, 'x']][2, 1, 3]['312']"},
    {"{% set g = n | select('gt', 1) %}{{ g | first }}{{ g | list }}{{ g | list }}{{ (n | select)[0] }}"
     "{{ d.keys() }}{{ d.items() }}{{ d.values() is sequence }}{{ n.index(1) }}{{ n.count(3) }}{{ [u] }}",
     "3[2][]dict_keys(['b', 'a'])dict_items([('b', 1.0), ('a', [True, None])])False11[Undefined]"},
    {"{{ '12' | int + 1 }} {{ '0x1f' | int(base=16) }} {{ 'x' | int(default=7) }} {{ ' 3.9 ' | int }}"
     " {{ '9007199254740993' | int }} {{ '1.5' | float }} {{ none | float }} {{ -3 | abs }}"
     " {{ 2.5 | round }} {{ 2.675 | round(2) }} {{ 2.1 | round(method='ceil') }} {{ 1250 | round(-2) }}"
     " {{ 'inf' | float | tojson }}",
     "13 31 7 3 9007199254740993 1.5 0.0 3 2.0 2.67 3.0 1200 Infinity"},
    {"{{ \"it's a-b (c) x_y\" | title }}|{{ \"it's\".title() }}|{{ 'straße ǆ' | upper }}"
     "|{{ 'ΟΔΟΣ İ' | lower }}|{{ 'aB'.swapcase() }}|{{ 'ß'.casefold() }}|{{ 'ab' | center(width=5) }}"
     "|{{ 'one two three four' | truncate(length=9, leeway=0) }}|{{ 'a b_c, d' | wordcount }}"
     "|{{ 'a b/é' | urlencode }}{{ {'a b': '/'} | urlencode }}",
     "It's A-B (C) X_y|It'S|STRASSE Ǆ|οδος i̇|Ab|ss|  ab |one...|3|a%20b/%C3%A9a+b=%2F"},
    {"{{ 'a\n\nb\n' | indent(2, first=true) }}|{{ 'a\\r\\nb' | indent(width='>', blank=true) }}"
     "|{{ 'aXa' | replace(old='a', new=1, count=1) }}|{{ 'xax' | trim(chars='x') }}"
     "|{{ none | default('z', boolean=true) }}|{{ 'a' | attr('upper')() }}{{ d | attr('a') }}",
     "  a\n\n  b\n|a\n>b|1Xa|a|z|A"},
    {"{{ 'a b c'.rsplit(maxsplit=1) }}{{ 'aaa'.rsplit('aa') }}"
     "{{ 'a\\nb\\r\\n'.splitlines(keepends=true) }}{{ 'a=b=c'.partition('=') }}"
     "{{ 'a=b=c'.rpartition('=') }}{{ 'ab'.removeprefix('a').removesuffix('x') }}"
     "{{ 'ab'.replace('', '-') }}{{ '-7'.zfill(4) }}{{ 'a'.ljust(2, '.') }}{{ 'a'.rjust(2) }}",
     "['a b', 'c']['a', '']['a\\n', 'b\\r\\n']('a', '=', 'b=c')('a=b', '=', 'c')b-a-b--007a. a"},
    {"{{ 'éabab'.rfind('a') }}{{ 'éabab'.find('a', 2) }}{{ 'abab'.index('b', -1) }}"
     "{{ 'abab'.count('a', 1, 3) }}{{ 'ab'.startswith('b', 1) }}{{ '12'.isdigit() }}{{ ''.isalpha() }}"
     "{{ 'é1'.isalnum() }}{{ ' \\n'.isspace() }}{{ 'A1'.isupper() }}{{ 'Ab'.istitle() }}"
     "{{ s.title is defined }}{{ {'pop': 1}.pop }}",
     "3331TrueTrueFalseTrueTrueTrueTrueTrue"},
    {"{{ 6 is divisibleby 3 }}{{ 6 is divisibleby(num=4) }}{{ 1 is sameas true }}"
     "{{ false is sameas false }}{{ n is sameas n }}{{ 'a' is lower }}{{ range is callable }}"
     "{{ 2 is greaterthan 1 }}{{ 1 is in(seq=n) }}{{ 'sort' is filter }}{{ 'x' is test }}{{ 3.0 is odd }}",
     "TrueFalseFalseTrueTrueTrueTrueTrueTrueTrueFalseTrue"},
};

}  // namespace weft::test
