# Completion for fish. The program supplies the candidates: see src/cli/completion.cpp.

function __weft_candidates
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l name (string match -r -- '^--[^=]+=' "$typed")
    set -l program (string replace -r -- '^~' $HOME $words[1])
    set -e words[1]
    for line in ($program --complete $words "$typed" 2>/dev/null)
        if test "$line" = :files
            set line (__fish_complete_path (string replace -r -- '^--[^=]+=' '' "$typed"))
        end
        string join \n -- "$name"$line
    end
end

complete -c weft -f -a '(__weft_candidates)'
