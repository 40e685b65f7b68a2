"""Levin's subset of Jinja gives jinja2's text, or an error that says why not."""

# ruff: noqa: E501

import json
import random
import subprocess
from datetime import datetime

import jinja2.sandbox
import pytest
from support.chats import CHATS, STYLES
from support.command import BUILD

VARIABLES = {"n": 7, "s": " Héllo, wörld\n", "xs": [3, 1, 2], "d": {"a": 1, "b": [None, "it's"]}}
VARIABLES["rows"] = [{"k": 1, "f": {"g": "x"}}, {"k": 0, "f": {"g": "y"}}]


def levin_renders(cases):
    program = BUILD / "tests" / "integration" / "chat" / "render"
    done = subprocess.run([program], input=json.dumps(cases), capture_output=True, text=True, check=True, timeout=120)
    return json.loads(done.stdout)


def fail(message):
    raise jinja2.TemplateError(message)


def jinja2_renders(template, variables):
    """With the settings of transformers. None for an error."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda x, ensure_ascii=False, **more: json.dumps(
        x, ensure_ascii=ensure_ascii, **more
    )
    environment.globals.update(raise_exception=fail, strftime_now=lambda form: datetime.now().strftime(form))
    try:
        return environment.from_string(template).render(**variables)
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError):
        return None


def assert_same(cases):
    for case, result in zip(cases, levin_renders(cases), strict=True):
        expected = jinja2_renders(*case)
        assert expected is not None and result == expected, case


@pytest.mark.parametrize("style", STYLES)
def test_the_templates_of_model_families(style):
    assert_same([(STYLES[style], chat | {"bos_token": "<s>", "eos_token": "</s>"}) for chat in CHATS])


EXPRESSIONS = r"""
n + 2 * 3 - -1 ; -n // 2 ; -n % 3 ; n / 2 ; 1e16 * 1.0 ; 0.00001 ; 100.0 ; 1 + n ~ '' if false else n ~ 1.5 ~ none
1 < n <= 7 ; 1 < n < 3 ; 'a' < 'ab' ; n == 7.0 ; true == 1 ; not n in xs ; n not in xs ; 'ö' in s ; 'a' in d
0 or '' ; xs and d ; missing ; missing is defined ; missing | length ; 1 if missing ; (1,) ; (1, 2) == [1, 2] ; ()
xs[-1] ; xs[9] ; xs[1:] ; xs[::-1] ; xs[-9:9:2] ; xs[2:0:-1] ; s[2] ; s[1:-3] ; xs.0 ; d.b.1 ; d['c'] ; d ; [s, "\x00"]
xs + [4] ; 'ab' * 2 ; 'a' 'b' "c" ; '\u00e9\q\\' ; {'a': {'b': 1}} ; dict(a=1) ; range(3) | list ; range(9, 2, -3) | list
s.strip() ; s.lstrip(' H') ; s.rstrip() ; s.split() ; s.split('l') ; s.split(None, 1) ; s.split('l', 1) ; ''.split(',')
s.replace('l', 'LL') ; s.replace('l', '', 1) ; s.upper() ; s.title() ; s.strip().capitalize() ; '-'.join(['a', 'b'])
s.startswith((' H', 'x')) ; s.endswith('x') ; d.get('c') ; d.get('c', 2) ; d.keys() | list ; d.items() | list
s | trim | lower ; n | string | length ; s | length ; xs | first ; [] | last ; xs | reverse | list ; xs | join(', ')
missing | default('x') ; '' | default('x', true) ; '' | d('x') ; xs | select('odd') | list ; xs | reject('gt', 1) | list
rows | selectattr('k') | map(attribute='f.g') | join ; rows | rejectattr('f.g', 'in', ['x']) | list ; xs | map('string') | list
d | tojson ; d | tojson(indent=2) ; [] | tojson(indent=0) ; '🙂é\x7f\x01' | tojson(ensure_ascii=true) ; d | tojson(separators=(',', ':'))
n is number ; true is integer ; s is iterable ; d is mapping ; n is not none ; n is divisibleby 7 ; 1 is true ; n is even or 2
"""

STATEMENTS = [
    "{% for x in xs %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.previtem }}{{ loop.nextitem }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ loop.length }}{% else %}none{% endfor %}{% for x in [] %}{% else %}none{% endfor %}",
    "{% for x in xs %}{% if x == 3 %}{% continue %}{% elif x == 2 %}{% break %}{% else %}{{ x }}{% endif %}{% endfor %}",
    "{% for x in xs %}{{ n }}{% set n = x %}{{ n }}{% endfor %}{{ n }}{% if n %}{% set n = 0 %}{% endif %}{{ n }}",
    "{% for a in xs %}{% for b in s[:3] %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for (k, v) in d.items() %}{{ k }}={{ v }}{% endfor %}{% set a, b = xs[1:] %}{{ b }}{% for k in d %}{{ k }}{% endfor %}",
    "{% macro f(k, end='!') %}{{ k }}{{ f(k - 1, end='?') if k else end }}{{ x }}{% endmacro %}{% for x in xs %}{{ f(x) }}{% endfor %}",
    "{% set t %} a{{ n }} {% endset %}[{{ t | trim }}]\r\n\r",
]


def test_expressions_and_statements():
    expressions = [each.strip() for line in EXPRESSIONS.strip().splitlines() for each in line.split(" ; ")]
    assert_same([(template, VARIABLES) for template in ["{{ " + each + " }}" for each in expressions] + STATEMENTS])


def test_whitespace_control_in_random_templates():
    rng = random.Random(0)

    def piece():
        left, right = rng.choice(["", "", "-", "+"]), rng.choice(["", "", "-", "+"])
        tags = [f"{{%{left} set v = 1 {right}%}}", f"{{#{left} c {right}#}}", f"{{{{{left} n {right.strip('+')}}}}}"]
        return rng.choice([*tags, " ", " ", "\t", "\n", "\n", "\r\n", "a"])

    assert_same([("".join(piece() for _ in range(rng.randrange(10))), VARIABLES) for _ in range(1000)])


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("a\n{{ raise_exception('No ' ~ n) }}", "line 2 of the chat template: it refuses this chat: No 7"),
        ("{{ s | wordwrap }}", "lacks the filter 'wordwrap'"),
        ("{{ d | tojson(sort_keys=true) }}", "'tojson' does not take these arguments"),
        ("{{ xs.append(1) }}", "lacks the method 'append'"),
        ("{{ n is prime }}", "lacks the test 'prime'"),
        ("{% include 'other' %}", "no tag 'include'"),
        ("{% break %}", "no tag 'break'"),
        ("{{ missing.role }}", "'missing' is undefined"),
        ("{{ 'a' + none }}", "'+' cannot take a string and none"),
        ("{{ 1 // 0 }}", "divides by zero"),
        ("{{ strftime_now('%n') }}", "strftime_now has only"),
        ("{% if n %}", "expected endif"),
        ("{{ 'a }}", "no closing quote"),
        ("{% for a in range(9999) %}{% for b in xs * 999 %}{% endfor %}{% endfor %}", "too many steps"),
        ("{{ '' * 99999999999 }}", "too many steps"),
        ("{{ range(99999999999) }}", "too much memory"),
        (
            "{% set v = namespace(s=s) %}{% for i in range(99) %}{% set v.s = v.s ~ v.s %}{% endfor %}",
            "too much memory",
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nested more than 256 deep"),
        ("{% set v = namespace() %}{% set v.v = v %}{{ v == v }}", "nested more than 256 deep"),
        pytest.param("{{ " + "(" * 9999 + " }}", "nested more than 256 deep", id="brackets"),
        pytest.param("{{ 1" + " + 1" * 9999 + " }}", "nested more than 256 deep", id="sum"),
        pytest.param("a" * (2**20 + 1), "longer than 1048576 bytes", id="long"),
    ],
)
def test_what_the_subset_lacks_and_what_is_unbounded_is_refused(template, message):
    assert message in levin_renders([(template, VARIABLES)])[0]["error"]


def test_the_limits_grow_with_the_chat():
    chat = {"messages": [{"role": role, "content": "word " * 100} for role in ["user", "assistant"] * 10000]}
    assert_same([(STYLES["qwen"], chat)])
