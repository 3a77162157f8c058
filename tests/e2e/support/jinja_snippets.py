"""Small templates, one construct each, for comparison with transformers' Jinja. Many are meant to raise."""

# ruff: noqa: E501

VARIABLES = {
    "s": "  Héllo, wörld 🙂\u00a0\n",
    "words": ["pear", "Apple", "fig", "apple"],
    "n": [3, 1, 2],
    "d": {"z": "é<&", "a": [1, 2.0, None, True], "items": {}},
    "people": [
        {"name": "b", "age": 30, "pet": {"kind": "cat"}},
        {"name": "A", "age": 4},
        {"name": "c", "age": 30},
    ],
    "tree": [{"v": 1, "kids": [{"v": 2, "kids": []}, {"v": 3, "kids": [{"v": 4}]}]}],
    "big": 123456789012345678901234567890,
    "odd": 'it\'s "q" \\ \t\x00\x7f\x85\u00ad\u2028\U000e0001😀',
}

# One a line; each is printed.
EXPRESSIONS = r"""
1 + 2 * 3, 7 / 2, 4 / 2, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2, +3, true + true
7.5 // 2, -7.5 // 2, -7.5 % 2, 0.1 + 0.2, 1 - 0.5, -0.0, 3 * 1.5
1e15, 1e16, 1.5e300, 0.0001, 0.00001, 123456789.125, 1_000, 0x1F, 0o17, 0b101, 1E3, 5e-324
1 / 0
1 // 0
1.0 % 0
'a' + 1
1 + 'a'
'a' + none
[1] + (2,)
-'a'
'ab' * 3, 2 * [1], 'a' * -1, [1] + [2], (1,) + (2,), (), 1 ~ 2 * 3 ~ none ~ nothing
1 ~ 2 + 3
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'a' < 'é', [1, 2] < [1, 3], [1] <= [1, 0], [1] == (1,), none == none
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, nothing == nothing, nothing == none, nothing != 1, {1: 'a', 1.0: 'b'}
1 < 'a'
none > 1
'é' in s, 2 in n, 'z' in d, 5 not in n, 1 in nothing, nothing in n, nothing in d, not 1 in n, '' in ''
1 in s
1 in none
[] in d
0 or '' or [], 1 and 'x', none or 2, 0 and nothing.x, not none, not not 'a'
'a' if 0, 'b' if 1, 1 if 0 else 2 if 0 else 3
'a' "b" '\n\t\x41\u00e9\U0001F600\101\q\'\\'
s[2], s[3], s[-3], s[3:6], s[-4:], s[:-100], s[::-1], s[1::3], s[5:2], s[100], s[-100], s|length, ''[-1]
n[0], n[-1], n[3], n[1:], n[::-1], n[-9:9], n[2:0:-1], n[none:none], n.0, d.a.1, n[true], n[1.0], (1, 2)[:1]
n[::0]
d[1:]
documents[1:]
d.z, d['a'], d.q, d['items'], d.items is callable, d['keys'] is defined, d.pop is defined, none.x, n.x, d[[]]
nothing.x
nothing[0]
d.q.r
nothing + 1
nothing()
n()
nothing|length, nothing|list, nothing|string, nothing|trim, nothing|join, nothing|items|list, nothing|upper
nothing|tojson
nothing|int
n.append(1)
d.update({})
d.pop('z')
s.__class__, d.__len__
d, odd, [odd], ["it's"], ['"'], big, [big], {'a': (1,), 2: none, none: [false]}
d|tojson, odd|tojson, big|tojson, (1, 2)|tojson, {1: 2, none: 1.0, false: 1e22}|tojson
d|tojson(indent=2), d|tojson(indent=0), d|tojson(indent='\t'), []|tojson(indent=4)
d|tojson(sort_keys=true), odd|tojson(ensure_ascii=true), d|tojson(true), d|tojson(separators=(',', ':'))
d|tojson(nonsense=1)
d.keys()|tojson
n|select|tojson
s.strip(), s.lstrip(), s.rstrip(), s.strip(' H\n\u00a0🙂'), '\x1c a\x85'.strip(), s|trim, 'xax'|trim('x'), none|trim
s.split(), s.split(','), s.split(none, 1), s.rsplit(none, 1), 'a,b,,c'.rsplit(',', 2), ''.split(), ''.split(',')
'aaa'.split('aa'), 'aaa'.rsplit('aa'), 'a b c'.split(' ', maxsplit=1), ' a '.split(none, 0)
s.split('')
'a\nb\r\nc\rd\u2028\n'.splitlines(), 'a\r\nb'.splitlines(true)
'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('='), 'a'.rpartition('=')
s.replace('l', 'LL'), s.replace('l', '', 2), 'éa'.replace('', '-'), 12|replace(1, 3), 'aaa'|replace('a', 'b', 1)
s.replace('l', 1)
s.find('w'), s.rfind('l'), s.find('q'), s.find('l', 6), s.find('l', 0, 3), s.count('l'), s.index('ö'), s.count('')
s.index('q')
s.startswith('  H'), s.endswith(('x', '\n')), s.startswith('H', 2), 'a'.startswith('', 2)
s.startswith(['a'])
'ab'.removeprefix('a'), 'ab'.removesuffix('b'), 'ab'.removesuffix('a')
s.upper(), s|lower, 'straße ǆ ﬁn ŉ'.upper(), 'İ ΟΔΟΣ Σ ΑΣΑ'.lower(), 'ßa ǆa'.title(), 'aB'.swapcase()
"they're x-ray a_b (é)".title(), "they're x-RAY a_b (é)"|title, 'éA B'.capitalize(), 'ǆA'|capitalize
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' '.isspace(), 'a1'.islower(), '1'.isupper(), ''.isascii()
'é'.center(4, '*'), 'ab'.center(5), 'é'.ljust(3), 'é'.rjust(3, '.'), '-1'.zfill(4), 'a'|center(6)
'-'.join(words), ''.join(d), n|join(', '), people|join('/', attribute='name'), 'abc'|join('.')
'-'.join(n)
'{} {}'.format(1, 'a'), '{1}{0}{{}}'.format(none, [1]), '{a!r:>6}|{b:*^5}|{b:.1}'.format(a='x', b='éa')
'{:05d} {:+.2f} {:,} {:x} {:e} {:.1%} {:g} {:6}|{:<4}|'.format(-42, 2.675, 1234567, 255, 12345.678, 0.256, 1e-5, 1.5, 7)
'{} {}'.format(1)
'{'.format()
'%s %r %5d|%-5s|%05.1f %x %% %+d %.2s' % ('a', 'b', 3, 'é', -2.25, 255, 1.9, 'éab'), '%(z)s' % d, '%s' % [1]
'%s-%s'|format(1, 2), '%(a)d'|format(a=1)
'%s' % (1, 2)
'%d' % 'a'
d.get('z'), d.get('q'), d.get('q', 1), d.keys()|list, d.values()|list, d.items()|list, d|items|list, d|list, d.copy()
n.index(2), n.count(1), 'z' in d.keys(), d.items()|length, d.keys()[0]
n|items|list
n|first, n|last, []|first, []|last, s|first, d|first, d|last, n|reverse|list, 'aé'|reverse, n|count, n|select|first
n|select|length
n|select|last
5|length
none|list
n|sort, n|sort(true), words|sort, words|sort(case_sensitive=true), people|sort(attribute='age,name')|map(attribute='name')|list
people|sort(attribute='age', reverse=true)|join(attribute='name'), words|unique|list, people|unique(attribute='age')|list|length
[1, 'a']|sort
d|dictsort, {'b': 1, 'A': 2, 'C': 0}|dictsort(by='value'), {'b': 1, 'A': 2, 'C': 0}|dictsort(true, reverse=true)
n|min, n|max, words|max, words|min, []|max, (people|max(attribute='age')).name, n|sum, people|sum('age', 1)
n|batch(2)|list, n|batch(2, 0)|list
n|select('odd')|list, n|reject('gt', 1)|list, [0, 1, '']|select|list, n|select('in', [1])|list, n|select('==', 2)|list
people|selectattr('pet')|list, people|rejectattr('age', 'equalto', 30)|list, none|selectattr('a')|list
people|selectattr('pet.kind')|list
words|map('upper')|list, words|map('replace', 'p', '_')|list, people|map(attribute='pet', default=0)|list, [n]|map(attribute='1')|list
'yes' if []|select else 'no', n|select is iterable, n|select is sequence
nothing|default('x'), none|default('x'), ''|default('x', true), nothing|d, 0|default(boolean=true)
'a\n\nb\n'|indent, 'a\n\nb'|indent(2, true), 'a\n\nb'|indent('> ', blank=true), ''|indent(first=true)
'12'|int, ' -3.9 '|int, 'x'|int, 'x'|int(7), 3.9|int, none|int, '0x1f'|int(base=16), true|int, '1.5'|float, 'x'|float, 2|float
2.5|round, 3.5|round, 2.675|round(2), 2|round, 2.11|round(1, 'ceil'), 2.9|round(method='floor'), -3|abs, -1.5|abs
'one two three four five'|truncate(12), 'one two three four five'|truncate(12, true, '…', 0), s|wordcount
[d.z|e, d.z|e|e, d.z|safe|e, '"' + d.z|safe + "'", '"' ~ d.z|safe, d.z|safe|string + '<', d|attr('z') is defined]|join(' ')
[1, 1.0, true, none, 'a', [], {}, nothing, big]|select('number')|list, [1, 1.0, true, big]|select('integer')|list
[1, none, 'a', [], {}, (), nothing]|select('iterable')|list, [1, none, 'a', [], {}, nothing]|select('sequence')|list
d is mapping, s is string, 1.0 is float, 1 is boolean, 1 is true, false is false, none is none, nothing is undefined
4 is divisibleby 2, 4 is even, 1 is not in n, 'a' is lower, 'a' is upper, 0 is sameas false, none is sameas none
'trim' is filter, 'odd' is test, 'x' is test, n|length is eq 3, range is callable
range(3)|list, range(1, 7, 2)|list, range(3, 0, -1)|list, range(0)|list, range(5)[1:3]|list, range(4)|length
range(100001)
range(1.5)
dict(a=1), dict(d, z=0), dict([('a', 1)]), dict(**d), range(*[1, 3])|list, namespace(d, k=1).z, namespace().x
namespace(_a=1)
raise_exception('no')
strftime_now('%%|é'), strftime_now('%Y')|length, strftime_now is defined, documents, tools, add_generation_prompt
1|nonsense
1 is nonsense
1 +
(1
'a
[1, 2,], {'a': {'b': 1}}, (1, 2,)
1 ? 2
"""

STATEMENTS = [
    "a\n  {% if 1 %}\n  b\n  {% endif %}\n  {{ 1 }}\n  {# c #}\nd {% if 1 %} e {% endif %} f\n\n",
    "a \n {%- if 1 -%} \n b \u00a0{{- 1 -}}\u2003 c {#- x -#} d\n  {%+ endif +%}\n{{+ 2 }}{#+ x +#}\n.",
    " \t{% if 1 %}{% endif %}  {% if 1 %}x{% endif %}\n\n\u00a0{% if 1 %}y{% endif %}{{ 1 }}\n {# #}z",
    "a\r\nb\rc{{ 'd\r\ne' }}{% if 1 %}\r\nf{% endif %}\r\n",
    "{ } {{ '}}' }} {{ '%}' }} }} %} #} {",
    "a\n  {% raw %}\n{{ x }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{% raw %}",
    "{% raw %}a",
    "{# a",
    "{{ }}",
    "{% if 1 %}",
    "{% endif %}",
    "{% for x in n %}{% endif %}",
    "{% nonsense %}",
    "{% do n.append(1) %}",
    "{% break %}",
    "{% if 0 %}{{ 1|nonsense }}{% endif %}ok",
    "{% for x in range(4) %}{% if x == 0 %}a{% elif x == 1 %}b{% elif x == 2: %}c{% else %}d{% endif %}{% endfor %}",
    "{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last }}{% endfor %}",
    "{% for x in n %}{{ loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b'), loop.depth }}{% endfor %}",
    "{% for x in [1, 1, 2] %}{{ loop.changed(x) }}{% endfor %}",
    "{% for x in n if x > 1 %}{{ x, loop.index, loop.length, loop.last }}{% else %}none{% endfor %}",
    "{% for x in n if x > 5 %}{% else %}none{% endfor %}{% for x in nothing %}{% else %}none{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for x in n if not ns.done %}{{ x }}{% set ns.done = true %}{% endfor %}",
    "{% for x in none %}{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for a, (b, c) in [(1, 'xé')] %}{{ c }}{% endfor %}",
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% for x in 1, 2 %}{% for y in 'ab' %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}{{ x }}{{ loop }}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}{% elif x > 4 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in n %}{% break %}{% else %}else{% endfor %}{% for x in n %}{% continue %}{% else %}else{% endfor %}",
    "{% for t in tree recursive %}{{ t.v }}@{{ loop.depth }}({{ loop(t.kids) }}){% endfor %}",
    "{% for t in tree %}{{ loop(t.kids) }}{% endfor %}",
    "{% set g = n|select %}{{ g|first }}{{ g|list }}{{ g|list }}",
    "{% set x = 0 %}{% for i in n %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}{% if 1 %}{% set x = 9 %}{% endif %}{{ x }}",
    "{% set a, b = 1, 2 %}{% set n = n + [a, b] %}{{ n }}",
    "{% set ns = namespace(a=0) %}{% for x in n %}{% set ns.a = ns.a + x %}{% endfor %}{{ ns.a }}{{ ns['a'] }}",
    "{% set d.z = 1 %}",
    "{% set true = 1 %}",
    "{% set x %} a{% set y = 1 %}{{ y }} {% endset %}[{{ x }}{{ y }}]{% set x | trim | upper %} b {% endset %}{{ x }}",
    "{% filter upper | replace('A', 'x') %}ab{{ 1 }}{% endfilter %}",
    "{% with n = 1, m = n %}{{ n, m }}{% set k = 2 %}{% endwith %}{{ n, k }}",
    "{% for x in n %}{% generation %} {{ loop.index }}{% set y = 1 %}\n{% endgeneration %}\n{{ y }}{% endfor %}",
    "{% macro f(a, b=2, c=b) %}{{ a, b, c }}{% endmacro %}{{ f(1) }}{{ f(1, c=3) }}{{ f() }}{{ f(b=0)|length }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(b=2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, a=2) }}",
    "{% macro f(a=1, b) %}{% endmacro %}",
    "{% macro f(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ f(1, 2, k=3) }}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(50) }}",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "{% macro f() %}{{ late }}{{ x }}{% set late = 2 %}{% endmacro %}{% set late = 1 %}{% for x in n %}{{ f() }}{% endfor %}",
    "{% macro f(t) %}<{{ caller(t) }}>{% endmacro %}{% for x in n %}{% call(a) f(x) %}{{ a + x }}{% endcall %}{% endfor %}",
    "{% macro f() %}{{ caller is defined }}{% endmacro %}{{ f() }}",
    "{% macro f() %}{% endmacro %}{% call f() %}{% endcall %}",
    "{% set c = cycler(1, 2) %}{% set j = joiner('|') %}{% for x in n %}{{ j() }}{{ c.next() }}{% endfor %}{{ c.current }}",
    "{% set f = s.upper %}{{ f() }}{% print 1 %}",
]

SNIPPETS = [f"{{{{ {line} }}}}" for line in EXPRESSIONS.strip().split("\n")] + STATEMENTS
