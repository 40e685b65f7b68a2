# shellcheck shell=bash
# Bash completion for levin. Every name comes from the levin being completed, so a plugin that was
# just installed completes too. The helpers read `levin`, `command` and `earlier` from _levin.

# The command's help, with the options of the plugins that the line names so far.
_levin_help() {
    "$levin" "$command" --help "${earlier[@]}" 2>/dev/null || "$levin" "$command" --help 2>/dev/null
}

# Each usable plugin as "KIND NAME".
_levin_plugins() {
    local word folders=()
    for word in "${earlier[@]}"; do
        [[ $word != --plugin[-_]dir=* ]] || folders+=("$word")
    done
    "$levin" plugins "${folders[@]}" 2>/dev/null |
        awk '/^[a-z]/ { plugin = $1 " " $2; next }
             plugin && $1 != "refused:" { print plugin }
             { plugin = "" }'
}

_levin_options() {
    _levin_help | awk '/^Usage:/ { for (i = 1; i <= NF; i++) if (sub(/^\[--/, "--", $i)) print $i }
                       /^  --/ { print $1 }' | sed 's/=.*/=/; s/]$//'
}

_levin_values() { # OPTION
    local name=${1#--}
    [[ $name != lr-scheduler ]] || name=schedule
    _levin_plugins | awk -v name="${name%s}" '$1 == name { print $2 }'
    [[ $name != ckpt-path ]] || printf '%s\n' last best
    _levin_help | awk -v option="$1" '
        /^  --/ { split($1, parts, "="); inside = parts[1] == option }
        /^  --/ && inside && parts[2] ~ /^(true|false|BOOLEAN)$/ { print "true\nfalse" }
        /^  --/ && inside && parts[2] == "auto" { print "auto" }
        inside && $NF ~ /^\(.*\|.*\)$/ { gsub(/[()|]/, "\n", $NF); print $NF }'
}

# Offers the lines of standard input that start with PARTIAL, each behind PREFIX.
_levin_offer() { # PARTIAL [PREFIX]
    local word
    while IFS= read -r word; do
        [[ -z $word || $word != "$1"* ]] || COMPREPLY+=("${2-}$word")
    done < <(sort -u)
}

_levin_complete_value() { # OPTION TYPED PREFIX
    local option=${1//_/-} last=${2##*,}
    _levin_offer "$last" "$3${2%"$last"}" < <(_levin_values "$option")
    # Bash offers files only where nothing else was found, and these take either.
    if [[ $option == --data || $option == --model || $option == --ckpt-path ]] && ((${#COMPREPLY[@]})); then
        compopt -o filenames 2>/dev/null
        _levin_offer "$2" "$3" < <(compgen -f -- "$2")
    fi
}

_levin() {
    # COMP_WORDS is split at "=" too, so the line is split again, at blanks alone.
    local line=${COMP_LINE:0:COMP_POINT} words
    read -ra words <<<"$line"
    [[ $line != *[[:space:]] ]] || words+=("")
    local levin=${1/#\~/$HOME} command=${words[1]} current=${words[-1]} previous=${words[-2]}
    local earlier=("${words[@]:2:${#words[@]} > 2 ? ${#words[@]} - 3 : 0}")
    COMPREPLY=()

    if ((${#words[@]} == 2)) && [[ $current == -* ]]; then
        _levin_offer "$current" <<<$'--help\n--version'
    elif ((${#words[@]} == 2)) || [[ $previous == help ]]; then
        _levin_offer "$current" < <("$levin" --help 2>/dev/null |
            awk '!NF { inside = 0 } inside { print $1 } /^Commands:/ { inside = 1 }')
    elif [[ $previous == new-plugin ]]; then
        _levin_offer "$current" < <(_levin_plugins | cut -d ' ' -f 1)
    elif [[ $current == --*=* ]]; then
        local prefix=${current%%=*}=
        [[ $COMP_WORDBREAKS != *=* ]] || prefix=
        _levin_complete_value "${current%%=*}" "${current#*=}" "$prefix"
    elif [[ $current == -* ]]; then
        _levin_offer "${current//_/-}" < <(_levin_options)
        [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
    elif [[ $previous == --* && $previous != *=* ]]; then
        unset 'earlier[-1]'
        _levin_complete_value "$previous" "$current" ""
    fi
    return 0
}

complete -o default -F _levin levin
