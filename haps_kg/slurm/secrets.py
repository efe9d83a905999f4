"""What in a command or an environment looks like a secret, and the same text without it."""

import re
from functools import lru_cache

MARK = "(hidden)"

# Names are judged as lower-case words joined by _, so --apiKey, X-Api-Key and API_KEY are one name.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALWAYS_SECRET = re.compile(
    r"secret(?!ed|ion|ome|or)|passw|pass_?phrase|passcode|credential|webhook|cookie|authorization"
    r"|(api|access|private|licen[cs]e)_?key"
)
# These words also name counts, as in `-pass 2` and `--max-token 512`.
_OFTEN_SECRET = re.compile(
    r"token(_|$)|(api|auth|access)_tokens|(?<!by)(?<!low)(?<!high)(?<!band)(?<!com)pass$"
    r"|(^|_)(keys?|pass|pwd?|pat|o?auth|creds?|jwt|dsn|bearer|private|sig|signature)(_|$)"
)
# A name that only speaks of a secret, or of another kind of key: --token-file, --key-column, --sort-key.
_HARMLESS = re.compile(
    r"_(file|path|dir|folder|stdin|name|type|mode|method|format|column|col|field|size|length|len|count|limit|budget)s?$"
    r"|(^|_)(sort|primary|foreign|join|group|label|batch|public)_keys?$|(^|_)(pad|eos|bos|unk|mask|sep)_token"
    r"|^no_|(^|_)(one|two|single|multi|first|second|low|high|band)_pass$"
)
_SIZE = re.compile(r"[0-9]{1,6}(\.[0-9]+)?[kKMGT]?")
_VARIABLE = re.compile(r"\$[A-Z_]+|\$\{\w+\}")

# --name VALUE, NAME=VALUE and "name": VALUE, up to the value.
_NAMED = re.compile(
    r"""(?<![\w.-])(?:
        (?P<option>--?[A-Za-z][\w.-]*+) (?:=|[ \t]++(?:\\\n\s*+)?(?!--|-[A-Za-z](?!\S)|[<>|&;]))
      | (?P<variable>[\w.-]++) \\?["']? (?:[ \t]++=[ \t]*+|=|:(?!//)[ \t]*+)
    )(?:(?i:bearer|basic|token|digest|negotiate)[ \t]++(?!-))?""",
    re.VERBOSE,
)
_QUOTED = r"""\\"(?P<escaped>[^"]*?)\\"|"(?P<double>(?:\\.|[^"\\])*+)"|'(?P<single>[^']*+)'"""
_WORD_END = r"""["';}]*+(?!\S)"""
_OPTION_VALUE = re.compile(rf"{_QUOTED}|(?P<bare>\S+?)(?={_WORD_END})")
# A variable may be one of a list, as in --export and in a URL's query.
_VARIABLE_VALUE = re.compile(rf"{_QUOTED}|(?P<bare>\S+?)(?={_WORD_END}|,ALL\b|[,&;][A-Za-z_]\w*=[^=\s])")

# Secrets that are known by their place or their shape. Each pattern's one group is the secret.
_UNNAMED = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|\Z))",
        r"://([^\s/:@]*:(?![0-9]+/)\S{1,2000})@(?!sha256:)",
        r"(?:https?|ftps?)://([^\s/:@]+)@",
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks|webhook\.office\.com)/([\w/@-]+)",
        r"\b[Bb]earer[ \t]+([\w.~+/=-]{8,})",
        r"""\bcurl\b[^\n;|]{0,2000}? (?:-[a-zA-Z]*u ?|--(?:proxy-)?user[ =])["']?[^\s:]+:([^\s"']+)""",
        r"\b(?:mysql|mariadb)\w*[^\n;|]{0,2000}? -p(\S+)",
        r"\b(?:sshpass|(?:docker|podman|singularity|apptainer|registry|remote) login[^\n;|]{0,2000}?) -p ?(\S+)",
        r"\bwandb login (?:--\S+ )*([\w-]{20,})",
        r"(?<![A-Za-z0-9])((?:gh[pousr]_|hf_|npm_|[sr]k_(?:live|test)_)[A-Za-z0-9]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16})",
        r"(?<![A-Za-z0-9])((?:github_pat_|glpat-|xox[abeprs]-|sk-|pypi-|AIza|ya29\.)[\w-]{20,})",
        r"(?<![\w-])(haps_[\w-]{43})(?![\w-])",
        r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    )
)


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Of an option, a variable or a header."""
    words = _words(name)
    if name == "PWD" or _HARMLESS.search(words):
        return False
    return bool(_ALWAYS_SECRET.search(words) or _OFTEN_SECRET.search(words))


def is_secret(name: str, value: str) -> bool:
    """Whether a variable's value must not be kept."""
    return is_secret_name(name) or masked(value) != value


def masked(text: str) -> str:
    """The text with MARK for each secret. It may have a shell's quotes, or have lost them as in accounting."""
    for pattern in _UNNAMED:
        text = pattern.sub(_without_group, text)
    return _without_named(text)


def _without_group(found: re.Match[str]) -> str:
    return found.string[found.start() : found.start(1)] + MARK + found.string[found.end(1) : found.end()]


def _without_named(text: str) -> str:
    pieces = []
    done = 0
    for named in _NAMED.finditer(text):
        name = named["option"] or named["variable"]
        if named.start() < done or not is_secret_name(name):
            continue
        value = (_OPTION_VALUE if named["option"] else _VARIABLE_VALUE).match(text, named.end())
        if not value or not value.lastgroup or _is_plain(name, value[value.lastgroup]):
            continue
        pieces += [text[done : value.start(value.lastgroup)], MARK]
        done = value.end(value.lastgroup)
    return "".join(pieces) + text[done:]


def _is_plain(name: str, value: str) -> bool:
    if not value or _VARIABLE.fullmatch(value):
        return True
    return bool(_SIZE.fullmatch(value)) and not _ALWAYS_SECRET.search(_words(name))
