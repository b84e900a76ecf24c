# shellcheck shell=bash
# Completion for gdrctl. The commands and options come from its --help.

# _gdrctl_offer WORDS: offers those of the words that start with what has been typed.
_gdrctl_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$cur")
}

# _gdrctl_listed KEY WORD...: prints the values of a key in a command's JSON.
_gdrctl_listed() {
    "${words[0]}" "${@:2}" --json 2>/dev/null | sed -n "s/^ *\"$1\": \"\([[:alnum:]_.:/@-]*\)\",\?$/\1/p"
}

_gdrctl() {
    local cur prev words cword split command='' operands=0 at
    _init_completion -s -n : || return
    # $help is the text that lists the options which apply, and $valued those that take a value.
    local help valued
    help=$("${words[0]}" --help)
    valued=$(sed -n 's/^  \(--[a-z-]*\) [A-Z].*/\1/p' <<<"$help")

    # Find the command among the words before the cursor, and count its operands.
    for ((at = 1; at < cword; at++)); do
        if grep -qxF -- "${words[at]}" <<<"$valued"; then
            ((at++))
        elif [[ ${words[at]} != -* && -z $command ]]; then
            command=${words[at]}
            help=$(grep -v '^  --root' <<<"$help"; "${words[0]}" help "$command")
            valued=$(sed -n 's/^  \(--[a-z-]*\) [A-Z].*/\1/p' <<<"$help")
        elif [[ $command =~ ^(exec|share)$ && ${words[at]} == -- ]]; then
            _command_offset $((at + 1))
            return
        elif [[ ${words[at]} != -?* ]]; then
            ((operands++))
        fi
    done

    case $prev in
    --root | --peer | --knowledge | --socket | --admin-socket | --output) _filedir ;;
    --fail-on) _gdrctl_offer 'info warning error never' ;;
    --gpu) _gdrctl_offer "$(_gdrctl_listed uuid topo)" ;;
    --nic) _gdrctl_offer "$(_gdrctl_listed nic topo)" ;;
    --space) _gdrctl_offer "$(_gdrctl_listed space ls --all)" ;;
    --publisher) _gdrctl_offer "$(_gdrctl_listed workload ls --all)" ;;
    *)
        # The cursor is on the value of some other option, for which there is nothing to offer.
        [[ $at == "$cword" && $split != true ]] || return 0
        case $cur:$command:$operands in
        -*) _gdrctl_offer "$(sed -n 's/^  \(--[a-z-]*\).*/\1/p' <<<"$help")" ;;
        *::0) _gdrctl_offer "$(sed -n 's/^  \([a-z][a-z]*\) .*/\1/p' <<<"$help")" ;;
        *:env:0) _gdrctl_offer 'nccl ucx nvshmem libfabric mooncake share' ;;
        *:get:0 | *:route:0 | *:rm:0) _gdrctl_offer "$(_gdrctl_listed name ls)" ;;
        *:put:1 | *:diff:[01] | *:fleet:* | *:explain:*) _filedir ;;
        *:snapshot:0) _filedir -d ;;
        esac ;;
    esac
    __ltrim_colon_completions "$cur"
}

complete -F _gdrctl gdrctl
