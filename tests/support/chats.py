"""Chat templates in the styles of several model families, written for these tests, and chats to give them."""

# ruff: noqa: E501

LLAMA_STYLE = """{{- bos_token }}
{%- if not date_string is defined %}
    {%- set date_string = strftime_now("%b %Y") if strftime_now is defined else "never" %}
{%- endif %}
{%- if not tools is defined %}{% set tools = none %}{% endif %}
{#- A system message goes into the first turn. #}
{%- if messages[0]['role'] == 'system' %}
    {%- set system = messages[0]['content']|trim %}
    {%- set messages = messages[1:] %}
{%- endif %}
{{- "<|start_header_id|>system<|end_header_id|>\\n\\nDate: " + date_string + "\\n\\n" }}
{%- if tools is not none %}
    {%- for tool in tools %}
        {{- tool | tojson(indent=4) }}
        {{- "\\n\\n" }}
    {%- endfor %}
{%- endif %}
{{- system }}<|eot_id|>
{%- for message in messages %}
    {%- if not (message.role == 'tool' or 'tool_calls' in message) %}
        {{- '<|start_header_id|>' + message['role'] + '<|end_header_id|>\\n\\n'+ message['content'] | trim + '<|eot_id|>' }}
    {%- elif 'tool_calls' in message %}
        {%- if not message.tool_calls|length == 1 %}{{ raise_exception("One call at a time!") }}{% endif %}
        {%- set call = message.tool_calls[0].function %}
        {{- call.name + ".call(" }}
        {%- for name, value in call.arguments | items %}
            {{- name + '=' + value | tojson }}{% if not loop.last %}, {% endif %}
        {%- endfor %})<|eot_id|>
    {%- elif message.content is mapping or message.content is iterable %}
        {{- message.content | tojson }}<|eot_id|>
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}
{%- endif %}
"""

QWEN_STYLE = """{%- set ns = namespace(searching=true, last_query=messages|length - 1) %}
{%- for message in messages[::-1] %}
    {%- if ns.searching and message.role == "user" and not(message.content.startswith('<r>') and message.content.endswith('</r>')) %}
        {%- set ns.searching = false %}
        {%- set ns.last_query = (messages|length - 1) - loop.index0 %}
    {%- endif %}
{%- endfor %}
{%- if tools %}{% for tool in tools %}{{ "\\n" }}{{ tool | tojson }}{% endfor %}{% endif %}
{%- for message in messages %}
    {%- set content = message.content if message.content is string else '' %}
    {%- if message.role == "assistant" %}
        {%- set thought = '' %}
        {%- if '</think>' in content %}
            {%- set thought = content.split('</think>')[0].rstrip('\\n').split('<think>')[-1].lstrip('\\n') %}
            {%- set content = content.split('</think>')[-1].lstrip('\\n') %}
        {%- endif %}
        {{- '<|im_start|>assistant\\n' }}
        {%- if loop.index0 > ns.last_query and (loop.last or thought) %}<think>{{ thought.strip('\\n') }}</think>{% endif %}
        {{- content }}
        {%- for call in message.tool_calls %}
            {{- '{"name": "' ~ call.function.name ~ '", "arguments": ' }}{{ call.function.arguments | tojson }}}
        {%- endfor %}
    {%- elif loop.first or message.role != messages[loop.index0 - 1].role %}
        {{- '<|im_start|>' + message.role + '\\n' + content }}
    {%- endif %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is defined and enable_thinking is false %}<think></think>{% endif %}{% endif %}"""

MISTRAL_STYLE = """{%- set turns = messages[1:] if messages[0]["role"] == "system" else messages %}
{%- set asked = turns | selectattr("role", "equalto", "user") | list %}
{%- set ns = namespace() %}
{%- set ns.index = 0 %}
{%- for message in turns if message.role != "tool" and message.tool_calls is not defined %}
    {%- if (message["role"] == "user") != (ns.index % 2 == 0) %}
        {{- raise_exception("Roles must alternate.") }}
    {%- endif %}
    {%- set ns.index = ns.index + 1 %}
{%- endfor %}
{{- bos_token }}
{%- for message in turns %}
    {%- if message["role"] == "user" %}
        {%- if tools is defined and message == asked[-1] %}
            {%- for key, value in tools[0].function.items() if key != "return" %}{{ key }}: {{ value|tojson }}; {% endfor %}
        {%- endif %}
        {{- "[INST] " + (messages[0].content + "\\n\\n" if loop.last and turns != messages else "") + message["content"] + "[/INST]" }}
    {%- elif message.tool_calls is defined %}
        {{- "[TOOL_CALLS] " + (message.tool_calls[0].function|tojson)[:-1] }}
    {%- else %}
        {{- " " + message["content"]|string|trim + eos_token }}
    {%- endif %}
{%- endfor %}
"""

STYLES = {"llama": LLAMA_STYLE, "qwen": QWEN_STYLE, "mistral": MISTRAL_STYLE}


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


ARGUMENTS = {"city": 'Zürich "old"\n', "days": [1, 2.5, None, True], "options": {}}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": {"required": ["city"], "unit": 1e-7}}}
CHATS = [
    {"messages": [turn("user", "Hello")], "add_generation_prompt": True},
    {"messages": [turn("system", " Be brief.\u00a0\n"), turn("user", "{{ 1 }} 你好 🙂"), turn("assistant", " Да. ")]},
    {"messages": [turn("user", "a"), turn("assistant", "<think>\nhm\n</think>\n\nb")] * 2, "enable_thinking": False},
    {
        "messages": [
            turn("user", "Rain?"),
            turn("assistant", "", tool_calls=[{"function": {"name": "weather", "arguments": ARGUMENTS}}]),
            turn("tool", "dry"),
            turn("assistant", "No."),
        ],
        "tools": [TOOL],
    },
]
